"""The suites whose tools the explorer may call: the one given, and those that the runs were made on."""

import threading
from pathlib import Path
from typing import NamedTuple

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite, default_suite_root
from vakra_engine.data.upstream import Upstream, find_upstream
from vakra_engine.reports.identity import suite_name
from vakra_engine.store.info import RunInfo
from vakra_engine.tool_runtime.toolbox import Toolbox
from vakra_engine.viewer.query import NotFound
from vakra_engine.viewer.run_index import RunIndex


class SuiteLocation(NamedTuple):
    root: Path
    split: str
    upstream: Path | None


class Suites:
    def __init__(self, library: RunIndex, suite: Path | None, split: str, upstream: Path | None) -> None:
        self._library = library
        self._upstream = upstream
        self._given = SuiteLocation((suite or default_suite_root()).resolve(), split, upstream)
        self._toolboxes: dict[SuiteLocation, Toolbox] = {}
        self._lock = threading.Lock()

    def sources(self) -> dict[str, SuiteLocation]:
        """By a name that can stand in an address."""
        of_runs, _ = self._library.each(lambda run: self._likeliest_source(run.info))
        named: dict[str, SuiteLocation] = {}
        for source in dict.fromkeys([self._given, *of_runs]):
            if source.root.is_dir():
                name = suite_name(str(source.root)) + (
                    "" if source.split == "train" else f" ({source.split})"
                )
                named[f"{name} #{len(named) + 1}" if name in named else name] = source
        return named

    def source_of(self, info: RunInfo) -> SuiteLocation:
        source = self._likeliest_source(info)
        if not source.root.is_dir():
            raise NotFound(
                f"This run's suite is no longer at {info.suite}.",
                "Start the viewer with --suite and its new place.",
            )
        return source

    def name_of(self, info: RunInfo) -> str:
        return {source: name for name, source in self.sources().items()}[self.source_of(info)]

    def toolbox(self, source: SuiteLocation) -> Toolbox:
        with self._lock:
            if source not in self._toolboxes:
                self._toolboxes[source] = Toolbox(Suite(*source), CORRECTED)
            return self._toolboxes[source]

    def upstream(self) -> Upstream:
        for source in (self._given, *self.sources().values()):
            if found := find_upstream(source.upstream, source.root):
                return found
        raise VakraError(
            "The published scores are read from a copy of upstream's repository, and none was found.",
            "Run `vakra pull`, or start the viewer with --upstream DIR.",
        )

    def close(self) -> None:
        for toolbox in self._toolboxes.values():
            toolbox.close()

    def _likeliest_source(self, info: RunInfo) -> SuiteLocation:
        """A run made on another machine, or on a suite since moved, opens on the suite given."""
        root = Path(info.suite) if Path(info.suite).is_dir() else self._given.root
        stored = Path(info.upstream) if info.upstream and Path(info.upstream).is_dir() else None
        return SuiteLocation(root, info.split, self._upstream or stored)
