"""Decides which runs are alike enough to be compared, and ranks those that hold the same tasks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from vakra_engine.reports.records import Standing
from vakra_engine.reports.wording import counted, rules_of, suite_name
from vakra_engine.store.info import RunInfo


class Board(NamedTuple):
    """Runs of the same tasks, best first, or else the runs that have no accuracy to rank."""

    title: str
    runs: list[Standing]
    ranked: bool


def boards(runs: Iterable[Standing]) -> list[Board]:
    """Sorts runs into boards, those of the most tasks first. Where a suite lies does not matter."""
    by_tasks: dict[str, list[Standing]] = defaultdict(list)
    unranked: list[Standing] = []
    for run in runs:
        (by_tasks[run.task_set] if run.has_accuracy else unranked).append(run)
    found: list[Board] = []
    for alike in sorted(by_tasks.values(), key=lambda alike: (-alike[0].overall.distinct_tasks, -len(alike))):
        title = _title(alike[0])
        if any(board.title.startswith(title) for board in found):
            title += " (the tasks or their data differ from those above)"
        found.append(Board(title, sorted(alike, key=lambda run: -run.overall.accuracy), ranked=True))
    return [*found, Board("Not ranked", unranked, ranked=False)] if unranked else found


def mismatches(baseline: RunInfo, other: RunInfo, folder: Path | str) -> Iterator[str]:
    """Says how two runs differ in their rules, their split or the contents of their suite."""
    for verb, ours, theirs in (
        ("played", baseline.rules, other.rules),
        ("scored", rules_of(baseline), rules_of(other)),
    ):
        if ours != theirs:
            yield f"{folder} was {verb} under the {theirs} rules, and the baseline under the {ours} rules."
    before, after = baseline.suite_digests, other.suite_digests
    changed = [part for part, digest in after.items() if before.get(part, digest) != digest]
    if baseline.split != other.split:
        yield f"{folder} is of the {other.split} split, and the baseline of the {baseline.split} split."
    elif changed:
        capability_id, _, domain = changed[0].partition("/")
        yield (
            f"{folder} ran on another suite than the baseline: the tasks, gold or database of "
            f"'{domain}' (capability {capability_id}) differ."
        )


def _title(run: Standing) -> str:
    tasks = counted(run.overall.distinct_tasks, "task")
    return f"{suite_name(run.suite)}, {run.split} split, {run.rules} rules: {tasks}"
