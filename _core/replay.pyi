from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar

from vakra_engine._core.table import Column

MAX_LIST_PASSED: int
_Call = TypeVar("_Call")
_Reply = TypeVar("_Reply")

class Replay(Generic[_Call, _Reply]):
    calls: list[_Call]
    replies: list[_Reply]
    def __init__(
        self,
        calls: Iterable[_Call],
        tools: dict[str, Any] | None = None,
        labelled: dict[str, _Reply] | None = None,
        known: dict[int, _Reply] | None = None,
    ) -> None: ...
    def run(self, send: Callable[[str, Mapping[str, Any]], _Reply]) -> Self: ...
    async def arun(self, send: Callable[[str, Mapping[str, Any]], Awaitable[_Reply]]) -> Self: ...
    @property
    def needed(self) -> tuple[int, ...]: ...

def items_read(column: Column, name: str, n: object) -> Column: ...
def labels_in(arguments: Mapping[str, Any]) -> list[str]: ...
def coerce_arguments(
    arguments: Mapping[str, Any], input_schema: Mapping[str, Any] | None
) -> dict[str, Any]: ...
