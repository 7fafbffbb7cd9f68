from collections.abc import Callable, Sequence
from typing import Any, Literal, NewType, TypeAlias

from typing_extensions import Self

_Graph = NewType("_Graph", object)
# Server, key file, target, timeout in milliseconds.
_Settings: TypeAlias = tuple[str | None, str | None, str | None, int]
# Name, dtype, role, rank, the input that it updates or -1.
_Parameter: TypeAlias = tuple[str, str, Literal["tensor", "scalar", "size"], int, int]

version: str

def parse(text: str, /) -> _Graph: ...
def compile_object(graph: _Graph, settings: _Settings, /) -> tuple[bytes, bool]: ...
def explain(graph: _Graph, settings: _Settings, /) -> dict[str, str]: ...
def stats(settings: _Settings, /) -> dict[str, int]: ...
def stop(settings: _Settings, /) -> None: ...
def set_threads(count: int, /) -> None: ...
def get_threads() -> int: ...
def release_memory() -> None: ...
def load_torch(
    library: bytes, exchange_api: object, cpu_keys: int, sample: object, sample_address: int, /
) -> None: ...

class Program:
    def __new__(
        cls,
        data: bytes,
        graph: _Graph | None,
        serve_extern: Callable[[int, list[Any], list[Any]], None],
        threads: int,
        /,
    ) -> Self: ...
    def __call__(self, /, *inputs: Any, out: Any = None, **named_inputs: Any) -> Any: ...
    def _describe(self) -> tuple[str, list[_Parameter], list[_Parameter]]: ...

class TorchCall:
    def __new__(
        cls,
        program: Program,
        places: tuple[int, ...],
        constants: tuple[object, ...],
        mark_updated: Callable[[Any], object],
        /,
    ) -> Self: ...
    def __call__(self, arguments: Sequence[Any], /) -> list[Any]: ...
