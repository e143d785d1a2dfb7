"""Keeps the results of gold chains over large tables on disk, for other trials, runs and rescoring."""

import sqlite3
from typing import Any

from msgspec import Struct

from vakra_engine._core.builder import column_from_values
from vakra_engine._core.table import Table
from vakra_engine.data.database import database_digest
from vakra_engine.data.helpers.cache import content_key, load_value, store_value
from vakra_engine.data.records import Call, GoldTurn, Task
from vakra_engine.scoring.gold import GoldReplay
from vakra_engine.scoring.results import MAX_ROWS_READ, BoundedReply, LongList, count_rows, fields_of, is_long
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.toolbox import OpenTask, Toolbox

MIN_CACHED_ROWS = 500_000  # of the starting table; a chain over fewer takes milliseconds
_LAYOUT = 1  # raise it when these records, or what a chaining tool returns, change


class _Result(Struct):
    text: str
    handle: str | None
    rows: int
    value: Any  # of a table, its columns
    names: tuple[str, ...] | None = None  # of a table's columns
    is_sorted: bool = False
    is_long_list: bool = False


class _Chain(Struct):
    calls: tuple[Call, ...]
    needed: tuple[int, ...]
    results: list[_Result]


def is_worth_caching(opened: OpenTask) -> bool:
    opening = opened.opening
    return opening is not None and not opening.failed and len(opening.value) >= MIN_CACHED_ROWS


def cached_chain(toolbox: Toolbox, task: Task, turn: GoldTurn, opened: OpenTask) -> GoldReplay | None:
    """The chain's replay, if it is stored. Tables that it only passes on come without their rows."""
    chain = load_value("gold", _key(toolbox, task, turn), _Chain)
    if chain is None:
        return None
    replies = tuple(map(_reply, chain.results))
    return GoldReplay(chain.calls, replies, chain.needed, opened.tools, opened.opening, from_cache=True)


def cache_chain(toolbox: Toolbox, task: Task, turn: GoldTurn, replay: GoldReplay) -> None:
    """Store a chain's replay, unless it failed or a needed result is as dear to store as to compute."""
    if replay.problem or any(is_long(replay.replies[at].value) for at in replay.needed):
        return
    results = [_result(reply, at in replay.needed) for at, reply in enumerate(replay.replies)]
    key = _key(toolbox, task, turn)
    toolbox.suite.check_unchanged(task.key)
    store_value("gold", key, _Chain(replay.calls, replay.needed, results))


def _key(toolbox: Toolbox, task: Task, turn: GoldTurn) -> str:
    digest = database_digest(toolbox.suite.database(task.key.domain))
    # Row order is the planner's choice, so it may change with SQLite's version.
    chain = repr((task.start, turn.calls, toolbox.rules.blob_placeholder))
    return content_key("chain", _LAYOUT, digest, sqlite3.sqlite_version, chain)


def _result(reply: Reply, is_needed: bool) -> _Result:
    value, rows = reply.value, count_rows(reply)
    if isinstance(value, Table):
        columns = [column.to_list() if is_needed else [] for column in value.columns]
        return _Result(reply.text, reply.handle, rows, columns, value.names, value.is_sorted)
    if isinstance(value, LongList):
        return _Result(reply.text, None, rows, fields_of(value, MAX_ROWS_READ)[0].cells, is_long_list=True)
    return _Result(reply.text, None, rows, value)


def _reply(result: _Result) -> Reply:
    value = result.value
    if result.names is not None:
        value = Table(result.names, tuple(map(column_from_values, value)), result.is_sorted)
    elif result.is_long_list:
        value = LongList(Table(("",), (column_from_values(value),)))
    return BoundedReply(
        result.text, value=value, handle=result.handle, rows=result.rows, size=len(result.text)
    )
