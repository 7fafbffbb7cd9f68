"""The `torch.compile` backend. docs/pytorch.md describes its use; `compiler.py` its stages."""

from kiln.torch_backend.compiler import backend
from kiln.torch_backend.report import (
    Fallback,
    FallbackError,
    FallbackWarning,
    clear_fallbacks,
    fallbacks,
)

__all__ = [
    "Fallback",
    "FallbackError",
    "FallbackWarning",
    "backend",
    "clear_fallbacks",
    "fallbacks",
]
