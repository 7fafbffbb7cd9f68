"""Trains a small byte-level language model on its own source, with several ranks and one daemon.

    torchrun --standalone --nproc-per-node=2 train_language_model.py

The ranks ask for the same graphs at the same time, and the daemon compiles each of them once.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

import kiln

WIDTH, HEADS, LENGTH, BATCH, DROPOUT = 64, 2, 64, 8, 0.1


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH),
            nn.Dropout(DROPOUT),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=DROPOUT, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class LanguageModel(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
        self.predict = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, text: Tensor) -> Tensor:
        logits = self.predict(self.blocks(self.embed(text[:, :-1]) + self.positions))
        return F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small language model under torchrun.")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--layers", type=int, default=2)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    windows = torch.tensor(list(Path(__file__).read_bytes())).unfold(0, LENGTH + 1, 1)
    model = nn.parallel.DistributedDataParallel(LanguageModel(options.layers))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    loss_of = torch.compile(model, backend="kiln", options={"strict": True})

    for step in range(1, options.steps + 1):
        loss = loss_of(windows[torch.randint(len(windows), (BATCH,))])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0 and (step == 1 or step % 20 == 0):
            print(f"step {step}: loss {loss.item():.3f}")
    if dist.get_rank() == 0:
        print(f"the daemon has compiled {kiln.stats()['compiles']} graphs")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
