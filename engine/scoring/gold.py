"""Gold as live calls, and whether what they return is what the suite has stored."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from vakra_engine._core.matching import same_result
from vakra_engine.data.records import OPENING_CALL, Call, Gold, GoldTurn, Task
from vakra_engine.scoring.results import Cell, Field, cells_of, fields_of, passages_of, table_of_fields
from vakra_engine.tool_runtime.chaining import labels_used, live_call
from vakra_engine.tool_runtime.coercion import coerce_arguments
from vakra_engine.tool_runtime.protocol import Reply, Tool, ToolSession
from vakra_engine.tool_runtime.toolbox import Toolbox

_RETRIEVER = re.compile(r"retriever_(?:clapnq_)?|query_")
_REFUSAL = re.compile(r"\W*i (?:can ?not|can['’]t) answer", re.IGNORECASE)
_NUMERAL = re.compile(r"-?\d{1,18}(?:\.\d{1,30})?")
_LONG_NAME_MARK = "_v1_"
_EXCERPT_CHARS = 120


class GoldReplay(Struct, frozen=True):
    calls: tuple[Call, ...]  # as they were sent, without the opening call
    replies: tuple[Reply, ...]
    needed: tuple[int, ...]  # the calls whose results a prediction must have
    tools: tuple[Tool, ...]
    opening: Reply | None = None  # capability 1: the starting table

    @property
    def problem(self) -> str | None:
        """Why the gold cannot be played, if it cannot."""
        for call, reply in zip(self.calls, self.replies, strict=True):
            if call.name not in tools_by_name(self.tools):
                return f"Gold calls {call.name}, which does not exist."
            if reply.failed:
                return f"Gold's call to {call.name} fails: {excerpt(reply.text)}"
        return None

    @property
    def is_chain(self) -> bool:
        return self.opening is not None

    def is_retrieval(self, index: int) -> bool:
        return is_retriever(self.calls[index].name, tools_by_name(self.tools))


class GoldChain:
    """Yields a turn's calls as the live tools take them. `record` each reply before asking for the next.

    Args:
        opening: In capability 1, the reply of `get_data`.
        current_name: Resolves those of FastAPI's long names that do not start with the tool's.
    """

    def __init__(
        self,
        turn: GoldTurn,
        tools: tuple[Tool, ...],
        opening: Reply | None = None,
        current_name: Callable[[str], str] | None = None,
    ) -> None:
        self._tools = tools
        self._current_name = current_name
        self._published = [call for call in turn.calls if call.name != OPENING_CALL]
        self._opening = opening
        self._calls: list[Call] = []
        self._replies: list[Reply] = []
        self._earlier = {
            call.label: self._opening
            for call in turn.calls
            if call.name == OPENING_CALL and call.label and self._opening
        }
        consumed: set[str] = set()
        needed = []
        for index, call in reversed(list(enumerate(self._published))):
            if opening is None or call.label not in consumed:
                needed.append(index)
            # A label may be used again, and then names the newest result before it.
            consumed = (consumed - {call.label}) | set(labels_used(call) if opening else ())
        self.needed = tuple(reversed(needed))

    def __iter__(self) -> Iterator[Call]:
        tools = tools_by_name(self._tools)
        for published in self._published:
            call = live_call(published, self._earlier) if self._opening else published
            self._calls.append(modernised(call, tools, self._current_name))
            yield self._calls[-1]

    def record(self, reply: Reply) -> None:
        self._replies.append(reply)
        if label := self._calls[-1].label:
            self._earlier[label] = self._replies[-1]

    def finish(self) -> GoldReplay:
        return GoldReplay(tuple(self._calls), tuple(self._replies), self.needed, self._tools, self._opening)


def refuses(turn: GoldTurn) -> bool:
    answer = turn.answer
    while isinstance(answer, list) and len(answer) == 1:
        answer = answer[0]
    return isinstance(answer, str) and _REFUSAL.match(answer) is not None


def is_retriever(name: str, tools: Mapping[str, Tool]) -> bool:
    """Whether the tool searches documents. One that does not exist is judged by its name."""
    return tools[name].kind == "retriever" if name in tools else _RETRIEVER.match(name) is not None


def modernised(call: Call, tools: Mapping[str, Tool], current_name: Callable[[str], str] | None) -> Call:
    """The call under its tool's present name, with arguments of the types that the tool takes."""
    name, arguments = call.name, call.arguments
    if name not in tools and (old := _RETRIEVER.match(name)):
        name = f"query_{name[old.end() :]}"
    elif name not in tools and _LONG_NAME_MARK in name:
        short = name.partition(_LONG_NAME_MARK)[0]
        name = current_name(name) if current_name else name
        name = short if name not in tools and short in tools else name
    if is_retriever(name, tools) and "question" not in arguments:
        arguments = {"question" if key == "query" else key: value for key, value in arguments.items()}
    return Call(
        name, coerce_arguments(arguments, tools[name].input_schema if name in tools else None), call.label
    )


