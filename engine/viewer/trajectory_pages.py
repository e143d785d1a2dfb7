"""The page that shows one trajectory beside gold's calls."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import TaskKey
from vakra_engine.store import queries
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import PromptMessage, Step, Trajectory, Verdict
from vakra_engine.store.shown import Shown
from vakra_engine.tool_runtime.protocol import Tool
from vakra_engine.viewer import run_cache
from vakra_engine.viewer.alignment import AlignedCalls, Alignment
from vakra_engine.viewer.query import NotFound, UrlQuery, number, pages, task_key
from vakra_engine.viewer.rendering import render
from vakra_engine.viewer.results import as_text
from vakra_engine.viewer.run_index import Run
from vakra_engine.viewer.site import Site

CALLS_ON_A_PAGE = 40


class TrajectoryView(NamedTuple):
    trajectory: Trajectory
    verdict: Verdict | None
    shown: Shown | None  # what the agent was given; the first run format did not store it
    is_scored: bool

    @property
    def outcome(self) -> str:
        outcome = queries.outcome_of(self.trajectory, self.verdict)
        return "not scored" if outcome == "undecided" and not self.is_scored else outcome

    @property
    def gold_steps(self) -> Sequence[Step]:
        return self.verdict.gold_steps if self.verdict else ()

    @property
    def failure(self) -> AlignedCalls:
        """The agent's and gold's steps at the first point of failure."""
        evidence = self.verdict.evidence if self.verdict else None
        return AlignedCalls(evidence.step, evidence.gold_step) if evidence else AlignedCalls(None, None)

    @property
    def tools(self) -> dict[str, Tool]:
        return _chaining_tools() | {tool.name: tool for tool in (self.shown.tools if self.shown else ())}

    @property
    def may_have_context(self) -> bool:
        """Whether a policy or earlier turns are likely, where they were not stored."""
        return self.trajectory.key.capability_id == 4 or bool(self.verdict and self.verdict.traits.turns > 1)

    def beside_gold(self) -> Alignment:
        return Alignment(self.trajectory.steps, self.gold_steps, self.failure, self.tools)

    def row_of_failure(self, pairs: list[AlignedCalls]) -> int:
        side = 0 if self.failure.left is not None else 1
        step = self.failure[side]
        return next((row for row, pair in enumerate(pairs) if step is not None and pair[side] == step), 0)


def view_of(reader: RunReader, key: TaskKey, trial: int, *, is_scored: bool) -> TrajectoryView | None:
    record = reader.record(key, trial)
    return TrajectoryView(*record, reader.shown(key, trial), is_scored) if record else None


def read_trajectory(run: Run, query: UrlQuery, trial: int | None = None) -> TrajectoryView:
    trial = number(query, "trial") if trial is None else trial
    with RunReader(run.folder) as reader:
        view = view_of(reader, task_key(query), trial, is_scored=True)
    if view is None:
        raise NotFound(f"The run '{run.name}' does not hold this task.", "Choose one from its list of tasks.")
    return view._replace(is_scored=view.outcome != "undecided" or run_cache.standing(run).scored)


def with_context(site: Site, run: Run, view: TrajectoryView) -> TrajectoryView:
    """Adds the policy and earlier turns from the suite, if the run lacks them and the suite is unchanged."""
    key = view.trajectory.key
    if view.shown or not view.may_have_context or site.change_since(run.info, key):
        return view
    try:
        task = site.toolbox(site.location_of(run.info)).suite.task(key)
    except VakraError:  # the page says that they cannot be shown
        return view
    prompt = []
    for turn in task.history:
        prompt += [PromptMessage("user", turn.query), PromptMessage("assistant", as_text(turn.answer))]
    shown = Shown(task.policy, (*prompt, PromptMessage("user", task.query)), ())
    return view._replace(shown=shown) if task.query == view.trajectory.query else view


def trajectory(site: Site, query: UrlQuery) -> str:
    run = site.runs.run(query.get("run", ""))
    view = with_context(site, run, read_trajectory(run, query))
    with RunReader(run.folder) as reader:
        trials = queries.trials_of(reader, view.trajectory.key)
    aligned = view.beside_gold()
    first_page = view.row_of_failure(aligned.rows) // CALLS_ON_A_PAGE + 1
    shown = pages(query, CALLS_ON_A_PAGE, len(aligned.rows), first_page)
    return render(
        "trajectory",
        run=run,
        query=query,
        view=view,
        trials=trials,
        change=site.change_since(run.info, view.trajectory.key),
        aligned=aligned,
        pairs=aligned.rows[shown.rows],
        pages=shown,
    )


def whole_response(site: Site, query: UrlQuery) -> str:
    steps = read_trajectory(site.runs.run(query.get("run", "")), query).trajectory.steps
    index = number(query, "step")
    if index >= len(steps):
        raise NotFound("This trajectory has no such step.", "Open the trajectory, and choose one.")
    return steps[index].response


@cache
def _chaining_tools() -> dict[str, Tool]:
    """Their defaults are the same in every suite, so a run need not have stored them."""
    from vakra_engine.tool_runtime.chaining.listing import ToolLists

    lists = ToolLists(None)
    return {tool.name: tool for tool in (*lists.tools("slot_filling", ()), *lists.tools("selection", ()))}
