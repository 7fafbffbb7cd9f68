"""Fine-tunes a language model with transformers.Trainer under each backend, and compares them.

    python tests/python/backend/fine_tune.py                 # distilgpt2, 100 steps
    python tests/python/backend/fine_tune.py --backends eager kiln --steps 20

Batches are padded and vary in length, dropout is off, and each backend has its own process. The
exit status is 1 if the last backend strays from the first's losses.
"""

import argparse
import concurrent.futures
import ctypes
import inspect
import multiprocessing
import os
import random
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers as hf

NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}


def parse_options(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2, or 'tiny'")
    parser.add_argument("--backends", nargs="+", default=["eager", "inductor", "kiln"])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=32, help="of the longest sequence")
    return parser.parse_args(arguments)


def model_and_tokens(name):
    text = " ".join(inspect.getdoc(each) or "" for each in vars(statistics).values())
    if name == "tiny":
        sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
        config = hf.GPT2Config(vocab_size=256, **sizes, **NO_DROPOUT)
        return hf.GPT2LMHeadModel(config), list(text.encode())
    tokens = hf.AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids
    return hf.AutoModelForCausalLM.from_pretrained(name, **NO_DROPOUT), tokens


def padded(rows):
    sequences = [torch.tensor(row["input_ids"]) for row in rows]
    labels = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(0), "attention_mask": (labels >= 0).long(), "labels": labels}


class Watcher(hf.TrainerCallback):
    def __init__(self):
        self.resident, self.seconds = [], []

    def on_step_begin(self, *args, **kwargs):
        self.start = time.perf_counter()

    def on_step_end(self, *args, **kwargs):
        self.seconds.append(time.perf_counter() - self.start)
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        self.resident.append(pages * resource.getpagesize() >> 20)


def train(options, backend):
    hf.set_seed(0)
    model, tokens = model_and_tokens(options.model)
    choices = random.Random(0)
    starts = choices.choices(range(len(tokens) - options.length), k=options.batch * 104)
    rows = [{"input_ids": tokens[at : at + choices.randint(4, options.length)]} for at in starts]
    watcher, held_out = Watcher(), 4 * options.batch
    with tempfile.TemporaryDirectory() as folder:
        arguments = hf.TrainingArguments(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch,
            per_device_eval_batch_size=options.batch,
            eval_strategy="steps",
            eval_steps=options.steps // 2,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
            torch_compile_backend=None if backend == "eager" else backend,
        )
        trainer = hf.Trainer(
            model, arguments, padded, rows[held_out:], rows[:held_out], callbacks=[watcher]
        )
        trainer.remove_callback(hf.PrinterCallback)
        trainer.train()
    history = trainer.state.log_history
    return {
        "losses": [entry["loss"] for entry in history if "loss" in entry],
        "evaluations": [entry["eval_loss"] for entry in history if "eval_loss" in entry],
        "resident": watcher.resident,
        "seconds": watcher.seconds,
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    }


def train_alone(options, backend):
    sleef = Path(sys.prefix, "lib", "libsleef.so")
    if backend == "inductor" and sleef.exists():  # Else conda-forge's emits scalar code.
        ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
        os.environ["LD_PRELOAD"] = str(sleef)
    os.environ["KILN_STRICT"] = "1"
    return train(options, backend)


def main():
    options, runs = parse_options(), []
    for backend in options.backends:
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            runs.append(run := pool.submit(train_alone, options, backend).result())
        pairs = zip(*(each["losses"] + each["evaluations"] for each in (run, runs[0])), strict=True)
        gap = max(abs(ours - theirs) for ours, theirs in pairs)
        fifth = max(options.steps // 5, 1)
        print(
            f"{backend}: evaluation losses {run['evaluations']}, losses within {gap:.1e} of"
            f" {options.backends[0]}'s, median step {statistics.median(run['seconds']):.3f} s,"
            f" resident MiB {run['resident'][fifth - 1 :: fifth]}, peak {run['peak']}",
            flush=True,
        )
    return int(gap > 0.01)


if __name__ == "__main__":
    sys.exit(main())
