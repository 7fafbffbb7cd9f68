"""Replacements, above autograd, for the composite operators whose gradients PyTorch makes dear."""

from typing import Any

import torch

from kiln.torch_backend.composites import attention, cross_entropy, interpolation

aten = torch.ops.aten

REPLACEMENTS: dict[Any, Any] = {
    aten.scaled_dot_product_attention.default: attention.attention,
    aten.cross_entropy_loss.default: cross_entropy.cross_entropy,
    aten.upsample_linear1d.vec: interpolation.linear,
    aten.upsample_bilinear2d.vec: interpolation.linear,
    aten.upsample_trilinear3d.vec: interpolation.linear,
    aten.upsample_bicubic2d.vec: interpolation.cubic,
}
