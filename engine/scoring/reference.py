"""All that a task's trajectories are scored against, worked out once."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import structs

from vakra_engine._core.table import Table
from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.data.records import Gold, Task, TaskKey
from vakra_engine.data.suite import Suite
from vakra_engine.scoring.answers.expected import Expected, value_of
from vakra_engine.scoring.answers.tokens import Key, words_of_names
from vakra_engine.scoring.gold import (
    GoldReplay,
    agrees,
    excerpt,
    final_values,
    is_prose,
    is_retriever,
    own_calls,
    prepare_gold,
    stored_passages,
)
from vakra_engine.scoring.policy import read_policy
from vakra_engine.scoring.results import Cell, cells_of, fields_of, table_of
from vakra_engine.scoring.traits import traits_of
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.chaining import handles_used
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.threads import in_thread_if_heavy
from vakra_engine.tool_runtime.toolbox import Toolbox

MAX_HISTORY_CHARS = 200_000
_KEPT_CHARS = 2_000  # of a gold response or answer, in a verdict
_PROSE_WORDS = 4
_BYTES_PER_REFERENCE = 16 * 2**10
_BYTES_PER_CHARACTER = 48
_as_json = json.JSONEncoder(ensure_ascii=False).encode
_SQL_PIECE = re.compile(r"""'[^']*+'|"[^"]*+"|`[^`]*+`|[()]|\border\s++by\b""", re.IGNORECASE)


class Reference:
    """A task's gold, replayed and prepared for comparison."""

    def __init__(self, toolbox: Toolbox, task: Task, gold: Gold, replay: GoldReplay) -> None:
        self.task = structs.replace(task, history=())
        self.turn = gold.last
        self.replay = replay
        self.tools = replay.tools
        self.traits = traits_of(task, gold)
        self.policy = read_policy(task.policy or gold.policy)
        self.history = "\n".join(f"{turn.query}\n{turn.answer}" for turn in task.history)[-MAX_HISTORY_CHARS:]
        self.gold_steps = tuple(
            Step(call.name, call.arguments, excerpt(reply.head(_KEPT_CHARS + 1), _KEPT_CHARS), reply.failed)
            for call, reply in zip(replay.calls, replay.replies, strict=True)
        )
        self.answer_json = _as_json(self.turn.answer)
        self.gold_answer = excerpt(self.answer_json, _KEPT_CHARS)
        self.statements = {  # the SQL of gold's endpoints
            call.name: toolbox.endpoints.statement(task.key.domain, call.name) or ""
            for call in replay.calls
            if call.name in self.tools and self.tools[call.name].kind == "endpoint"
        }

    @lazy
    def needed_tables(self) -> dict[int, Table]:
        replay = self.replay
        usable = (at for at in replay.needed if not replay.replies[at].failed and not replay.is_retrieval(at))
        return {at: table_of(replay.replies[at].value, is_sorted=self._is_sorted(at)) for at in usable}

    @lazy
    def _final_values(self) -> list[Any]:
        return final_values(self.replay)

    @lazy
    def is_stale(self) -> bool:
        """Whether the database contradicts the stored answer."""
        values = self._final_values
        return bool(values) and not is_prose(self.replay, self.turn) and not agrees(values, self.turn.answer)

    @lazy
    def expected(self) -> Expected:
        """The values of the stored answer. If the replay agrees its own are used, as they have columns."""
        values, answer = self._final_values, self.turn.answer
        if values and not self.is_stale and (not is_prose(self.replay, self.turn) or agrees(values, answer)):
            fields = [field for value in values for field in fields_of(value)]
            if len(fields) == 1 and not self.replay.is_chain and _is_one_row(answer):
                fields = fields_of(answer)
            return Expected(fields, aligned=len(values) == 1 or self._columns_share_rows())
        is_wordy = isinstance(answer, str) and len(answer.split()) >= _PROSE_WORDS
        return Expected(fields_of(answer), aligned=not self.replay.is_chain, is_prose=is_wordy)

    @lazy
    def literals(self) -> set[Cell]:
        """The values that gold's calls spell out."""
        calls = own_calls(self.turn)
        return {cell for call in calls for value in call.arguments.values() for cell in cells_of(value)}

    @lazy
    def argument_keys(self) -> set[Key]:
        """The words and numbers of the values that gold looks things up by."""
        calls = self.replay.calls
        if self.replay.is_chain:
            values = [call.arguments.get("value") for call in calls]
        else:
            searches = (call for at, call in enumerate(calls) if not self.replay.is_retrieval(at))
            values = [value for call in searches for name, value in call.arguments.items() if name != "limit"]
        return {key for value in values for cell in cells_of(value) for key in value_of(cell)}

    @lazy
    def terms(self) -> set[Key]:
        """The words of the domain, and of gold's tools, arguments and columns."""
        texts = [self.task.key.domain, *self.statements.values()]
        texts += [field.name for field in self.expected.fields]
        for call in self.replay.calls:
            texts += [call.name, *(each for each in call.arguments.values() if isinstance(each, str))]
        return {*self.argument_keys, *map(str.lower, words_of_names(" ".join(texts)))}

    @property
    def starting_rows(self) -> int | None:
        opening = self.replay.opening
        return None if opening is None or opening.failed else len(opening.value)

    @lazy
    def weight(self) -> int:
        """Roughly the bytes that this keeps alive."""
        text = len(self.answer_json) + sum(reply.weight() for reply in self.replay.replies)
        return _BYTES_PER_REFERENCE + _BYTES_PER_CHARACTER * text + len(self.history)

    def lineage(self, index: int) -> Iterator[int]:
        """Yield a call of a gold chain, then the one that made its input, and so on."""
        calls, replies = self.replay.calls, self.replay.replies
        yield index
        for earlier in reversed(range(index)):
            arguments = calls[index].arguments
            is_list_input = replies[earlier].value in [v for v in arguments.values() if isinstance(v, list)]
            if replies[earlier].handle in handles_used(arguments) or is_list_input:
                yield (index := earlier)

    def _is_sorted(self, index: int) -> bool:
        if not self.replay.is_chain:
            return _sorts(self.statements.get(self.replay.calls[index].name, ""))
        values = (self.replay.replies[at].value for at in self.lineage(index))
        return any(isinstance(value, Table) and value.is_sorted for value in values)

    def _columns_share_rows(self) -> bool:
        calls, sources = self.replay.calls, set()
        for index in self.replay.needed:
            lineage = [calls[at] for at in self.lineage(index)]
            if any(call.arguments.get("distinct") or call.name == "select_unique_values" for call in lineage):
                return False
            sources.add(next(filter(None, (handles_used(call.arguments) for call in lineage)), ()))
        return len(sources) == 1


