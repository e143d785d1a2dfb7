"""Answers one endpoint call: from memory, from the cache folder, or by running its query."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from msgspec import field, structs

from vakra_engine.data.catalog.records import Endpoint, Parameter
from vakra_engine.data.catalog.shapes import reads_all_rows
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.tool_runtime.endpoints.arguments import Unparsable, bind, parse_arguments, schema_violation
from vakra_engine.tool_runtime.endpoints.connections import (
    Connections,
    Database,
    OverBudget,
    Statement,
    Stopped,
)
from vakra_engine.tool_runtime.endpoints.disk_cache import (
    QueryResult,
    has_been_slow,
    load_result,
    store_result,
)
from vakra_engine.tool_runtime.endpoints.large_replies import LargeReply, LargeResult, no_room
from vakra_engine.tool_runtime.endpoints.memo import Memo, is_volatile, names_the_clock
from vakra_engine.tool_runtime.endpoints.replies import constants_of, failure, reply_to, route_failure
from vakra_engine.tool_runtime.endpoints.spilled_rows import ReplyTooLarge, Rows, SpilledRows
from vakra_engine.tool_runtime.endpoints.workers import Workers
from vakra_engine.tool_runtime.protocol import Reply, refusal

SLOW_CPU_S = 0.1  # past this a query makes way for quick ones, and its result is kept on disk
# What a statement, its values or its rows can do wrong. Upstream answers each with a 500.
_QUERY_FAULTS = (sqlite3.Error, ValueError, TypeError, IndexError, OverflowError)


class Route:
    """An endpoint with its database, or with None if the suite lacks it."""

    def __init__(self, endpoint: Endpoint, database: Database | None) -> None:
        self.endpoint = endpoint
        self.database = database
        self.checked_against: tuple[Parameter, ...] = endpoint.parameters
        self.was_slow: bool | None = None  # for any arguments, in any process; None until its first query

    @cached_property
    def volatile(self) -> bool:
        return is_volatile(self.endpoint)

    @cached_property
    def all_rows(self) -> bool:
        return reads_all_rows(self.endpoint.reply)

    @cached_property
    def constants(self) -> tuple[float, ...]:
        return constants_of(self.endpoint)


class _Query(Statement, eq=False, kw_only=True):
    """The statement of a call, with the callers that await it. `memo_key` is None if its result can vary."""

    route: Route
    arguments: Mapping[str, Any]
    memo_key: Hashable | None
    waiters: "list[asyncio.Future[Reply]]" = field(default_factory=list)
    started_cpu_s: float = 0.0
    slow_slots: threading.Semaphore | None = None  # set while it runs among quick queries
    holds_slot: bool = False

    def may_go_on(self) -> bool:
        if self.slow_slots is not None and not self.holds_slot:
            # Many calls of a route known to be slow must not each spend the whole allowance.
            allowance_s = SLOW_CPU_S / 10 if self.route.was_slow else SLOW_CPU_S
            if time.thread_time() - self.started_cpu_s > allowance_s:
                self.holds_slot = self.slow_slots.acquire(blocking=False)
                return self.holds_slot and not self.cancelled
        return not self.cancelled


class Runner:
    """Runs the calls of every domain. Each database has threads of its own."""

    def __init__(self, max_steps: int, max_reply_characters: int) -> None:
        self._max_steps = max_steps
        self._max_reply_characters = max_reply_characters
        self._connections = Connections(max_steps, max_reply_characters)
        self._memo = Memo()
        self._workers: dict[Path, Workers] = {}
        self._under_way: dict[Hashable, _Query] = {}

    def call(self, route: Route, arguments: Mapping[str, Any]) -> Reply:
        query = self._prepare(route, arguments)
        try:
            return query if isinstance(query, Reply) else self._answer(query)
        except Stopped:
            raise _closed() from None

    async def acall(self, route: Route, arguments: Mapping[str, Any]) -> Reply:
        query = self._prepare(route, arguments)
        if isinstance(query, Reply):
            return query
        loop = asyncio.get_running_loop()
        # Trials of a task run side by side, and make the same call before any reply is memoised.
        key = (loop, query.memo_key or query)
        first = self._under_way.get(key)
        if first is not None and first.arguments == arguments:
            query = first
        else:
            path = query.version.path
            workers = self._workers.get(path) or self._workers.setdefault(path, Workers())
            workers.submit_quick(partial(self._run_among_quick, query, workers, loop), loop)
            self._under_way[key] = query
        reply: asyncio.Future[Reply] = loop.create_future()
        query.waiters.append(reply)
        try:
            return await reply
        finally:
            query.waiters.remove(reply)
            if not query.waiters and reply.cancelled():
                self._connections.cancel(query)
                self._forget(key, query)

    def close(self) -> None:
        self._connections.close()
        for workers in list(self._workers.values()):
            workers.close()

    def _forget(self, key: Hashable, query: _Query) -> None:
        if self._under_way.get(key) is query:
            del self._under_way[key]

    def _run_among_quick(
        self, query: _Query, workers: Workers, loop: asyncio.AbstractEventLoop
    ) -> Callable[[], object]:
        query.slow_slots = workers.slow_slots
        outcome = self._outcome(query)
        query.slow_slots = None
        if query.holds_slot:
            workers.slow_slots.release()
        if isinstance(outcome, Stopped) and not (query.cancelled or self._connections.closed):
            query.route.was_slow = True
            try:
                workers.slow.submit(partial(self._run_among_slow, query, workers, loop))
                return lambda: None
            except RuntimeError as error:  # no thread could be started
                outcome = error
        return partial(loop.call_soon_threadsafe, self._deliver, query, outcome)

    def _run_among_slow(
        self, query: _Query, workers: Workers, loop: asyncio.AbstractEventLoop
    ) -> Callable[[], object]:
        with workers.slow_slots:
            return partial(loop.call_soon_threadsafe, self._deliver, query, self._outcome(query))

    def _outcome(self, query: _Query) -> Reply | Exception:
        try:
            return Stopped() if query.cancelled else self._answer(query)
        except Exception as error:
            return error

    def _deliver(self, query: _Query, outcome: Reply | Exception) -> None:
        self._forget((asyncio.get_running_loop(), query.memo_key or query), query)
        for waiter in query.waiters:
            if waiter.done():
                continue
            if isinstance(outcome, Reply):
                waiter.set_result(outcome)
            else:
                waiter.set_exception(_closed() if isinstance(outcome, Stopped) else outcome)

    def _prepare(self, route: Route, arguments: Mapping[str, Any]) -> _Query | Reply:
        """The query to run, or the reply if it can be had without SQLite."""
        endpoint = route.endpoint
        if violation := schema_violation(route.checked_against, arguments):
            return refusal(f"Input validation error: {violation}")
        try:
            sql, values = bind(endpoint, parse_arguments(endpoint.parameters, arguments))
        except Unparsable as fault:
            return route_failure(endpoint, arguments, 422, str(fault))
        except ValueError as fault:
            return route_failure(endpoint, arguments, 500, str(fault))
        if route.database is None:
            return route_failure(endpoint, arguments, 500, "its database is missing")
        version = route.database.version()
        key = None if route.volatile or names_the_clock(values) else (route, version, values)
        if key and (reply := self._memo.get(key)):
            return reply
        return _Query(version, sql, values, route.all_rows, route=route, arguments=arguments, memo_key=key)

    def _answer(self, query: _Query) -> Reply:
        endpoint = query.route.endpoint
        try:
            may_be_stored = query.route.was_slow is not False and query.memo_key is not None
            reply = (may_be_stored and self._stored_reply(query)) or self._computed_reply(query)
            if reply.length() > self._max_reply_characters:
                raise ReplyTooLarge
        except _QUERY_FAULTS as fault:
            return route_failure(endpoint, query.arguments, 500, str(fault))
        except ReplyTooLarge:
            problem = f"is over the limit of {self._max_reply_characters:,} characters"
            raise TaskTooLarge(f"The result of {endpoint.name} {problem}.") from None
        except MemoryError:
            raise TaskTooLarge(f"The result of {endpoint.name} does not fit in memory.") from None
        except OSError as error:
            raise no_room(error) from error
        if query.memo_key is not None:
            self._memo.put(query.memo_key, reply, query.values)
        return reply

    def _stored_reply(self, query: _Query) -> Reply | None:
        route = query.route
        if route.was_slow is None:
            route.was_slow = has_been_slow(route.endpoint)
        result = load_result(route.endpoint, query, self._max_steps) if route.was_slow else None
        return None if result is None else self._reply(query, result.rows, result.characters or 0)

    def _computed_reply(self, query: _Query) -> Reply:
        query.started_cpu_s, started_s = time.thread_time(), time.monotonic()
        try:
            rows = self._connections.query(query)
        except OverBudget:
            rows = None
        reply = self._reply(query, rows)
        # Reading CPU time is a system call, which the wall clock mostly spares.
        is_slow = (
            time.monotonic() - started_s > SLOW_CPU_S
            and time.thread_time() - query.started_cpu_s > SLOW_CPU_S
        )
        if is_slow and query.memo_key is not None:
            query.route.was_slow = True
            characters = reply.length() if isinstance(reply, LargeReply) else None
            store_result(query.route.endpoint, query, self._max_steps, QueryResult(rows, characters))
        return reply

    def _reply(self, query: _Query, rows: Rows | None, characters: int = 0) -> Reply:
        """The reply to rows, or to a query past its budget. `characters` is its length, if that is known."""
        endpoint, constants = query.route.endpoint, query.route.constants
        if rows is None:
            reason = "" if endpoint.path else f"the query took more than {self._max_steps:,} steps"
            return structs.replace(failure(reason), over_budget=True)
        if type(rows) is not SpilledRows:
            return reply_to(endpoint, rows, constants)
        large = LargeResult(endpoint.reply, rows, constants)
        # The text is gone through once without being kept, which also finds any cell that JSON cannot hold.
        for piece in () if characters else large.text_pieces():
            characters += len(piece)
            if self._connections.closed or not query.may_go_on():
                raise Stopped
        return LargeReply(result=large, characters=characters)


def _closed() -> VakraError:
    return VakraError("The endpoints were closed during a call.", "Open a new session.")
