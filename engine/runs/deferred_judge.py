"""Has a local judge work after the models that it shares a server with, so that they do not swap."""

from collections.abc import Iterable, Sequence

from anyio import to_thread
from msgspec import structs

from vakra_engine.data.records import TaskKey
from vakra_engine.models import ModelSettings
from vakra_engine.reports.wording import counted
from vakra_engine.runs.display import Display
from vakra_engine.runs.plan import Plan
from vakra_engine.runs.progress import TaskCounts
from vakra_engine.runs.rescoring import ScoreOptions, score_all, scoring_settings
from vakra_engine.runs.shared_models import SharedModels
from vakra_engine.runs.task_runner import TaskResult
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Trajectory, Verdict
from vakra_engine.store.writer import RunWriter


def deferring_judge(plan: Plan, models: Iterable[ModelSettings | None]) -> Plan:
    """`plan`, with its judge put off if that would take turns in memory with one of `models`."""
    judge = plan.settings.scoring.judge
    if judge and judge.is_local:
        for model in models:
            if model and model.is_local and model.label != judge.label and set(model.urls) & set(judge.urls):
                return structs.replace(plan, settings=structs.replace(plan.settings, _defers_judge=True))
    return plan


async def judge_awaiting(plan: Plan, writer: RunWriter, display: Display, models: SharedModels) -> bool:
    """Score again, with the judge, the trials that await it. Says whether there were any."""
    played, judge = plan.settings, plan.settings.scoring.judge
    if not judge or not (trials := await writer.awaiting_judge()):
        return False
    await models.make_room_for(judge)
    options = ScoreOptions(scoring=played.scoring, attach=played.attach)
    settings = scoring_settings(plan.suite, options, played.rules)
    settings = structs.replace(settings, faults=played.faults, fault_seed=played.fault_seed)
    counts, waiting, label = TaskCounts(len(trials), len(trials)), set(trials), writer.info.label

    def read(keys: Sequence[TaskKey]) -> list[Trajectory]:
        return [each for each in reader.trajectories_of(keys) if (each.key, each.trial) in waiting]

    async def store(trajectory: Trajectory, verdict: Verdict) -> None:
        await writer.set_verdict(trajectory.key, trajectory.trial, verdict)
        counts.add(TaskResult(trajectory, verdict), verdict.judge_usage.cost or 0.0)

    display.say(f"{label}: {judge.label} is judging {counted(len(trials), 'answer')}")
    with await to_thread.run_sync(RunReader, writer.path.parent) as reader:
        async with display.showing(label, counts):
            await score_all(plan.suite, settings, options, label, trials, read, store)
    return True
