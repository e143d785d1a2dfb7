"""What every chaining session on a suite shares."""

from typing import TYPE_CHECKING

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import StartingTable
from vakra_engine.data.rules import Rules
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining.listing import ToolLists
from vakra_engine.tool_runtime.chaining.loaded_tables import LoadedTables
from vakra_engine.tool_runtime.chaining.session import ChainingSession, Shared

if TYPE_CHECKING:
    from vakra_engine.data.upstream import Upstream


class ChainingTools:
    def __init__(self, suite: Suite, rules: Rules, upstream: "Upstream | None" = None) -> None:
        self._shared = Shared(suite, rules, LoadedTables(suite), ToolLists(upstream))
        self._first_universes: dict[str, StartingTable] = {}

    def session(self, domain: str, start: StartingTable | None = None) -> ChainingSession:
        """Without `start`, it is on the domain's first universe, as upstream's server is at start-up."""
        if start is None:
            return ChainingSession(self._shared, domain, self._first_universe(domain))
        return ChainingSession(self._shared, domain, start, self._shared.tables.table(domain, start))

    def is_loaded(self, domain: str, start: StartingTable | None = None) -> bool:
        return self._shared.tables.is_loaded(domain, start) if start else domain in self._first_universes

    def close(self) -> None:
        self._shared.tables.close()

    def _first_universe(self, domain: str) -> StartingTable:
        if domain not in self._first_universes:
            database = self._shared.suite.database(domain)
            first = self._shared.suite.first_universe(domain)
            if first is None:
                raise VakraError(
                    f"Domain {domain!r} ({database}) has no capability 1 task, and so no starting table.",
                    "Choose another domain or capability.",
                )
            self._first_universes[domain] = first
        return self._first_universes[domain]
