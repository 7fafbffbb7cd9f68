"""Runs a function through the backend and in eager PyTorch, and compares all that can be seen."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


@dataclass
class Case:
    function: Callable
    calls: list[tuple]
    rtol: float | None = None  # None: PyTorch's default for the dtype; 0: exact
    dynamic: bool = False


def compiled(function, *, dynamic=False, fullgraph=True, **options):
    options = {"strict": True, **options}
    return torch.compile(
        function, backend="kiln", fullgraph=fullgraph, dynamic=dynamic, options=options
    )


def observe(function, call):
    """The outputs, the gradients, and the inputs afterwards."""
    inputs = copy.deepcopy(call)
    tensors = [x for x in tree_leaves(inputs) if isinstance(x, Tensor)]
    outputs = tree_leaves(function(*inputs))
    varying = [y for y in outputs if isinstance(y, Tensor) and y.requires_grad]
    if varying:
        seeded = torch.Generator().manual_seed(1)
        upstream = [(torch.rand(y.shape, generator=seeded) + 0.5).to(y) for y in varying]
        trained = [x for x in tensors if x.requires_grad]
        outputs += torch.autograd.grad(varying, trained, upstream, materialize_grads=True)
    return outputs + tensors


def layouts(results):
    tensors = (x for x in results if isinstance(x, Tensor) and x.numel())
    return [[s for s, size in zip(x.stride(), x.shape, strict=True) if size > 1] for x in tensors]


def assert_agrees(function, *calls, subject=None, strides=True, **tolerance):
    subject = subject or compiled(function)
    for call in calls:
        expected, got = observe(function, call), observe(subject, call)
        torch.testing.assert_close(got, expected, equal_nan=True, **tolerance)
        assert not strides or layouts(got) == layouts(expected)


def trained(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)
