"""The pages that compare runs, and show a task that went better in one than in another."""

from functools import partial

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import TaskKey
from vakra_engine.reports.compare import describe_changes
from vakra_engine.reports.plot import trade_offs
from vakra_engine.reports.ranking import mismatches
from vakra_engine.reports.records import Change
from vakra_engine.store import queries
from vakra_engine.store.reader import RunReader
from vakra_engine.viewer import run_cache
from vakra_engine.viewer.alignment import Alignment
from vakra_engine.viewer.query import UrlQuery, choice, number, pages
from vakra_engine.viewer.rendering import render
from vakra_engine.viewer.site import Site
from vakra_engine.viewer.trajectory_pages import CALLS_ON_A_PAGE, read_trajectory, with_context

FLIPS_ON_A_PAGE = 30


def compare(site: Site, query: UrlQuery) -> str:
    """Compares `run`, and those of `among`, with the baseline. The flips shown are those of `run`."""
    page = partial(render, "compare", query=query, names=list(site.runs.folders()))
    if not (query.get("baseline") and query.get("run")):
        return page(comparison=None, problem=None, mixed=[])
    names = list(dict.fromkeys([*query.get("among", "").splitlines(), query["run"]]))
    baseline, others = site.runs.run(query["baseline"]), tuple(map(site.runs.run, names))
    mixed = [line for other in others for line in mismatches(baseline.info, other.info, other.name)]
    if mixed and not query.get("mixed"):
        return page(comparison=None, problem=None, mixed=mixed)
    try:
        comparison = run_cache.comparison(baseline, others)
    except VakraError as problem:
        return page(comparison=None, problem=problem)
    chosen = names.index(query["run"])
    found, show = comparison.differences[chosen], choice(query, "show", ("all", "worse", "better"))
    changes = [change for change in found.changes if show == "all" or change.worse == (show == "worse")]
    shown = pages(query, FLIPS_ON_A_PAGE, len(changes))
    with RunReader(baseline.folder) as before, RunReader(others[chosen].folder) as after:
        flips = [
            (change, _trial(before, change, change.trial_before), _trial(after, change, change.trial_after))
            for change in describe_changes(changes[shown.rows], before, after)
        ]
    standings = [run_cache.standing(run) for run in (baseline, *others)]
    return page(
        comparison=comparison,
        found=found,
        compared=list(zip(names, comparison.differences, strict=True)),
        standings=standings,
        plots=trade_offs(standings) if len({run.task_set for run in standings}) == 1 else [],
        show=show,
        flips=flips,
        pages=shown,
    )


def flip(site: Site, query: UrlQuery) -> str:
    baseline, other = site.runs.run(query.get("baseline", "")), site.runs.run(query.get("run", ""))
    before = with_context(site, baseline, read_trajectory(baseline, query, number(query, "baseline_trial")))
    after = with_context(site, other, read_trajectory(other, query))
    aligned = Alignment(before.trajectory.steps, after.trajectory.steps, tools=before.tools | after.tools)
    shown = pages(query, CALLS_ON_A_PAGE, len(aligned.rows))
    sides = ((baseline, before), (other, after))
    return render(
        "flip", query=query, sides=sides, aligned=aligned, pairs=aligned.rows[shown.rows], pages=shown
    )


def _trial(reader: RunReader, change: Change, trial: int) -> queries.Listed:
    key = TaskKey(change.capability_id, change.domain, change.uuid)
    return next(row for row in queries.trials_of(reader, key) if row.trial == trial)
