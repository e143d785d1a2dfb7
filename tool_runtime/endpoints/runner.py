"""Runs one endpoint call."""

import asyncio
import os
import sqlite3
from collections.abc import Hashable, Mapping
from functools import cached_property, partial
from typing import Any

from msgspec import Struct, structs

from vakra_engine.data.catalog.records import Endpoint, Parameter, Scalar
from vakra_engine.data.catalog.shapes import reads_all_rows
from vakra_engine.tool_runtime.endpoints.arguments import Unparsable, bind, parse_arguments, schema_violation
from vakra_engine.tool_runtime.endpoints.connections import (
    Connections,
    Database,
    FileState,
    ReplyTooLarge,
    Rows,
    TimedOut,
)
from vakra_engine.tool_runtime.endpoints.memo import Memo, is_volatile, names_the_clock
from vakra_engine.tool_runtime.endpoints.replies import (
    constants_of,
    failure,
    refusal,
    reply_to,
    route_failure,
)
from vakra_engine.tool_runtime.endpoints.workers import Workers
from vakra_engine.tool_runtime.protocol import Reply

# What a statement, its values or its rows can do wrong. Upstream answers each with a 500.
_QUERY_FAULTS = (sqlite3.Error, ValueError, TypeError, IndexError, OverflowError)


class Route:
    """An endpoint with its database, or with None if the suite lacks it."""

    def __init__(self, endpoint: Endpoint, database: Database | None) -> None:
        self.endpoint = endpoint
        self.database = database
        self.checked_against: tuple[Parameter, ...] = endpoint.parameters

    @cached_property
    def volatile(self) -> bool:
        return is_volatile(self.endpoint)

    @cached_property
    def all_rows(self) -> bool:
        return reads_all_rows(self.endpoint.reply)

    @cached_property
    def constants(self) -> tuple[float, ...]:
        return constants_of(self.endpoint)


class _Query(Struct):
    route: Route
    arguments: Mapping[str, Any]
    file: FileState
    sql: str
    values: tuple[Scalar, ...]
    memo_key: Hashable | None


class Runner:
    def __init__(self, deadline_s: float, max_reply_characters: int) -> None:
        self._deadline_s = deadline_s
        self._max_reply_characters = max_reply_characters
        self._connections = Connections(deadline_s, max_reply_characters)
        self._memo = Memo()
        self._workers = Workers(limit=min((os.cpu_count() or 1) + 4, 16))
        self._under_way: dict[Hashable, tuple[_Query, asyncio.Future[Reply]]] = {}

    def call(self, route: Route, arguments: Mapping[str, Any]) -> Reply:
        query = self._prepare(route, arguments)
        return query if isinstance(query, Reply) else self._answer(query)

    async def acall(self, route: Route, arguments: Mapping[str, Any]) -> Reply:
        query = self._prepare(route, arguments)
        if isinstance(query, Reply):
            return query
        if query.memo_key is None:
            return await self._workers.run(partial(self._answer, query))
        # Trials of a task run side by side and make the same call before any reply is memoised.
        key = (asyncio.get_running_loop(), query.memo_key)
        first, reply = self._under_way.get(key, (None, None))
        if first and reply and first.arguments == arguments:
            await asyncio.wait([reply])  # which, unlike awaiting it, leaves it alone if this is cancelled
            if not reply.cancelled():
                return reply.result()
        reply = self._workers.run(partial(self._answer, query))
        self._under_way[key] = (query, reply)
        try:
            return await reply
        finally:
            self._under_way.pop(key, None)

    def rows(self, route: Route, arguments: Mapping[str, Any], other_sql: str | None) -> Rows | None:
        if route.database is None:
            return None
        endpoint = route.endpoint if other_sql is None else structs.replace(route.endpoint, sql=other_sql)
        try:
            sql, values = bind(endpoint, parse_arguments(endpoint.parameters, arguments))
            return self._connections.query(route.database.state(), sql, values, all_rows=True)
        except (Unparsable, TimedOut, ReplyTooLarge, MemoryError, *_QUERY_FAULTS):
            return None

    def close(self) -> None:
        self._connections.close()
        self._workers.close()

    def _prepare(self, route: Route, arguments: Mapping[str, Any]) -> _Query | Reply:
        """A reply, when it can be had without SQLite."""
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
        file = route.database.state()
        if route.volatile or names_the_clock(values):
            return _Query(route, arguments, file, sql, values, None)
        key = (route, file, values)
        return self._memo.get(key) or _Query(route, arguments, file, sql, values, key)

    def _answer(self, query: _Query) -> Reply:
        endpoint = query.route.endpoint
        try:
            rows = self._connections.query(query.file, query.sql, query.values, all_rows=query.route.all_rows)
            reply = reply_to(endpoint, rows, query.route.constants)
            if len(reply.text) > self._max_reply_characters:
                raise ReplyTooLarge
        except TimedOut:
            return failure("" if endpoint.path else f"the query ran for more than {self._deadline_s:g} s")
        except (ReplyTooLarge, MemoryError):
            return failure(f"the result is over the limit of {self._max_reply_characters:,} characters")
        except _QUERY_FAULTS as fault:
            return route_failure(endpoint, query.arguments, 500, str(fault))
        if query.memo_key is not None:
            self._memo.put(query.memo_key, reply, query.values)
        return reply
