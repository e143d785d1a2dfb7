"""The pages that compare two runs, and show a task that passed in one and failed in the other."""

from collections.abc import Sequence
from functools import partial

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import TaskKey
from vakra_engine.reports.ranking import mismatches
from vakra_engine.reports.records import Change
from vakra_engine.store import queries
from vakra_engine.store.reader import RunReader
from vakra_engine.viewer import run_cache
from vakra_engine.viewer.alignment import align
from vakra_engine.viewer.query import UrlQuery, choice, number, pages
from vakra_engine.viewer.rendering import render
from vakra_engine.viewer.run_index import Run
from vakra_engine.viewer.site import Site
from vakra_engine.viewer.trajectory_pages import CALLS_ON_A_PAGE, read_trajectory

FLIPS_ON_A_PAGE = 30


def compare(site: Site, query: UrlQuery) -> str:
    page = partial(render, "compare", query=query, names=list(site.runs.folders()))
    if not (query.get("baseline") and query.get("run")):
        return page(comparison=None, problem=None, mixed=[])
    baseline, other = site.runs.run(query["baseline"]), site.runs.run(query["run"])
    mixed = list(mismatches(baseline.info, other.info, other.name))
    if mixed and not query.get("mixed"):
        return page(comparison=None, problem=None, mixed=mixed)
    try:
        comparison = run_cache.comparison(baseline, other)
    except VakraError as problem:
        return page(comparison=None, problem=problem)
    show = choice(query, "show", ("all", "worse", "better"))
    changes = [
        change
        for change in comparison.differences[0].changes
        if show == "all" or (change.after > change.before) == (show == "better")
    ]
    shown = pages(query, FLIPS_ON_A_PAGE, len(changes))
    changes = changes[shown.rows]
    before = _trials_showing_change(baseline, changes, [change.before > change.after for change in changes])
    after = _trials_showing_change(other, changes, [change.after > change.before for change in changes])
    flips = list(zip(changes, before, after, strict=True))
    return page(comparison=comparison, show=show, flips=flips, pages=shown)


def flip(site: Site, query: UrlQuery) -> str:
    baseline, other = site.runs.run(query.get("baseline", "")), site.runs.run(query.get("run", ""))
    before, after = (
        read_trajectory(baseline, query, number(query, "baseline_trial")),
        read_trajectory(other, query),
    )
    pairs = align(before.trajectory.steps, after.trajectory.steps)
    shown = pages(query, CALLS_ON_A_PAGE, len(pairs))
    sides = ((baseline, before), (other, after))
    return render("flip", query=query, sides=sides, pairs=pairs[shown.rows], pages=shown)


def _trials_showing_change(
    run: Run, changes: Sequence[Change], passing: Sequence[bool]
) -> list[queries.Listed]:
    """Picks a trial of each task that shows its change: a pass in the better run, and none in the worse."""
    chosen = []
    with RunReader(run.folder) as reader:
        for change, passes in zip(changes, passing, strict=True):
            trials = queries.trials_of(reader, TaskKey(change.capability_id, change.domain, change.uuid))
            chosen.append(next((trial for trial in trials if (trial.outcome == "pass") == passes), trials[0]))
    return chosen
