"""Opens the tools of a domain or a task. Runs, scoring, the forge, MCP and the explorer all start here."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from vakra_engine._core.scratch import use_scratch_files
from vakra_engine.data.helpers.cache import cache_root
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import StartingTable, Task, check_capabilities
from vakra_engine.data.rules import Rules, RulesName, rules_named
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.faults import FaultSettings, with_faults
from vakra_engine.tool_runtime.protocol import Reply, Tool, ToolSession, ToolSource
from vakra_engine.tool_runtime.threads import in_thread

if TYPE_CHECKING:
    from vakra_engine.data.upstream import Upstream
    from vakra_engine.tool_runtime.endpoints import EndpointTools

# Each source is imported on first use: FAISS is slow to load, and capability 1 never needs it.
_CHAINING = "chaining.ChainingTools"
_ENDPOINTS = "endpoints.EndpointTools"
_RETRIEVERS = "retrievers.RetrieverTools"
_SOURCES = {1: (_CHAINING,), 2: (_ENDPOINTS,), 3: (_ENDPOINTS,), 4: (_ENDPOINTS, _RETRIEVERS)}
_HAND_WRITTEN_DOMAIN = "bpo"


class ToolsUnavailable(VakraError):
    """The domain's tools cannot run here. Its tasks are reported as not run; the others go on."""


class OpenTask(NamedTuple):
    """A task's session, ready for its first call."""

    session: ToolSession
    opening: Reply | None  # in capability 1, the starting table

    @property
    def tools(self) -> dict[str, Tool]:
        return tools_by_name(self.session.tools)


class Toolbox:
    """Opens tool sessions on one suite.

    `attached` maps a domain to tools that replace its own, such as an MCP server's.
    """

    def __init__(
        self,
        suite: Suite,
        rules: Rules,
        upstream: "Upstream | None" = None,
        *,
        attached: Mapping[str, ToolSource] | None = None,
    ) -> None:
        self.suite = suite
        self.rules = rules
        self.upstream = upstream or suite.upstream
        self._attached = dict(attached or {})
        self._sources: dict[str, ToolSource] = {}
        self._lock = threading.Lock()
        use_scratch_files(cache_root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def endpoints(self) -> "EndpointTools":
        return cast("EndpointTools", self._source(_ENDPOINTS))

    def close(self) -> None:
        for source in (*self._sources.values(), *self._attached.values()):
            source.close()
        self._sources.clear()

    def session(self, capability_id: int, domain: str, start: StartingTable | None = None) -> ToolSession:
        if domain in self._attached:
            return self._attached[domain].session(domain, start)
        check_capabilities([capability_id])
        if domain == _HAND_WRITTEN_DOMAIN and capability_id != 1 and not self.suite.catalog_file(domain):
            raise ToolsUnavailable(
                f"The tools of domain {domain!r} are hand-written and run only in upstream's MCP server.",
                f"Attach that server with --attach {domain}=COMMAND (see docs/mcp.md).",
            )
        first, *others = _SOURCES[capability_id]
        session = self._source(first).session(domain, start)
        return _JoinedSession(session, self._source(*others).session(domain, start)) if others else session

    async def asession(
        self, capability_id: int, domain: str, start: StartingTable | None = None
    ) -> ToolSession:
        """As `session`, but anything that has to be loaded first is loaded off the event loop."""
        if self._is_loaded(capability_id, domain, start):
            return self.session(capability_id, domain, start)
        return await in_thread(domain, lambda: self.session(capability_id, domain, start))

    def open_task(self, task: Task) -> OpenTask:
        """A fresh session on which the starting table, if the task has one, has been fetched. This blocks."""
        session = self.session(task.key.capability_id, task.key.domain, task.start)
        return OpenTask(session, session.call("get_data", {}) if task.start else None)

    async def aopen_task(self, task: Task, faults: FaultSettings | None = None, trial: int = 0) -> OpenTask:
        """As `open_task`, without holding up the event loop. Later calls meet the `faults` of that trial."""
        key = task.key
        session = await self.asession(key.capability_id, key.domain, task.start)
        opening = await session.acall("get_data", {}) if task.start else None
        return OpenTask(with_faults(session, faults, key, trial) if faults else session, opening)

    def _is_loaded(self, capability_id: int, domain: str, start: StartingTable | None) -> bool:
        if domain in self._attached:
            return self._attached[domain].is_loaded(domain, start)
        sources = (self._sources.get(name) for name in _SOURCES.get(capability_id, ()))
        return all(source is not None and source.is_loaded(domain, start) for source in sources)

    def _source(self, name: str) -> ToolSource:
        if name not in self._sources:
            with self._lock:
                if name not in self._sources:
                    module, factory = name.split(".")
                    build = getattr(import_module(f"{__package__}.{module}"), factory)
                    self._sources[name] = build(self.suite, self.rules, self.upstream)
        return self._sources[name]


class _JoinedSession:
    """The tools of two sessions as one list. The second answers for names that neither has."""

    def __init__(self, first: ToolSession, second: ToolSession) -> None:
        self._first = first
        self._second = second
        self.tools, self._first_names = _joined(first.tools, second.tools)

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        return self._owner(name).call(name, arguments)

    async def acall(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        return await self._owner(name).acall(name, arguments)

    def _owner(self, name: str) -> ToolSession:
        return self._first if name in self._first_names else self._second


@lru_cache(maxsize=512)
def tools_by_name(tools: tuple[Tool, ...]) -> dict[str, Tool]:
    return {tool.name: tool for tool in tools}


@lru_cache(maxsize=256)
def _joined(first: tuple[Tool, ...], second: tuple[Tool, ...]) -> tuple[tuple[Tool, ...], frozenset[str]]:
    return first + second, frozenset(tool.name for tool in first)


@contextmanager
def open_tools(
    capability_id: int,
    domain: str,
    *,
    suite: Path | str | None = None,
    upstream: Path | str | None = None,
    split: str = "train",
    rules: RulesName = "corrected",
) -> Iterator[ToolSession]:
    """A fresh session of a domain's tools, as `vakra tools` lists them and `vakra replay` calls them."""
    with Toolbox(Suite(suite, split, upstream), rules_named(rules)) as toolbox:
        yield toolbox.session(capability_id, domain)
