"""Lets `accelerate`, and so `transformers.Trainer`, accept "kiln" as the name of a backend.

Its list of backends is a closed enum that ignores PyTorch's registry. PyTorch calls `install` as it
is imported, through its entry point for extensions. This package stands apart from `kiln` so that
`import torch` never loads Kiln's native code, and cannot fail because of it.
"""

import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

_ENUM_MODULE = "accelerate.utils.dataclasses"


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    """Waits for that one module, since importing it here would slow down every use of PyTorch."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        spec = (
            importlib.machinery.PathFinder.find_spec(name, path) if name == _ENUM_MODULE else None
        )
        if spec and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _Loader(spec.loader.name, spec.loader.path)
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if backends := getattr(module, "DynamoBackend", None):
            _admit_kiln(backends)


def _admit_kiln(backends: Any) -> None:
    otherwise = backends._missing_

    def missing(value: object) -> Any:
        if value != "KILN":
            return otherwise(value)
        member = str.__new__(backends, "KILN")
        member._name_ = member._value_ = "KILN"
        return member

    backends._missing_ = staticmethod(missing)
