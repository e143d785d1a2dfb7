"""Gives the viewer's pages their data: the runs, the suite given, and the suites of those runs."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import find_path
from vakra_engine.data.records import TaskKey
from vakra_engine.data.rules import CORRECTED, Rules
from vakra_engine.data.suite import Suite, default_suite_root
from vakra_engine.data.suite_stamp import suite_stamp
from vakra_engine.data.upstream import Upstream, find_upstream
from vakra_engine.reports.wording import suite_name
from vakra_engine.store.info import RunInfo, changed_part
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
            Suite(suite, next(iter(_splits(suite, split)), split)).keys(max_per_domain=1)
        find_upstream(upstream)
        self.runs = RunIndex(runs)
        self._upstream = upstream
        self._given = SuiteLocation((suite or default_suite_root()).resolve(), split, upstream)
        self._toolboxes: dict[tuple[SuiteLocation, Rules], tuple[str, Toolbox]] = {}
        self._lock = threading.Lock()

    def locations(self) -> dict[str, SuiteLocation]:
        """The suites that exist on this machine, each under a name that can stand in an address."""
        of_runs, _ = self.runs.each(lambda run: self._likeliest_location(run.info))
        named: dict[str, SuiteLocation] = {}
        given = [self._given._replace(split=split) for split in _splits(self._given.root, self._given.split)]
        for location in dict.fromkeys([*given, *of_runs]):
            if find_path(location.root, location.split):
                split = "" if location.split == "train" else f" ({location.split})"
                name = suite_name(str(location.root)) + split
                named[f"{name} #{len(named) + 1}" if name in named else name] = location
        return named

    def location_of(self, info: RunInfo) -> SuiteLocation:
        location = self._likeliest_location(info)
        if not find_path(location.root, location.split):
            raise NotFound(
                f"This run's suite is no longer at {info.suite}.",
                "Start the viewer with --suite and its new place.",
            )
        return location

    def suite_name_of(self, info: RunInfo) -> str:
        return {location: name for name, location in self.locations().items()}[self.location_of(info)]

    def toolbox(self, location: SuiteLocation, rules: Rules = CORRECTED) -> Toolbox:
        """The suite's tools, opened again if its files have changed."""
        stamp = suite_stamp(location.root)
        with self._lock:
            opened = self._toolboxes.get((location, rules))
            # The old one is not closed, since another request may still be using it.
            if opened is None or opened[0] != stamp:
                opened = self._toolboxes[location, rules] = stamp, Toolbox(Suite(*location), rules)
            return opened[1]

    def change_since(self, info: RunInfo, key: TaskKey) -> str | None:
        """Says so if a task's part of the suite is not what a run had. A suite that is gone says nothing."""
        try:
            suite = self.toolbox(self.location_of(info)).suite
        except VakraError:
            return None
        try:
            part = changed_part(info, suite.digests([key]))
        except VakraError:
            return "The suite no longer holds this task."
        return part and f"{part} have changed since this run."

    def upstream(self) -> Upstream:
        for location in (self._given, *self.locations().values()):
            if found := find_upstream(location.upstream, location.root):
                return found
        raise VakraError(
            "The published scores are read from a copy of upstream's repository, and none was found.",
            "Run `vakra pull`, or start the viewer with --upstream DIR.",
        )

    def close(self) -> None:
        for _, toolbox in self._toolboxes.values():
            toolbox.close()

    def _likeliest_location(self, info: RunInfo) -> SuiteLocation:
        """Where a run's suite is. If it has moved or is on another machine, the suite given is used."""
        root = Path(info.suite) if Path(info.suite).is_dir() else self._given.root
        stored = Path(info.upstream) if info.upstream and Path(info.upstream).is_dir() else None
        return SuiteLocation(root, info.split, self._upstream or stored)


def _splits(root: Path, wanted: str) -> list[str]:
    """The splits that a suite has, the one asked for first."""
    return [split for split in dict.fromkeys((wanted, "train", "test")) if find_path(root, split)]