async def read_records(suite: Suite, key: TaskKey, task: Task | None = None) -> tuple[Task, Gold | None]:
    """Read a task, unless it is given, and its gold, without holding up the event loop."""
    weight = suite.record_bytes(key) // 8
    return await in_thread_if_heavy(key.domain, weight, lambda: (task or suite.task(key), suite.gold(key)))


async def load_reference(toolbox: Toolbox, key: TaskKey, task: Task | None) -> Reference:
    """Replay the gold of a task that has some. Stored passages stand in for a search."""
    task, gold = await read_records(toolbox.suite, key, task)
    assert gold is not None
    opened, turn = await toolbox.aopen_task(task), gold.last
    known = {
        index: Reply(_as_json(passages), value=passages)
        for index, call in enumerate(own_calls(turn))
        if is_retriever(call.name, opened.tools) and (passages := stored_passages(turn, index))
    }
    replay = await prepare_gold(toolbox, task, turn, opened, known).arun(opened.session.acall)
    weight = toolbox.suite.record_bytes(key) // 8 + sum(reply.weight() for reply in replay.replies)
    return await in_thread_if_heavy(
        key.domain, weight, lambda: Reference(toolbox, task, gold, GoldReplay.of(replay, opened))
    )


def _is_one_row(answer: Any) -> bool:
    return (
        isinstance(answer, list) and len(answer) == 1 and isinstance(answer[0], list) and len(answer[0]) > 1
    )


@lru_cache(maxsize=4096)
def _sorts(sql: str) -> bool:
    """Whether the outermost query has an ORDER BY. A full parse would cost more than the whole verdict."""
    depth = 0
    for piece in _SQL_PIECE.findall(sql):
        depth += (piece == "(") - (piece == ")")
        if depth == 0 and piece[0] in "oO":
            return True
    return False