def open_chain(
    toolbox: Toolbox, task: Task, gold: Gold, session: ToolSession, opening: Reply | None
) -> GoldChain:
    def current_name(name: str) -> str:
        return toolbox.endpoints.current_name(task.key.domain, name)

    has_endpoints = bool(session.tools) and session.tools[0].kind == "endpoint"
    return GoldChain(gold.last, session.tools, opening, current_name if has_endpoints else None)


def replay_gold(toolbox: Toolbox, task: Task, gold: Gold) -> GoldReplay:
    """Play the last turn of `gold` on a fresh session. This blocks."""
    session = toolbox.session(task.key.capability_id, task.key.domain, task.start)
    chain = open_chain(toolbox, task, gold, session, session.call("get_data", {}) if task.start else None)
    for call in chain:
        chain.record(session.call(call.name, call.arguments))
    return chain.finish()


def disagreement(replay: GoldReplay, turn: GoldTurn) -> str | None:
    """How the replayed results differ from those stored, if they do. Passages are not compared."""
    if replay.problem or refuses(turn):
        return None
    if len(turn.responses) == len(replay.needed):
        for index, stored in zip(replay.needed, turn.responses, strict=True):
            value = replay.replies[index].value
            if not replay.is_retrieval(index) and not agrees([value], stored):
                return _difference(f"response of {replay.calls[index].name}", stored, [value])
    values = final_values(replay)
    if values and not is_prose(replay, turn) and not agrees(values, turn.answer):
        return _difference("answer", turn.answer, values)
    return None


def final_values(replay: GoldReplay) -> list[Any]:
    """The results that the answer is read from; none if it is read from passages."""
    if replay.problem or not replay.needed or replay.is_retrieval(replay.needed[-1]):
        return []
    return [
        replay.replies[index].value for index in (replay.needed if replay.is_chain else replay.needed[-1:])
    ]


def is_prose(replay: GoldReplay, turn: GoldTurn) -> bool:
    """Whether the stored answer may be someone's wording, and not just the last result."""
    return not replay.is_chain and (isinstance(turn.answer, str) or not final_values(replay))


def agrees(values: Sequence[Any], stored: Any) -> bool:
    """Whether results hold what gold stored. That is bare rows or columns, with some numbers as text."""
    live = [field for value in values for field in fields_of(value)]
    kept = fields_of(stored)
    if [list(each.cells) for each in live] == [list(each.cells) for each in kept] or _same(live, kept):
        return True
    if isinstance(stored, list) and len(live) == len(stored) > 1:
        by_column = zip(live, stored, strict=True)
        if all(_same([field], [Field("", cells_of(column))]) for field, column in by_column):
            return True
    if 1 not in (len(live), len(live[0].cells), len(kept), len(kept[0].cells)):
        return False
    # One row and one column cannot be told apart once a reply has wrapped them.
    return _same([Field("", [cell for field in live for cell in field.cells])], [Field("", cells_of(stored))])


def stored_passages(turn: GoldTurn, index: int) -> list[str]:
    return passages_of(turn.responses[index]) if len(turn.responses) == len(turn.calls) else []


@lru_cache(maxsize=512)
def tools_by_name(tools: tuple[Tool, ...]) -> dict[str, Tool]:
    return {tool.name: tool for tool in tools}


def excerpt(text: str, limit: int = _EXCERPT_CHARS) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def _same(live: Sequence[Field], kept: Sequence[Field]) -> bool:
    def table(fields: Sequence[Field], read: Callable[[Cell], Cell] | None) -> Any:
        return table_of_fields([Field("", [*map(read, each.cells)]) for each in fields] if read else fields)

    if len({len(field.cells) for field in live}) > 1:
        return False
    if len(live[0].cells) != len(kept[0].cells):
        return False
    return any(same_result(table(live, read), table(kept, read)) for read in (None, _as_number))


def _as_number(cell: Cell) -> Cell:
    if isinstance(cell, str) and _NUMERAL.fullmatch(cell):
        return float(cell) if "." in cell else int(cell)
    return cell


def _difference(what: str, stored: Any, values: Sequence[Any]) -> str:
    live = [list(field.cells[:20]) for value in values for field in fields_of(value, 20)]
    shown = excerpt(json.dumps(live[0] if len(live) == 1 else live, default=repr))
    return f"The stored {what} is {excerpt(json.dumps(stored))}, but the database gives {shown}."
