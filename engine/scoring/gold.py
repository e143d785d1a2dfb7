"""Replays gold, and says whether what it returns is what the suite has stored."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from vakra_engine._core.replay import Replay
from vakra_engine.data.records import OPENING_CALL, Call, Gold, GoldTurn, LargeValue, Task
from vakra_engine.scoring.policy import policy_of
from vakra_engine.scoring.results import bounded, fields_of, passages_of
from vakra_engine.scoring.stored_results import agrees
from vakra_engine.store.records import Traits
from vakra_engine.tool_runtime.protocol import Reply, Tool
from vakra_engine.tool_runtime.toolbox import OpenTask, Toolbox

_RETRIEVER = re.compile(r"retriever_(?:clapnq_)?|query_")
_REFUSAL = re.compile(r"\W*i (?:can ?not|can['’]t) answer", re.IGNORECASE)
_LONG_NAME_MARK = "_v1_"
_EXCERPT_CHARS = 120
_MIXES: dict[frozenset[bool], Literal["api", "documents", "both", "none"]] = {
    frozenset(): "none",
    frozenset([False]): "api",
    frozenset([True]): "documents",
    frozenset([False, True]): "both",
}


class GoldReplay(Struct, frozen=True):
    """A turn's gold calls, with what the live tools returned."""

    calls: tuple[Call, ...]  # as they were sent, without the opening call
    replies: tuple[Reply, ...]
    needed: tuple[int, ...]  # the calls whose results a prediction must have
    tools: dict[str, Tool]
    opening: Reply | None = None  # capability 1: the starting table
    from_cache: bool = False  # then a table that is not needed has no rows

    @classmethod
    def of(cls, replay: "Replay[Call, Reply]", opened: OpenTask) -> "GoldReplay":
        """Keep a replay that has run. This may block."""
        replies = tuple(map(bounded, replay.replies))
        return cls(tuple(replay.calls), replies, replay.needed, opened.tools, opened.opening)

    @property
    def problem(self) -> str | None:
        """Why the gold cannot be played, if it cannot."""
        for call, reply in zip(self.calls, self.replies, strict=True):
            if call.name not in self.tools:
                return f"Gold calls {call.name}, which does not exist."
            if reply.failed:
                return f"Gold's call to {call.name} fails: {excerpt(reply.text)}"
        return None

    @property
    def is_over_budget(self) -> bool:
        return any(reply.over_budget for reply in self.replies)

    @property
    def is_chain(self) -> bool:
        return self.opening is not None

    @property
    def final(self) -> tuple[int, ...]:
        """The calls whose results the answer is read from."""
        return self.needed if self.is_chain else self.needed[-1:]

    def is_retrieval(self, index: int) -> bool:
        return is_retriever(self.calls[index].name, self.tools)


def prepare_gold(
    toolbox: Toolbox, task: Task, turn: GoldTurn, opened: OpenTask, known: dict[int, Reply] | None = None
) -> "Replay[Call, Reply]":
    """The replay of a turn's calls, under their tools' present names, ready to run."""
    tools = opened.tools
    calls = [_renamed(call, tools, toolbox, task.key.domain) for call in own_calls(turn)]
    if opened.opening is None:
        return Replay(calls, tools, known=known)
    labelled = {call.label: opened.opening for call in turn.calls if call.name == OPENING_CALL and call.label}
    return Replay(calls, tools, labelled, known)


def replay_gold(toolbox: Toolbox, task: Task, turn: GoldTurn) -> GoldReplay:
    """Play a turn of gold on a fresh session. This blocks."""
    opened = toolbox.open_task(task)
    return GoldReplay.of(prepare_gold(toolbox, task, turn, opened).run(opened.session.call), opened)


def traits_of(task: Task, gold: Gold) -> Traits:
    """The kind of a task, read from its gold."""
    calls = own_calls(gold.last)
    is_chain = task.key.capability_id == 1
    policy = policy_of(task, gold)
    return Traits(
        hops=None if is_chain else len(calls),
        chain_length=len(calls) if is_chain else None,
        family=task.start.family if task.start else None,
        source_mix=_MIXES[frozenset(is_retriever(call.name, {}) for call in calls)],
        policy_form=policy.form if policy else None,
        should_refuse=refuses(gold.last),
        turns=len(gold.turns),
    )


def own_calls(turn: GoldTurn) -> list[Call]:
    """A turn's calls, without the one that opens its starting table."""
    return [call for call in turn.calls if call.name != OPENING_CALL]


def refuses(turn: GoldTurn) -> bool:
    answer = turn.answer
    while isinstance(answer, list) and len(answer) == 1:
        answer = answer[0]
    return isinstance(answer, str) and _REFUSAL.match(answer) is not None


def is_retriever(name: str, tools: Mapping[str, Tool]) -> bool:
    """Whether the tool searches documents. One that does not exist is judged by its name."""
    return tools[name].kind == "retriever" if name in tools else _RETRIEVER.match(name) is not None


def _renamed(call: Call, tools: Mapping[str, Tool], toolbox: Toolbox, domain: str) -> Call:
    """The call under the present names of its tool and arguments."""
    name, arguments = call.name, call.arguments
    if name not in tools and (old := _RETRIEVER.match(name)):
        name = f"query_{name[old.end() :]}"
    elif name not in tools and _LONG_NAME_MARK in name:
        short = name.partition(_LONG_NAME_MARK)[0]
        # Some of FastAPI's long names do not start with the tool's.
        if any(tool.kind == "endpoint" for tool in tools.values()):
            name = toolbox.endpoints.current_name(domain, name)
        name = short if name not in tools and short in tools else name
    if is_retriever(name, tools) and "question" not in arguments:
        arguments = {"question" if key == "query" else key: value for key, value in arguments.items()}
    return Call(name, arguments, call.label)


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
    return [replay.replies[index].value for index in replay.final]


def is_prose(replay: GoldReplay, turn: GoldTurn) -> bool:
    """Whether the stored answer may be someone's wording, and not just the last result."""
    is_text = isinstance(turn.answer, str) or (
        isinstance(turn.answer, LargeValue) and turn.answer.kind == "scalar"
    )
    return not replay.is_chain and (is_text or not final_values(replay))


def stored_passages(turn: GoldTurn, index: int) -> list[str]:
    return passages_of(turn.responses[index]) if len(turn.responses) == len(turn.calls) else []


def excerpt(text: str, limit: int = _EXCERPT_CHARS) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def _difference(what: str, stored: Any, values: Sequence[Any]) -> str:
    live = [list(field.cells[:20]) for value in values for field in fields_of(value, 20)]
    shown = excerpt(json.dumps(live[0] if len(live) == 1 else live, default=repr))
    kept = " ".join(stored.head(10_000).split()) if isinstance(stored, LargeValue) else json.dumps(stored)
    return f"The stored {what} is {excerpt(kept)}, but the database gives {shown}."
