"""Scores the trajectories of a stored run again."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from anyio import to_thread
from msgspec import UNSET, Struct, structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import run_to_end
from vakra_engine.data.records import TaskKey
from vakra_engine.data.rules import RulesName
from vakra_engine.data.suite import Suite
from vakra_engine.runs import schedule
from vakra_engine.runs.display import open_display
from vakra_engine.runs.progress import TaskCounts
from vakra_engine.runs.settings import STORED, RunOptions, RunSettings
from vakra_engine.runs.task_loop import TaskLoop, database_check, large_bytes, open_executor
from vakra_engine.runs.task_runner import TOO_LARGE, Job, TaskResult, not_started
from vakra_engine.scoring.judge.model import try_judge
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.store.info import RunDetails, RunInfo, ScoringIdentity, changed_part
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Trajectory, Verdict
from vakra_engine.store.writer import RunWriter

_CONCURRENCY_WITHOUT_A_JUDGE = 8  # for each process
_TRAJECTORIES_IN_A_READ = 64
_log = logging.getLogger(__name__)


class ScoreOptions(Struct, frozen=True, kw_only=True):
    """How stored trajectories or prediction files are scored.

    Attributes:
        suite: The suite's folder. By default a stored run's own, or the pulled dataset.
        rules: By default those that a stored run was last scored under, or `corrected`.
        attach: MCP servers that supply a domain's tools, each as `DOMAIN=COMMAND` or `DOMAIN=URL`.
        progress: Called with the number of tasks scored and their total.
        workers: Processes that score tasks. 0 uses this process.
        show_progress: Whether progress is shown on stderr, as for a run.
    """

    suite: Path | None = None
    upstream: Path | None = None
    rules: RulesName | None = None
    scoring: ScoringSettings = ScoringSettings()
    attach: Sequence[str] = ()
    progress: Callable[[int, int], None] | None = None
    workers: int = 0
    show_progress: bool = False


def score_run(run: Path | str, options: ScoreOptions | None = None) -> Path:
    """Replace the verdicts of a stored run. The agent's model is not asked again."""
    folder = Path(run)
    run_to_end(lambda: _score_run(folder, options or ScoreOptions()))
    return folder


