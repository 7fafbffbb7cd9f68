"""Run a compiled graph on torch tensors, in one native call on torch's own threads."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from kiln import Program, _native

Extern = Callable[[int, list[Tensor], list[Tensor]], None]
Result = tuple[Literal["output", "argument", "constant"], Any]


class BadIndexError(IndexError, RuntimeError):
    """An index is out of range. Eager PyTorch raises either base, depending on the operator."""


class TorchCall(_native.TorchCall):
    """`call(arguments)` takes a list of CPU tensors and Python numbers, and returns a list.

    It empties the list, as AOTAutograd's boxed calls do. Outputs are ordinary tensors with the
    signature's strides; one that updates an input is that input. Autograd sees nothing but the
    version counters of updated inputs.

    Args:
        program: The graph.
        extern: `extern(number, inputs, outputs)` fills the outputs of an `extern` node. The
            tensors are borrowed: their memory is gone when it returns.
        inputs: Each input's position among the arguments. By default, its own.
        results: What to return, each `("output", number)`, `("argument", position)` or
            `("constant", value)`. By default, the outputs.
    """

    _extern: Extern
    _boxed_call = True
    _index_error = BadIndexError

    def __new__(
        cls,
        program: Program,
        extern: Extern | None = None,
        inputs: Sequence[int] | None = None,
        results: Sequence[Result] | None = None,
    ) -> "TorchCall":
        places = list(range(len(program.inputs)) if inputs is None else inputs)
        if len(places) != len(program.inputs):
            raise ValueError(f"the graph has {len(program.inputs)} inputs, not {len(places)}")
        outputs = range(len(program.outputs))
        picks = [("output", number) for number in outputs] if results is None else results

        # The native side picks each result from one row: outputs, constants, arguments.
        constants = tuple(value for kind, value in picks if kind == "constant")
        next_constant = len(outputs)
        for kind, value in picks:
            if kind == "constant":
                places.append(next_constant)
                next_constant += 1
            elif kind == "argument" and value >= 0:
                places.append(len(outputs) + len(constants) + value)
            elif kind == "output" and value in outputs:
                places.append(value)
            else:
                raise ValueError(f"there is no {kind} {value}")

        self = super().__new__(cls, program, tuple(places), constants, torch._C._increment_version)
        self._extern = extern or _no_extern
        return self

    @staticmethod
    def _stand_in(argument: object, name: str, must_copy: bool) -> Tensor:
        """For an argument whose values are not in its memory, or that cannot be written there."""
        if not isinstance(argument, Tensor):
            raise TypeError(f"input {name} must be a tensor, not {type(argument).__name__}")
        lazy = argument.is_neg() or argument._is_zerotensor()
        return argument.detach().clone() if lazy or must_copy else argument

    @staticmethod
    def _write_back(argument: Tensor, stand_in: Tensor) -> None:
        argument.detach().copy_(stand_in)


def _no_extern(number: int, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    raise RuntimeError(f"the graph calls extern {number}, but no extern function was given")


def _load_torch() -> None:
    sample = torch.empty(0, device="meta")
    _native.load_torch(
        os.fsencode(torch._C.__file__),
        torch._C.DispatchKeySet(torch._C.DispatchKey.CPU).raw_repr(),
        sample,
        sample._cdata,
    )


_load_torch()
