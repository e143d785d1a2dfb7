"""Gives the viewer's pages their data: the runs, the suite given, and the suites of those runs."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite, default_suite_root
from vakra_engine.data.upstream import Upstream, find_upstream
from vakra_engine.reports.wording import suite_name
from vakra_engine.store.info import RunInfo
from vakra_engine.tool_runtime.toolbox import Toolbox
from vakra_engine.viewer.query import NotFound
from vakra_engine.viewer.run_index import RunIndex


class SuiteLocation(NamedTuple):
    root: Path
    split: str
    upstream: Path | None


class Site:
    def __init__(self, runs: Sequence[Path], suite: Path | None, split: str, upstream: Path | None) -> None:
        # A mistyped suite or copy of upstream is refused here, before the browser opens.
        if suite:
            Suite(suite, split).keys(max_per_domain=1)
        find_upstream(upstream)
        self.runs = RunIndex(runs)
        self._upstream = upstream
        self._given = SuiteLocation((suite or default_suite_root()).resolve(), split, upstream)
        self._toolboxes: dict[SuiteLocation, Toolbox] = {}
        self._lock = threading.Lock()

    def locations(self) -> dict[str, SuiteLocation]:
        """The suites that exist on this machine, each under a name that can stand in an address."""
        of_runs, _ = self.runs.each(lambda run: self._likeliest_location(run.info))
        named: dict[str, SuiteLocation] = {}
        for location in dict.fromkeys([self._given, *of_runs]):
            if location.root.is_dir():
                split = "" if location.split == "train" else f" ({location.split})"
                name = suite_name(str(location.root)) + split
                named[f"{name} #{len(named) + 1}" if name in named else name] = location
        return named

    def location_of(self, info: RunInfo) -> SuiteLocation:
        location = self._likeliest_location(info)
        if not location.root.is_dir():
            raise NotFound(
                f"This run's suite is no longer at {info.suite}.",
                "Start the viewer with --suite and its new place.",
            )
        return location

    def suite_name_of(self, info: RunInfo) -> str:
        return {location: name for name, location in self.locations().items()}[self.location_of(info)]

    def toolbox(self, location: SuiteLocation) -> Toolbox:
        with self._lock:
            if location not in self._toolboxes:
                self._toolboxes[location] = Toolbox(Suite(*location), CORRECTED)
            return self._toolboxes[location]

    def upstream(self) -> Upstream:
        for location in (self._given, *self.locations().values()):
            if found := find_upstream(location.upstream, location.root):
                return found
        raise VakraError(
            "The published scores are read from a copy of upstream's repository, and none was found.",
            "Run `vakra pull`, or start the viewer with --upstream DIR.",
        )

    def close(self) -> None:
        for toolbox in self._toolboxes.values():
            toolbox.close()

    def _likeliest_location(self, info: RunInfo) -> SuiteLocation:
        """Where a run's suite is. If it has moved or is on another machine, the suite given is used."""
        root = Path(info.suite) if Path(info.suite).is_dir() else self._given.root
        stored = Path(info.upstream) if info.upstream and Path(info.upstream).is_dir() else None
        return SuiteLocation(root, info.split, self._upstream or stored)
