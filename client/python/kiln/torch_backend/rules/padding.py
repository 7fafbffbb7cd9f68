"""Rules for padding: with a constant, with the edge repeated, and with a reflection."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from kiln.torch_backend.builder import Builder, require, require_sizes, rule
from kiln.torch_backend.sizes import Size, combine
from kiln.torch_backend.values import Value

aten = torch.ops.aten


@rule(aten.constant_pad_nd)
def pad(k: Builder, x: Value, widths: list[Any], fill: Any = 0) -> Any:
    require_sizes(widths)
    return k.pad(x, widths, fill)


def _sides(widths: list[Any]) -> Iterator[tuple[int, int, int]]:
    """Each padded axis, with its widths before and after."""
    require(all(isinstance(w, int) and w >= 0 for w in widths), "a width is negative or symbolic")
    return zip(range(-1, -4, -1), widths[::2], widths[1::2], strict=False)


def _plus(size: int | Size, amount: int) -> int | Size:
    return size + amount if isinstance(size, int) else combine("({} + {})", size, amount)


def _ends(size: int | Size, before: int, after: int, reflects: bool) -> list[tuple[Any, int]]:
    """The start and length of the two stretches of an axis that its borders show."""
    if reflects:
        return [(1, before), (_plus(size, -1 - after), after)]
    return [(0, 1), (_plus(size, -1), 1)]


def _padded(reflects: bool, k: Builder, x: Value, widths: list[Any]) -> Any:
    y: Any = x
    for dim, before, after in _sides(widths):
        borders, ends = [], _ends(x.shape[dim], before, after, reflects)
        for width, stretch in zip((before, after), ends, strict=True):
            shown = k.narrow(y, dim, *stretch)
            spread = [width if axis == dim else -1 for axis in range(-x.ndim, 0)]
            borders.append(k.flip(shown, [dim]) if reflects else k.expand(shown, spread))
        y = k.cat([borders[0], y, borders[1]], dim)
    return y


def _unpadded(reflects: bool, k: Builder, grad: Value, x: Value, widths: list[Any]) -> Any:
    y = k.wide(grad)
    for dim, before, after in _sides(widths):
        size = x.shape[dim]
        borders = k.narrow(y, dim, 0, before), k.narrow(y, dim, _plus(size, before), after)
        y = k.narrow(y, dim, before, size)
        for border, (start, length) in zip(
            borders, _ends(size, before, after, reflects), strict=True
        ):
            folded = k.flip(border, [dim]) if reflects else k.sum(border, [dim], True)
            rest = combine("({} - {} - {})", size, start, length)
            y = k.add(y, k.pad(folded, [0, 0] * (-1 - dim) + [start, rest], 0))
    return y


for _kind, _reflects in (("reflection", True), ("replication", False)):
    for _name in (f"{_kind}_pad{rank}d" for rank in (1, 2, 3)):
        rule(getattr(aten, _name))(functools.partial(_padded, _reflects))
        rule(getattr(aten, f"{_name}_backward"))(functools.partial(_unpadded, _reflects))
