"""The operators that tracing rewrites in terms of those which have a rule."""

import functools
from typing import Any

import torch
from torch import Tensor

from kiln.torch_backend import internals, randomness
from kiln.torch_backend.builder import computed_as
from kiln.torch_backend.reader import SPLITS
from kiln.torch_backend.rules import RULES

aten = torch.ops.aten

# PyTorch has decompositions for these beyond its core set.
_FURTHER = """
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_with_update_functional _batch_norm_no_update
    batch_norm_backward elu leaky_relu hardtanh dist
    binary_cross_entropy_with_logits_backward softshrink_backward hardshrink_backward
    permute_copy view_copy narrow_copy unbind_copy tril_indices triu_indices
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
    as_strided_copy special_ndtr
"""

# Decomposing these is wrong or slower than their ATen kernels. The flash forward pass is the trap:
# its decomposition returns weights where the backward pass expects a logsumexp.
_LEFT_TO_ATEN = """
    _scaled_dot_product_flash_attention_for_cpu _embedding_bag
    upsample_nearest2d_backward view_as_complex _fused_moving_avg_obs_fq_helper isin
"""

_FOREACH = """
    add sub mul div neg abs sign reciprocal sqrt rsqrt pow exp log lerp addcmul addcdiv
    maximum minimum clamp_min clamp_max copy zero clone
"""


def _named(names: str) -> list[Any]:
    return [getattr(aten, name) for name in names.split() if hasattr(aten, name)]


def _for_each(op: Any) -> Any:
    """A `_foreach_` operator's lists hold one argument for each call of `op`."""

    def decomposition(*args: Any, **kwargs: Any) -> Any:
        count = next(len(each) for each in args if isinstance(each, list | tuple))
        columns = [each if isinstance(each, list | tuple) else [each] * count for each in args]
        return [op(*row, **kwargs) for row in zip(*columns, strict=True)]

    return decomposition


def _with_factor(op: Any) -> Any:
    return lambda x, a, b, factor=1: op(x, a, b, value=factor)


def _norm(x: Tensor, order: Any = 2, dtype: Any = None) -> Any:
    return torch.linalg.vector_norm(x, order, dtype=dtype)


def _foreach_decompositions() -> dict[Any, Any]:
    singles = {name: getattr(aten, name) for name in _FOREACH.split()}
    singles |= {
        "addcmul": _with_factor(aten.addcmul),
        "addcdiv": _with_factor(aten.addcdiv),
        "maximum": aten.clamp_min,  # These take numbers too.
        "minimum": aten.clamp_max,
        "norm": _norm,
        "max": aten.max,
    }
    table = {
        overload: _for_each(op)
        for name, op in singles.items()
        for packet in _named(f"_foreach_{name}")
        for overload in internals.overloads(packet)
    }
    # Their factors come in a tensor, one element a call.
    del table[aten._foreach_addcmul.Tensor], table[aten._foreach_addcdiv.Tensor]
    return table


def _layer_norm(x: Tensor, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    """With wide parameters and a narrow input, eager's statistics are wide, but traced ones not."""
    if all(each is None or each.dtype == x.dtype for each in (weight, bias)) or x.itemsize > 2:
        return NotImplemented
    output, mean, rstd = aten.native_layer_norm(x.float(), shape, weight, bias, eps)
    return output.to(x.dtype), mean, rstd


def _layer_norm_backward(grad: Tensor, x: Tensor, shape: Any, mean: Tensor, *rest: Any) -> Any:
    if mean.dtype == x.dtype:
        return NotImplemented
    wide = grad.to(mean.dtype), x.to(mean.dtype)
    by_input, *others = aten.native_layer_norm_backward(*wide, shape, mean, *rest)
    return by_input if by_input is None else by_input.to(x.dtype), *others


def _group_norm(x: Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
    """The moments of each channel, and from those a group's: a long axis in either layout."""
    batch, channels, positions, groups, eps = settings
    if x.numel() == 0:
        return NotImplemented
    wide = x.to(computed_as(x.dtype))
    planes = wide.reshape(batch, channels, positions)
    means = planes.mean(2, keepdim=True)
    variances = (planes - means).square().mean(2)
    means, variances = (each.view(batch, groups, -1) for each in (means, variances))
    mean = means.mean(2, keepdim=True)
    rstd = ((variances + (means - mean).square()).mean(2, keepdim=True) + eps).rsqrt()

    def by_channel(each: Tensor) -> Tensor:
        return each.expand_as(means).reshape(batch, channels, *[1] * (x.ndim - 2))

    scale = rstd if weight is None else rstd * weight.view(groups, -1)
    y = (wide - by_channel(mean)) * by_channel(scale)
    if bias is not None:
        y = y + bias.view(channels, *[1] * (x.ndim - 2))
    y = y.to(x.dtype).contiguous(memory_format=internals.suggested_format(x))
    # As in eager, wide parameters keep the statistics wide.
    kept = next(each.dtype for each in (weight, bias, x) if each is not None)
    return y, mean.squeeze(2).to(kept), rstd.squeeze(2).to(kept)


def _unless_integral(decomposition: Any) -> Any:
    """ATen spaces integers from truncated ends, and PyTorch's decompositions do not."""

    def floating(*args: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
        is_integral = dtype is not None and not (dtype.is_floating_point or dtype.is_complex)
        return NotImplemented if is_integral else decomposition(*args, dtype=dtype, **options)

    return floating


def _with_changing_factor(name: str, formula: Any) -> Any:
    """Dynamo compiles again for each value of a float, unless it is an operand of plain arithmetic.
    So a learning rate that follows a schedule must not stay an `alpha` or a `value`."""

    def decomposition(*args: Any, **options: Any) -> Any:
        *operands, factor = (*args, options[name]) if name in options else args
        if not isinstance(factor, torch.SymFloat) or len(operands) < 2:
            return NotImplemented
        if not all(isinstance(x, Tensor) and x.dtype == operands[0].dtype for x in operands):
            return NotImplemented
        dtype = operands[0].dtype
        return formula(*(x.to(computed_as(dtype)) for x in operands), factor).to(dtype)

    return decomposition


_CHANGING_FACTORS = {
    aten.add.Tensor: _with_changing_factor("alpha", lambda x, y, alpha: x + y * alpha),
    aten.sub.Tensor: _with_changing_factor("alpha", lambda x, y, alpha: x - y * alpha),
    aten.addcmul.default: _with_changing_factor("value", lambda x, a, b, by: x + a * by * b),
    aten.addcdiv.default: _with_changing_factor("value", lambda x, a, b, by: x + a * by / b),
    aten.lerp.Scalar: _with_changing_factor(
        "weight", lambda x, y, weight: x.lerp(y, x.new_ones(()) * weight)
    ),
}


@functools.cache
def table() -> dict[Any, Any]:
    theirs = internals.core_decompositions() | internals.decompositions_of(_named(_FURTHER))
    kept = {each for op in _named(_LEFT_TO_ATEN) for each in internals.overloads(op)}
    kept |= {*RULES, *SPLITS}
    chosen = {op: decomposition for op, decomposition in theirs.items() if op not in kept}
    chosen[aten.native_layer_norm.default] = _layer_norm
    chosen[aten.native_layer_norm_backward.default] = _layer_norm_backward
    chosen[aten.native_group_norm.default] = _group_norm
    for op in internals.overloads(aten.linspace) + internals.overloads(aten.logspace):
        chosen[op] = _unless_integral(chosen[op])
    return chosen | _CHANGING_FACTORS | _foreach_decompositions() | randomness.DECOMPOSITIONS
