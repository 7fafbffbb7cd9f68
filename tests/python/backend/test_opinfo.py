"""A seeded slice of PyTorch's OpInfo samples. opinfo.py runs them all."""

import random

import opinfo
import torch


def test_a_slice_of_the_samples():
    choices = random.Random(0)
    results = []
    for op in choices.sample(opinfo.op_db, 60):
        dtype = choices.choice([torch.float32, torch.float32, torch.bfloat16, torch.int64])
        results += opinfo.check_operator(op, [dtype], count=1, seed=0)
    assert [result for result in results if result.outcome in opinfo.FAULTS] == []
    assert sum(result.outcome == "compiled" for result in results) > len(results) / 2
