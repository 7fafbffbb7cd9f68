"""The `torch.compile` backend. docs/pytorch.md describes its use; `compiler.py` its stages."""

from typing import Any

from kiln.torch_backend import warm_up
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
    "clear_fallbacks",
    "fallbacks",
]


def __getattr__(name: str) -> Any:
    """The first `torch.compile` fetches `backend`: the earliest sign of graphs to come."""
    if name != "backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    warm_up.start()
    from kiln.torch_backend.compiler import backend

    globals()[name] = backend
    return backend
