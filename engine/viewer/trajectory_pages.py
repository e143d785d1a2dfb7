"""The page that shows one trajectory beside gold's calls."""

from typing import NamedTuple

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import Task
from vakra_engine.store import queries
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Outcome, Trajectory, Verdict
from vakra_engine.viewer.alignment import AlignedCalls, align
from vakra_engine.viewer.query import NotFound, UrlQuery, number, pages, task_key
from vakra_engine.viewer.rendering import render
from vakra_engine.viewer.run_index import Run
from vakra_engine.viewer.site import Site

CALLS_ON_A_PAGE = 40


class TrajectoryView(NamedTuple):
    trajectory: Trajectory
    verdict: Verdict | None

    @property
    def outcome(self) -> Outcome:
        return queries.outcome_of(self.trajectory, self.verdict)

    @property
    def failure(self) -> AlignedCalls:
        """The agent's and gold's steps at the first point of failure."""
        evidence = self.verdict.evidence if self.verdict else None
        return AlignedCalls(evidence.step, evidence.gold_step) if evidence else AlignedCalls(None, None)

    def beside_gold(self) -> list[AlignedCalls]:
        return align(self.trajectory.steps, self.verdict.gold_steps if self.verdict else (), self.failure)

    def row_of_failure(self, pairs: list[AlignedCalls]) -> int:
        side = 0 if self.failure.left is not None else 1
        step = self.failure[side]
        return next((row for row, pair in enumerate(pairs) if step is not None and pair[side] == step), 0)


def read_trajectory(run: Run, query: UrlQuery, trial: int | None = None) -> TrajectoryView:
    with RunReader(run.folder) as reader:
        record = reader.record(task_key(query), number(query, "trial") if trial is None else trial)
    if record is None:
        raise NotFound(f"The run '{run.name}' does not hold this task.", "Choose one from its list of tasks.")
    return TrajectoryView(*record)


def trajectory(site: Site, query: UrlQuery) -> str:
    run = site.runs.run(query.get("run", ""))
    view = read_trajectory(run, query)
    with RunReader(run.folder) as reader:
        trials = queries.trials_of(reader, view.trajectory.key)
    pairs = view.beside_gold()
    shown = pages(query, CALLS_ON_A_PAGE, len(pairs), view.row_of_failure(pairs) // CALLS_ON_A_PAGE + 1)
    return render(
        "trajectory",
        run=run,
        query=query,
        view=view,
        trials=trials,
        dialogue=_dialogue(site, run, view.trajectory) if query.get("dialogue") else None,
        pairs=pairs[shown.rows],
        pages=shown,
    )


def _dialogue(site: Site, run: Run, trajectory: Trajectory) -> Task | str:
    """Reads the task's history and policy, which only the suite holds, or says why they cannot be read."""
    try:
        task = site.toolbox(site.location_of(run.info)).suite.task(trajectory.key)
    except VakraError as problem:
        return str(problem)
    return task if task.query == trajectory.query else "The suite's question has changed since this run."


def whole_response(site: Site, query: UrlQuery) -> str:
    steps = read_trajectory(site.runs.run(query.get("run", "")), query).trajectory.steps
    index = number(query, "step")
    if index >= len(steps):
        raise NotFound("This trajectory has no such step.", "Open the trajectory, and choose one.")
    return steps[index].response
