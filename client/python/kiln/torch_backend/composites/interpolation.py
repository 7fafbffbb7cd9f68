"""Linear and cubic interpolation, an axis at a time.

PyTorch's decomposition gathers each corner of a cell at once, so its gradient is a scatter of
single elements for each of 4, 8 or 16 corners. Here all but the last axis move whole rows.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kiln.torch_backend import internals
from kiln.torch_backend.builder import computed_as

# For positions in the input: the offset of each neighbour from their floor, and its weights.
_Weights = Callable[[Tensor], dict[int, Tensor]]

_CUBIC_SLOPE = -0.75


def _linear_weights(positions: Tensor) -> dict[int, Tensor]:
    fraction = positions - positions.floor()
    return {0: 1 - fraction, 1: fraction}


def _cubic_weights(positions: Tensor) -> dict[int, Tensor]:
    def near(distance: Tensor) -> Tensor:
        return ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1

    def far(distance: Tensor) -> Tensor:
        return (((distance - 5) * distance + 8) * distance - 4) * _CUBIC_SLOPE

    fraction = positions - positions.floor()
    return {-1: far(fraction + 1), 0: near(fraction), 1: near(1 - fraction), 2: far(2 - fraction)}


def _positions(steps: Tensor, size: int, align_corners: bool, factor: float | None) -> Tensor:
    """Where each element of the result lies along an axis of the input."""
    count = steps.shape[0]
    if align_corners:
        return steps * ((size - 1) / (count - 1) if count > 1 else 0)
    return (steps + 0.5) * (1 / factor if factor else size / count) - 0.5


def _interpolate(
    weights_at: _Weights,
    x: Tensor,
    sizes: Sequence[int] | None,
    align_corners: bool,
    factors: Sequence[float] | None,
) -> Any:
    if not x.is_floating_point() or x.numel() == 0 or (sizes is None) == (factors is None):
        return NotImplemented
    y = x.to(computed_as(x.dtype))
    for dim in range(-1, 1 - x.ndim, -1):
        size, factor = x.shape[dim], factors[dim] if factors else None
        count = sizes[dim] if sizes else torch.sym_int(size * (factor or 1))
        if weights_at is _linear_weights and count == size:  # whatever the factor, as in ATen
            continue
        steps = torch.arange(count, dtype=y.dtype, device=x.device)
        positions = _positions(steps, size, align_corners, factor)
        if weights_at is _linear_weights:
            positions = positions.clamp(min=0)
        floor = positions.floor().long()
        terms = (
            y.index_select(dim, (floor + offset).clamp(0, size - 1))
            * weight.view(-1, *[1] * (-1 - dim))
            for offset, weight in weights_at(positions).items()
        )
        y = functools.reduce(torch.add, terms)
    return y.to(x.dtype, memory_format=internals.suggested_format(x), copy=True)


linear = functools.partial(_interpolate, _linear_weights)
cubic = functools.partial(_interpolate, _cubic_weights)
