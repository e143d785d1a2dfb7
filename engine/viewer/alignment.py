"""Pairs the calls of two sequences, and finds the arguments in which a pair differs."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vakra_engine._core.replay import coerce_arguments
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.protocol import Tool
from vakra_engine.viewer.results import MAX_CELL, as_json, shortened

# Handles are numbered in the order of calls, so they are compared by the calls that made them.
HANDLE_ARGUMENTS = {"data_label", "data_label_1", "data_label_2"}
MAX_ARGUMENTS = 40
_HANDLE = re.compile(r'\{"handle": "([^"]+)"')


class AlignedCalls(NamedTuple):
    """One row of two aligned sequences: an index into each, or None where that side has no call."""

    left: int | None
    right: int | None


class ShownArgument(NamedTuple):
    name: str
    value: str | None  # None where only the other call passes it
    differs: bool


class _ReadCall(NamedTuple):
    name: str
    values: dict[str, Any]  # as the tool takes them, without handles and defaults
    inputs: dict[str, int | str]  # for each handle, the call that made it, or else its name

    @property
    def spelling(self) -> str:
        return json.dumps([self.name, sorted(self.values.items())], default=repr)


class Alignment:
    """Two sequences side by side, in the order of the left one.

    A call is paired with its twin on the same input, or else with a call of the same arguments, or else
    with one of the same tool. The calls of `anchor` share a row unless one of them has a twin.
    """

    def __init__(
        self,
        left: Sequence[Step],
        right: Sequence[Step],
        anchor: AlignedCalls | None = None,
        tools: Mapping[str, Tool] | None = None,
    ) -> None:
        self._steps = left, right
        self._calls = _read_calls(left, tools or {}), _read_calls(right, tools or {})
        self._partners: tuple[dict[int, int], dict[int, int]] = {}, {}
        lineages: dict[Hashable, int] = {}
        self._pair([list(_lineages(calls, lineages)) for calls in self._calls], anchor)
        match anchor:
            case (int(ours), int(theirs)) if ours < len(left) and theirs < len(right):
                self._join(ours, theirs)
        self._pair([[call.spelling for call in calls] for calls in self._calls])
        self._pair([[call.name for call in calls] for calls in self._calls])
        self.rows = list(self._rows())

    def arguments(self, side: int, index: int) -> list[ShownArgument]:
        """A call's arguments, with those marked that differ from its partner's. Side 0 is the left."""
        call, partner = self._calls[side][index], self._partners[side].get(index)
        if partner is None or (other := self._calls[1 - side][partner]).name != call.name:
            return shown_arguments(self._steps[side][index])
        ours: dict[str, Any] = {
            name: self._partners[side].get(source, -1) if isinstance(source, int) else source
            for name, source in call.inputs.items()
        }
        ours |= call.values
        theirs = {**other.inputs, **other.values}
        differing = {name for name in ours | theirs if ours.get(name, ...) != theirs.get(name, ...)}
        return shown_arguments(self._steps[side][index], differing)

    def _pair(self, keys: Sequence[Sequence[Hashable]], first: AlignedCalls | None = None) -> None:
        """Pairs the free calls that have equal keys, in order, but those of `first` before any."""
        match first:
            case (int(ours), int(theirs)) if keys[0][ours : ours + 1] == keys[1][theirs : theirs + 1] != []:
                self._join(ours, theirs)
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, key in enumerate(keys[1]):
            if index not in self._partners[1]:
                waiting[key].append(index)
        for index, key in enumerate(keys[0]):
            if index not in self._partners[0] and waiting[key]:
                self._join(index, waiting[key].popleft())

    def _join(self, left: int, right: int) -> None:
        if left not in self._partners[0] and right not in self._partners[1]:
            self._partners[0][left], self._partners[1][right] = right, left

    def _rows(self) -> Iterator[AlignedCalls]:
        """Calls without a partner share a row if they stand between the same pairs."""
        free = deque(index for index in range(len(self._calls[1])) if index not in self._partners[1])
        alone: deque[int] = deque()
        ends = AlignedCalls(None, None)
        for index in range(len(self._calls[0]) + 1):
            partner = self._partners[0].get(index)
            if partner is None and index < len(self._calls[0]):
                alone.append(index)
                continue
            while True:
                is_due = free and (partner is None or free[0] < partner)
                row = AlignedCalls(alone.popleft() if alone else None, free.popleft() if is_due else None)
                if row == ends:
                    break
                yield row
            if partner is not None:
                yield AlignedCalls(index, partner)


def shown_arguments(step: Step, differing: set[str] | None = None) -> list[ShownArgument]:
    """A call's arguments, and those of `differing` that it leaves out."""
    given, differing = step.arguments, differing or set()
    names = sorted(given.keys() | differing, key=lambda name: (name not in HANDLE_ARGUMENTS, name))
    return [
        ShownArgument(
            shortened(name, MAX_CELL),
            shortened(as_json(given[name]), MAX_CELL) if name in given else None,
            name in differing,
        )
        for name in names[:MAX_ARGUMENTS]
    ]


def _read_calls(steps: Sequence[Step], tools: Mapping[str, Tool]) -> list[_ReadCall]:
    calls: list[_ReadCall] = []
    makers: dict[str, int | str] = {}  # a call's place, or the starting table's first name
    for index, step in enumerate(steps):
        schema = tools[step.name].input_schema if step.name in tools else {}
        parameters = schema.get("properties") or {}
        call = _ReadCall(step.name, {}, {})
        for name, value in coerce_arguments(step.arguments, schema).items():
            if name in HANDLE_ARGUMENTS and isinstance(value, str):
                call.inputs[name] = makers.get(value, value)
            elif not (isinstance(spec := parameters.get(name), dict) and spec.get("default", ...) == value):
                call.values[name] = value
        calls.append(call)
        if found := _HANDLE.match(step.response):
            # Fetching the starting table again only gives it another name.
            makers[found[1]] = re.sub(r"\d+$", "1", found[1]) if step.name == "get_data" else index
    return calls


def _lineages(calls: Sequence[_ReadCall], numbers: dict[Hashable, int]) -> Iterator[int]:
    """A number for each call, which is the same for calls that do the same to the same input."""
    earlier: list[int] = []
    for call in calls:
        inputs = ((name, earlier[at] if isinstance(at, int) else at) for name, at in call.inputs.items())
        earlier.append(numbers.setdefault((call.spelling, frozenset(inputs)), len(numbers)))
        yield earlier[-1]
