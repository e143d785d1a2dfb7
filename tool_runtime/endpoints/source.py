"""Finds each domain's endpoints: in the suite's own catalog, or else in upstream's route modules."""

import logging
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import structs

from vakra_engine.data.catalog import read_catalog, row_arrays
from vakra_engine.data.database import connect_read_only
from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.records import StartingTable
from vakra_engine.data.rules import Rules
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.endpoints.connections import Database
from vakra_engine.tool_runtime.endpoints.runner import Route, Runner
from vakra_engine.tool_runtime.protocol import Reply, Tool, refusal

if TYPE_CHECKING:
    from vakra_engine.data.upstream import Upstream

MAX_REPLY_CHARACTERS = 2_000_000_000  # the largest published reply has 898 million
_MAX_CHARACTERS_AS_LISTS = 128_000_000

_log = logging.getLogger(__name__)


class EndpointSession:
    """Calls a domain's endpoints by name. They keep no state, so all its trajectories share one session."""

    def __init__(self, routes: Sequence[Route], runner: Runner) -> None:
        self._runner = runner
        self._listed = routes
        self.tools = tuple(
            Tool(each.name, each.description, each.input_schema, "endpoint")
            for each in (route.endpoint for route in routes)
        )
        # Of two routes with one name, upstream validates against the last and calls the first.
        self.routes: dict[str, Route] = {}
        for route in routes:
            self.routes.setdefault(route.endpoint.name, route).checked_against = route.endpoint.parameters

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        route = self.routes.get(name)
        return self._runner.call(route, arguments) if route else refusal(f"Tool {name} not found")

    async def acall(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        route = self.routes.get(name)
        return await self._runner.acall(route, arguments) if route else refusal(f"Tool {name} not found")

    @cached_property
    def names_by_ending(self) -> dict[str, str]:
        """Tool names by the ending of FastAPI's generated name. Its start is not always the tool's name."""
        endpoints = (route.endpoint for route in self._listed)
        return {re.sub(r"\W", "_", f"{each.path}_get"): each.name for each in endpoints if each.path}


class EndpointTools:
    """The `ToolSource` of SQL endpoints: it loads each domain's once, and runs their calls."""

    def __init__(
        self,
        suite: Suite,
        rules: Rules,
        upstream: "Upstream | None" = None,
        *,
        max_reply_characters: int = MAX_REPLY_CHARACTERS,
    ) -> None:
        self._suite = suite
        self._upstream = upstream
        self._runner = Runner(rules.query_steps, max_reply_characters)
        self._sessions: dict[str, EndpointSession] = {}
        self._loading: dict[str, threading.Lock] = {}

    def session(self, domain: str, start: StartingTable | None = None) -> EndpointSession:
        if domain not in self._sessions:
            with self._loading.setdefault(domain, threading.Lock()):
                if domain not in self._sessions:
                    self._sessions[domain] = EndpointSession(self._routes(domain), self._runner)
        return self._sessions[domain]

    def is_loaded(self, domain: str, start: StartingTable | None = None) -> bool:
        return domain in self._sessions

    def close(self) -> None:
        self._runner.close()

    def has(self, domain: str) -> bool:
        """Whether any endpoints are defined for the domain."""
        if domain in self._sessions or self._suite.catalog_file(domain):
            return True
        return self._upstream is not None and bool(self._upstream.modules_seen_by(domain))

    def current_name(self, domain: str, name: str) -> str:
        """The tool that one of FastAPI's long names stands for. Any other name comes back unchanged."""
        session = self.session(domain)
        if name in session.routes or (start := name.find("_v1_")) < 0:
            return name
        return session.names_by_ending.get(name[start:], name)

    def is_volatile(self, domain: str, name: str) -> bool:
        """Whether the endpoint reads the clock or draws random numbers."""
        route = self.session(domain).routes.get(name)
        return route is not None and route.volatile

    def statement(self, domain: str, name: str) -> str | None:
        route = self.session(domain).routes.get(name)
        return route.endpoint.sql if route else None

    def rows(
        self, domain: str, name: str, arguments: Mapping[str, Any], sql: str | None = None
    ) -> list[list[Any]] | None:
        """All the rows behind a reply, as gold stores them, or None if the call fails. It blocks.

        `sql` replaces the endpoint's statement, and is given the same values.
        """
        route = self.session(domain).routes.get(name)
        if route is None:
            return None
        endpoint = structs.replace(
            route.endpoint, sql=sql or route.endpoint.sql, reply=row_arrays("rows"), empty=None
        )
        as_rows = Route(endpoint, route.database)
        as_rows.checked_against = ()  # gold's arguments may be numbers written as text
        reply = self._runner.call(as_rows, arguments)
        return None if reply.failed or reply.length() > _MAX_CHARACTERS_AS_LISTS else reply.value["rows"]

    def _routes(self, domain: str) -> list[Route]:
        if catalog_file := self._suite.catalog_file(domain):
            database = self._own_database(domain)
            return [Route(endpoint, database) for endpoint in read_catalog(catalog_file).endpoints]
        own_file = self._suite.root / "catalog" / f"{domain}.json"
        if self._upstream is None:
            self._suite.database(domain)  # a misspelt domain is the likelier fault
            raise VakraError(
                f"Domain {domain!r} has no endpoints: there is no {own_file}, and no copy of upstream.",
                "For the published benchmark run `vakra pull`, or name a copy with --upstream.",
            )
        if not self._upstream.modules_seen_by(domain):
            raise VakraError(
                f"Domain {domain!r} has no endpoints: there is no {own_file}, "
                f"and {self._upstream.root} mounts no routes for it.",
                suggest(domain, self._upstream.mounted),
            )
        return list(self._translated_routes(self._upstream, domain))

    def _translated_routes(self, upstream: "Upstream", domain: str) -> Iterator[Route]:
        own = self._own_database(domain)
        for module in upstream.modules_seen_by(domain):
            database = own if module == domain else self._neighbours_database(domain, module)
            translation = upstream.translation(module)
            for skipped in translation.skipped:
                _log.warning(
                    "%s is not offered: %s.py, line %d: %s.",
                    skipped.route,
                    module,
                    skipped.line,
                    skipped.reason,
                )
            yield from (Route(endpoint, database) for endpoint in translation.endpoints)

    def _own_database(self, domain: str) -> Database:
        """Finds and checks the database, so that a bad file stops the run instead of failing each call."""
        path = self._suite.database(domain)
        connect_read_only(path).close()
        return Database(path)

    def _neighbours_database(self, domain: str, module: str) -> Database | None:
        try:
            self._suite.database(module)
        except VakraError:
            _log.warning(
                "Domain %r also sees the tools of %r, whose calls will fail. The suite lacks that database.",
                domain,
                module,
            )
            return None
        return self._own_database(module)
