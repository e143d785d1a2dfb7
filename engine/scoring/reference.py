"""All that a task's trajectories are scored against, worked out once."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import structs

from vakra_engine._core.replay import MAX_LIST_PASSED, labels_in
from vakra_engine._core.table import Table
from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.data.records import Gold, LargeValue, Task, TaskKey
from vakra_engine.data.suite import Suite
from vakra_engine.scoring.answers.expected import Expected, value_of
from vakra_engine.scoring.answers.question import Question, read_question
from vakra_engine.scoring.answers.tokens import Key, words_of_names
from vakra_engine.scoring.gold import (
    GoldReplay,
    excerpt,
    final_values,
    is_prose,
    is_retriever,
    own_calls,
    prepare_gold,
    stored_passages,
    traits_of,
)
from vakra_engine.scoring.gold_cache import cache_chain, cached_chain, is_worth_caching
from vakra_engine.scoring.policy import policy_of
from vakra_engine.scoring.results import (
    MAX_CHARS_KEPT,
    MAX_ROWS_READ,
    Cell,
    LongList,
    cells_of,
    fields_of,
    is_long,
    table_of,
)
from vakra_engine.scoring.stored_results import agrees, stored_start
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.chaining import handles_used
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.threads import in_thread, in_thread_if_heavy
from vakra_engine.tool_runtime.toolbox import Toolbox

MAX_HISTORY_CHARS = 200_000
_KEPT_CHARS = 2_000  # of a gold response or answer, in a verdict
_BYTES_PER_REFERENCE = 16 * 2**10
_BYTES_PER_CHARACTER = 48
_as_json = json.JSONEncoder(ensure_ascii=False).encode
_TIMES_100 = re.compile(r"\*\s*100(?:\.0*)?\b|\b100(?:\.0*)?\s*\*")
_SQL_PIECE = re.compile(r"""'[^']*+'|"[^"]*+"|`[^`]*+`|[()]|\border\s++by\b""", re.IGNORECASE)


class Reference:
    """A task's gold, replayed and prepared for comparison."""

    def __init__(self, toolbox: Toolbox, task: Task, gold: Gold, replay: GoldReplay) -> None:
        self.task = structs.replace(task, history=())
        self.turn = gold.last
        self.replay = replay
        self.tools = replay.tools
        self.traits = traits_of(task, gold)
        self.policy = policy_of(task, gold)
        self.answer_only = gold.answer_only
        self.history = "\n".join(f"{turn.query}\n{turn.answer}" for turn in task.history)[-MAX_HISTORY_CHARS:]
        self.gold_steps = tuple(
            Step(call.name, call.arguments, excerpt(reply.head(_KEPT_CHARS + 1), _KEPT_CHARS), reply.failed)
            for call, reply in zip(replay.calls, replay.replies, strict=True)
        )
        answer = self.turn.answer
        self.answer_json = answer.head(MAX_CHARS_KEPT) if isinstance(answer, LargeValue) else _as_json(answer)
        self.gold_answer = excerpt(self.answer_json, _KEPT_CHARS)
        self.statements = {  # the SQL of gold's endpoints
            call.name: toolbox.endpoints.statement(task.key.domain, call.name) or ""
            for call in replay.calls
            if call.name in self.tools and self.tools[call.name].kind == "endpoint"
        }

    @property
    def question(self) -> Question:
        return read_question(self.task.query)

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
        """The values of the stored answer, or of its first rows if `is_cut`."""
        return self.expected_rows(MAX_ROWS_READ if self.is_cut else None)

    @lazy
    def is_cut(self) -> bool:
        """Whether the answer is too long to read whole."""
        if self.replay_gives_answer:
            return any(map(is_long, self._final_values))
        return isinstance(self.turn.answer, LargeValue)

    @lazy
    def replay_gives_answer(self) -> bool:
        values = self._final_values
        if not values or self.is_stale:
            return False
        return not is_prose(self.replay, self.turn) or agrees(values, self.turn.answer)

    def expected_rows(self, limit: int | None) -> Expected:
        """The values of the stored answer. If the replay agrees its own are used, as they have columns."""
        values = self._final_values
        if self.replay_gives_answer:
            fields = [field for value in values for field in fields_of(value, limit)]
            if len(fields) == 1 and not self.replay.is_chain and _is_one_row(self.turn.answer):
                fields = fields_of(self.turn.answer)
            aligned = len(values) == 1 or self._columns_share_rows()
            return Expected(fields, aligned=aligned, is_percentage=self._multiplies_by_100())
        answer = stored_start(self.turn.answer)
        return Expected(
            fields_of(answer), aligned=not self.replay.is_chain, is_worded=isinstance(answer, str)
        )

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
        return _BYTES_PER_REFERENCE + _BYTES_PER_CHARACTER * self.work + len(self.history)

    @lazy
    def work(self) -> int:
        """Roughly the work of comparing a trajectory with this, counted in characters."""
        replies = filter(None, (self.replay.opening, *self.replay.replies))
        return len(self.answer_json) + sum(reply.weight() for reply in replies)

    def lineage(self, index: int) -> Iterator[int]:
        """Yield a call of a gold chain, then the one that made its input, and so on."""
        calls, replies = self.replay.calls, self.replay.replies
        yield index
        for earlier in reversed(range(index)):
            arguments = calls[index].arguments
            value = replies[earlier].value
            if isinstance(value, LongList) or (isinstance(value, list) and len(value) > MAX_LIST_PASSED):
                # Only a part of a long list is passed on.
                is_list_input = calls[earlier].label in labels_in(own_calls(self.turn)[index].arguments)
            else:
                is_list_input = value in [each for each in arguments.values() if isinstance(each, list)]
            if replies[earlier].handle in handles_used(arguments) or is_list_input:
                yield (index := earlier)

    def _is_sorted(self, index: int) -> bool:
        if not self.replay.is_chain:
            return _sorts(self.statements.get(self.replay.calls[index].name, ""))
        values = (self.replay.replies[at].value for at in self.lineage(index))
        return any(isinstance(value, Table) and value.is_sorted for value in values)

    def _multiplies_by_100(self) -> bool:
        products = (call for call in self.replay.calls if call.arguments.get("operation") == "multiply")
        is_calculated = any(100 in call.arguments.values() for call in products)
        return is_calculated or any(map(_TIMES_100.search, self.statements.values()))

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


async def load_reference(toolbox: Toolbox, key: TaskKey, given: Task | None) -> Reference:
    """Replay the gold of a task that has some. Stored passages stand in for a search."""
    task, gold = await read_records(toolbox.suite, key, given)
    assert gold is not None
    opened, turn = await toolbox.aopen_task(task), gold.last
    weight = toolbox.suite.record_bytes(key) // 8
    caches = is_worth_caching(opened)
    if caches and (cached := await in_thread(key.domain, lambda: cached_chain(toolbox, task, turn, opened))):
        return await in_thread_if_heavy(key.domain, weight, lambda: Reference(toolbox, task, gold, cached))
    known = {
        index: Reply(_as_json(passages), value=passages)
        for index, call in enumerate(own_calls(turn))
        if is_retriever(call.name, opened.tools) and (passages := stored_passages(turn, index))
    }
    replay = await prepare_gold(toolbox, task, turn, opened, known).arun(opened.session.acall)

    def prepare() -> Reference:
        played = GoldReplay.of(replay, opened)
        if caches:
            cache_chain(toolbox, task, turn, played)
        return Reference(toolbox, task, gold, played)

    weight += sum(reply.weight() for reply in filter(None, (opened.opening, *replay.replies)))
    return await in_thread_if_heavy(key.domain, weight, prepare)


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
