"""Matrix products against the multiply-add peak and eager PyTorch, and attention against eager.

    python tests/bench/products.py [peak] [shapes] [attention] [--json FILE]

The exit status is 1 if a result is wrong or a goal is missed.
"""

import argparse
import ctypes
import itertools
import json
import math
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import kiln

Call = Callable[[], Any]
Report = dict[str, Any]

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "f64": torch.float64}
FORMS = ["nn", "nt", "tn", "tt"]  # whether each operand is stored as its transpose
LARGE_PRODUCTS = [(side, side, side, form) for side in (1024, 2048) for form in FORMS[:3]]
ATTENTION_LENGTHS = [128, 256, 512, 1024, 2048]
ATTENTION_POSITIONS = 8192  # in all heads together


def seconds_per_call(call: Call, burst: float = 0.002) -> float:
    call()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < burst:
        for _ in range(calls // 2 + 1):
            call()
        calls += calls // 2 + 1
    return elapsed / calls


def best_seconds(*sides: Sequence[Call], rounds: int = 5) -> list[list[float]]:
    """Sides take turns, with a pause in which the last one's threads stop spinning."""
    best = [[math.inf] * len(side) for side in sides]
    for _ in range(rounds):
        for side, times in zip(sides, best, strict=True):
            time.sleep(0.25)
            for index, call in enumerate(side):
                times[index] = min(times[index], seconds_per_call(call))
    return best


def require_close(name: str, found: Tensor, expected: Tensor) -> None:
    tolerance = torch.finfo(found.dtype).eps * (100 if found.itemsize > 2 else 4)
    error = (found.double() - expected.double()).norm()
    if not error <= tolerance * max(expected.double().norm().item(), 1):
        sys.exit(f"{name}: the result is wrong")


def product_calls(rows: int, depth: int, columns: int, form: str, dtype: str) -> tuple[Call, Call]:
    """Kiln's call and eager's, on the same memory."""
    lines, terms, stored, operands = [], [], [], []
    for name, shape, letter in zip("ab", [(rows, depth), (depth, columns)], form, strict=True):
        transposed = letter == "t"
        tensor = torch.randn(shape[::-1] if transposed else shape).to(DTYPES[dtype])
        lines.append(f"input {name}: {dtype}{list(tensor.shape)}")
        terms.append(f"transpose({name}, 0, 1)" if transposed else name)
        stored.append(tensor)
        operands.append(tensor.T if transposed else tensor)
    program = kiln.compile("\n".join([*lines, f"c = matmul({', '.join(terms)})", "output c"]))

    # Each side gets the arrays that it reads most directly; NumPy has no bf16.
    ours = partial(program, *(t if dtype == "bf16" else t.numpy() for t in stored))
    exact = operands[0].double() @ operands[1].double()
    require_close(f"{rows}x{depth}x{columns} {form} {dtype}", torch.as_tensor(ours()), exact)
    return ours, partial(torch.mm, *operands)


def measure_peak(options: argparse.Namespace) -> Report:
    def peaks() -> dict[str, float]:
        command = [str(options.machine_limits), str(options.threads), target]
        gflops: dict[str, float] = json.loads(subprocess.check_output(command))["gflops"]
        return gflops

    target = kiln.compile("input x: f32[1]\ny = neg(x)\noutput y").target
    cases = list(itertools.product(DTYPES, LARGE_PRODUCTS))
    calls = [product_calls(*shape, dtype)[0] for dtype, shape in cases]
    before = peaks()
    [seconds] = best_seconds(calls, rounds=3)
    peak = {dtype: max(before[dtype], after) for dtype, after in peaks().items()}
    shares = {}
    for (dtype, (rows, depth, columns, form)), taken in zip(cases, seconds, strict=True):
        name = f"{dtype} {rows}x{depth}x{columns} {form}"
        gflops = 2e-9 * rows * depth * columns / taken
        shares[name] = gflops / peak[dtype]
        print(f"{name:28} {gflops:7.1f} GFLOP/s, {shares[name]:.1%} of {peak[dtype]:.1f}")
    least = min(share for name, share in shares.items() if name.startswith(("f32", "bf16")))
    return {"peak_gflops": peak, "shares": shares, "passed": least >= 0.9}


def measure_shapes(options: argparse.Namespace) -> Report:
    chance = random.Random(options.seed)

    def size() -> int:
        return int(2049 ** chance.random())

    cases = [(size(), size(), size(), FORMS[index % 4]) for index in range(100)]
    ours, eager = best_seconds(*zip(*(product_calls(*case, "f32") for case in cases), strict=True))
    speedups = [theirs / mine for mine, theirs in zip(ours, eager, strict=True)]
    rows = sorted(zip(speedups, cases, ours, eager, strict=True))
    long = [row for row in rows if max(row[2:]) > 50e-6]
    for speedup, case, mine, theirs in long[:5]:
        print(f"{case!s:28} {mine * 1e6:9.1f} us, eager {theirs * 1e6:9.1f} us, {speedup:.2f}x")
    mean, worst = statistics.geometric_mean(speedups), long[0][0]
    print(f"100 random shapes: {mean:.2f}x eager; the worst over 50 us is {worst:.2f}x")
    return {"mean": mean, "worst": worst, "passed": mean >= 1.25 and worst >= 0.9}


def attention_calls(dtype: str, length: int, width: int, causal: bool) -> tuple[Call, Call]:
    shape = (1, ATTENTION_POSITIONS // length, length, width)
    inputs = [torch.randn(shape).to(DTYPES[dtype]) for _ in range(4)]
    option = f"is_causal={str(causal).lower()}"
    program = kiln.compile(
        "".join(f"input {name}: {dtype}{list(shape)}\n" for name in ["q", "k", "v", "grad"])
        + f"out, logsumexp = attention_forward(q, k, v, {option})\n"
        + f"dq, dk, dv = attention_backward(grad, q, k, v, out, logsumexp, {option})\n"
        + "output out, dq, dk, dv"
    )

    def eager(q: Tensor, k: Tensor, v: Tensor, grad: Tensor) -> list[Tensor]:
        q, k, v = (t.detach().requires_grad_() for t in (q, k, v))
        out = scaled_dot_product_attention(q, k, v, is_causal=causal)
        return [out.detach(), *torch.autograd.grad(out, (q, k, v), grad)]

    for found, exact in zip(program(*inputs), eager(*(t.double() for t in inputs)), strict=True):
        require_close(f"attention {dtype} {shape}", found, exact)
    return partial(program, *inputs), partial(eager, *inputs)


def measure_attention(_: argparse.Namespace) -> Report:
    cases = list(itertools.product(["f32", "bf16"], ATTENTION_LENGTHS, [32, 64], [False, True]))
    calls = zip(*(attention_calls(*case) for case in cases), strict=True)
    speedups = {}
    for case, mine, theirs in zip(cases, *best_seconds(*calls, rounds=2), strict=True):
        name = "{} length {} width {}".format(*case) + " causal" * case[3]
        speedups[name] = theirs / mine
        print(f"{name:34} {mine * 1e3:8.2f} ms, eager {theirs * 1e3:8.2f} ms, {theirs / mine:.2f}x")
    means = {
        dtype: statistics.geometric_mean(
            x for name, x in speedups.items() if name.startswith(dtype)
        )
        for dtype in ["f32", "bf16"]
    }
    mean = statistics.geometric_mean(means.values())
    print(f"attention: {mean:.2f}x eager (f32 {means['f32']:.2f}x, bf16 {means['bf16']:.2f}x)")
    return {"speedups": speedups, "means": means, "mean": mean, "passed": mean >= 2}


def keep_freed_memory() -> None:
    """Page faults in fresh outputs would slow eager down."""
    m_trim_threshold, m_mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(m_trim_threshold, 2**31 - 1)
    mallopt(m_mmap_max, 0)


def main() -> int:
    parts = {"peak": measure_peak, "shapes": measure_shapes, "attention": measure_attention}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes")
    parser.add_argument("--machine-limits", default="build/tests/bin/machine_limits")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")

    keep_freed_memory()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    kiln.set_threads(options.threads)
    reports = {name: parts[name](options) for name in options.parts}
    if options.json:
        options.json.write_text(json.dumps(reports, indent=1) + "\n")
    return int(not all(report["passed"] for report in reports.values()))


if __name__ == "__main__":
    sys.exit(main())
