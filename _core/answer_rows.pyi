from collections.abc import Sequence
from typing import TypeAlias

_Gold: TypeAlias = tuple[str | int | float, ...]
_Given: TypeAlias = tuple[str | tuple[int | float, float], ...]

def states_number(value: float, step: float, gold: float) -> bool: ...

class GoldRows:
    def __init__(self, rows: Sequence[_Gold]) -> None: ...
    def pair(self, given: Sequence[_Given]) -> list[int]: ...