async def score_all(
    suite: Suite,
    settings: RunSettings,
    options: ScoreOptions,
    label: str,
    trials: Sequence[tuple[TaskKey, int]],
    read: Callable[[Sequence[TaskKey]], list[Trajectory]],
    store: Callable[[Trajectory, Verdict], Awaitable[None]],
) -> None:
    """Put existing trajectories through the task loop. `read` gives those of some tasks."""
    counts, scoring = TaskCounts(len(trials), len(trials)), settings.scoring
    keys = sorted({key for key, _ in trials})
    in_flight = _CONCURRENCY_WITHOUT_A_JUDGE * max(1, options.workers)
    run_options = RunOptions(
        workers=options.workers,
        concurrency=2 * scoring.judge_concurrency if scoring.judge_model else in_flight,
    )
    blocks = schedule.by_domain(keys, _TRAJECTORIES_IN_A_READ * len(keys) // (len(trials) or 1) or 1)

    def jobs(block: list[TaskKey]) -> list[Job]:
        try:
            found = read(block)
        except TOO_LARGE as error:
            if len(block) > 1:
                return [job for key in block for job in jobs([key])]
            found = [not_started(key, trial, error) for key, trial in trials if key in block]
        return [Job(each.key, each.trial, large_bytes(suite, each.key), trajectory=each) for each in found]

    async def keep(result: TaskResult) -> None:
        await store(result.trajectory, result.verdict)
        if options.progress:
            options.progress(counts.added, counts.planned)

    with open_display(shown=options.show_progress) as display:
        async with open_executor(settings, run_options, suite) as executor, display.showing(label, counts):
            await TaskLoop(executor, counts, jobs, keep).run(list(blocks))


def scoring_settings(suite: Suite, options: ScoreOptions, rules: RulesName) -> RunSettings:
    """The settings of a task loop that only scores."""
    return RunSettings(
        suite=suite.root,
        upstream=suite.upstream.root if suite.upstream else None,
        split=suite.split,
        agent=STORED,
        scoring=options.scoring,
        rules=rules,
        attach=options.attach,
    )


def scored_with(details: RunDetails, scoring: ScoringSettings) -> RunDetails:
    """`details`, naming the judge and the policy check that gave the verdicts."""
    judge = f"{scoring.judge_provider or 'ollama'}/{scoring.judge_model}" if scoring.judge_model else None
    return structs.replace(
        details, judge=judge, policy_hook=_policy_check(scoring.policy_hook, scoring.policy_judge_path)
    )


def _policy_check(hook: str | None, judge_path: str | None) -> str | None:
    return f"{judge_path}:PolicyAdherenceJudge" if judge_path else hook


async def _score_run(folder: Path, options: ScoreOptions) -> None:
    async with RunWriter.open(folder) as writer:
        info, trials = writer.info, list(await writer.finished())
        keys = [key for key, _ in trials]
        suite, digests = await to_thread.run_sync(
            _checked_suite, info, options, keys, folder, abandon_on_cancel=True
        )
        writer.before_commit = database_check(suite, keys)
        last_rules = info.scored_under or info.rules
        settings = scoring_settings(suite, options, options.rules or last_rules)
        settings = structs.replace(settings, faults=info.faults, fault_seed=info.fault_seed)
        _check_nothing_is_lost(info, settings)
        await try_judge(settings.scoring, cached=True)
        held: list[tuple[TaskKey, int, Verdict]] = []

        async def store(trajectory: Trajectory, verdict: Verdict) -> None:
            if settings.rules == last_rules:
                await writer.set_verdict(trajectory.key, trajectory.trial, verdict)
            else:  # an interruption must not leave verdicts of two sets of rules side by side
                held.append((trajectory.key, trajectory.trial, verdict))

        with await to_thread.run_sync(RunReader, folder) as reader:
            await score_all(suite, settings, options, info.label, trials, reader.trajectories_of, store)
        await writer.update_info(
            held,
            scored_under=None if settings.rules == info.rules else settings.rules,
            suite=settings.suite,
            suite_digests=info.suite_digests | digests,
            details=scored_with(info.details, options.scoring),
        )


def _checked_suite(
    info: RunInfo, options: ScoreOptions, keys: Sequence[TaskKey], folder: Path
) -> tuple[Suite, dict[str, str]]:
    """Open the suite to score against, and give its digests."""
    gold = {number: Path(path) for number, path in info.details.gold_folders.items()}
    upstream = options.upstream or (info.upstream if info.upstream and Path(info.upstream).is_dir() else None)
    suite = Suite(options.suite or info.suite, info.split, upstream, gold_folders=gold)
    if keys and not any(map(suite.has_gold, keys)):
        raise VakraError(
            f"Split {info.split!r} of {suite.root} has no gold for the run in {folder}.",
            f"It cannot be scored here; `vakra export {folder}` writes its predictions.",
        )
    digests = suite.digests(keys)
    if changed := changed_part(info, digests):
        problem = f"{changed} have changed since the run in {folder}."
        if options.suite is None:
            raise VakraError(problem, f"To score it against the new ones, add --suite {suite.root}.")
        _log.warning("%s It is scored against the new ones.", problem)
    return suite, digests


def _check_nothing_is_lost(info: RunInfo, settings: RunSettings) -> None:
    details, first = info.details, info.settings.scoring or ScoringIdentity(None, None, None)
    if lacking := sorted(set(details.attached) - set(settings.attached_domains)):
        raise VakraError(
            f"The tools of domain {lacking[0]!r} came from an MCP server, and scoring replays them.",
            f"Attach it again with --attach {lacking[0]}=COMMAND.",
        )
    judge = first.judge_model if details.judge is UNSET else details.judge
    first_check = _policy_check(first.policy_hook, first.others.get("policy_judge_path"))
    check = first_check if details.policy_hook is UNSET else details.policy_hook
    scoring = settings.scoring
    for what, before, now in (
        ("--judge-model", judge, scoring.judge_model),
        ("the policy check", check, scoring.policy_hook or scoring.policy_judge_path),
    ):
        if before and not now:
            _log.warning("The run was last scored with %s %s, and now without.", what, before)
