"""Trains ResNet-18 and a small ViT through the fallback, in turns with eager PyTorch.

    python tests/python/backend/vision.py [--steps 10] [--size 64]

The exit status is 1 if Kiln's first losses stray from eager's.
"""

import argparse
import copy
import statistics
import sys
import time

import torch
import transformers as hf

from kiln import torch_backend


def resnet(size):
    widths = [64, 128, 256, 512]
    config = hf.ResNetConfig(hidden_sizes=widths, depths=[2] * 4, layer_type="basic", num_labels=10)
    return hf.ResNetForImageClassification(config)


def vit(size):
    sizes = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768}
    config = hf.ViTConfig(
        **sizes, num_hidden_layers=6, image_size=size, patch_size=8, num_labels=10
    )
    return hf.ViTForImageClassification(config)


class Run:
    def __init__(self, model, backend=None):
        self.model = torch.compile(model, backend=backend) if backend else model
        self.optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        self.losses, self.seconds = [], []

    def step(self, images, labels):
        start = time.perf_counter()
        loss = self.model(images, labels=labels).loss
        loss.backward()
        self.seconds.append(time.perf_counter() - start)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.losses.append(loss.item())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--size", type=int, default=64, help="of the images")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    strayed = False
    for build in (each for each in (resnet, vit) if options.only in each.__name__):
        torch.manual_seed(0)
        torch_backend.clear_fallbacks()
        model = build(options.size)
        model.config.problem_type = "single_label_classification"  # Else step 1 sets it.
        eager, ours = Run(copy.deepcopy(model)), Run(model, "kiln")
        batch = torch.randn(8, 3, options.size, options.size), torch.randint(10, (8,))
        for _ in range(options.steps):
            eager.step(*batch)
            ours.step(*batch)
        gaps = [abs(a - b) for a, b in zip(ours.losses, eager.losses, strict=True)]
        strayed |= max(gaps[:3]) > 0.01
        theirs, mine = (statistics.median(run.seconds[1:]) for run in (eager, ours))
        print(
            f"{build.__name__}: loss {ours.losses[0]:.3f} to {ours.losses[-1]:.3f}, within"
            f" {max(gaps):.1e} of eager's; {mine * 1e3:.0f} ms a step, {theirs / mine:.2f}x eager;"
            f" in ATen: {', '.join(sorted({each.what for each in torch_backend.fallbacks()}))}"
        )
    return int(strayed)


if __name__ == "__main__":
    sys.exit(main())
