from collections.abc import Mapping
from typing import Any

class BadArguments(Exception): ...

class Signature:
    title: str
    parameters: tuple[Any, ...]
    open_ended: bool
    def __init__(self, title: str, *parameters: Any, open_ended: bool = False) -> None: ...
    def bind(self, arguments: Mapping[str, Any]) -> list[Any]: ...
