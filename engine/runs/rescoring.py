"""Scores the trajectories of a stored run again."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path

import anyio
from anyio.lowlevel import checkpoint
from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import run_to_end, task_group
from vakra_engine.data.records import TaskKey
from vakra_engine.data.rules import RULES, RulesName
from vakra_engine.data.suite import Suite
from vakra_engine.scoring.scorer import open_scorer
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.store.info import RunInfo
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Trajectory, Verdict
from vakra_engine.store.writer import RunWriter
from vakra_engine.tool_runtime.faults import FaultSettings
from vakra_engine.tool_runtime.toolbox import Toolbox

_WORKERS_WITHOUT_A_JUDGE = 4
_log = logging.getLogger(__name__)


class ScoreOptions(Struct, frozen=True, kw_only=True):
    """How to score.

    Attributes:
        suite: The suite's folder. By default a stored run's own, or the pulled dataset.
        rules: By default those that a stored run was last scored under, or `corrected`.
        attach: MCP servers that supply a domain's tools, each as `DOMAIN=COMMAND` or `DOMAIN=URL`.
        progress: Called with the number of tasks scored and their total.
    """

    suite: Path | None = None
    upstream: Path | None = None
    rules: RulesName | None = None
    scoring: ScoringSettings = ScoringSettings()
    attach: Sequence[str] = ()
    progress: Callable[[int, int], None] | None = None


def score_run(run: Path | str, options: ScoreOptions | None = None) -> Path:
    """Replace the verdicts of a stored run. The agent's model is not asked again."""
    folder = Path(run)
    run_to_end(lambda: _score_run(folder, options or ScoreOptions()))
    return folder


async def score_all(
    suite: Suite,
    info: RunInfo,
    options: ScoreOptions,
    trajectories: Iterable[Trajectory],
    keep: Callable[[Trajectory, Verdict], Awaitable[None]],
) -> None:
    rules = RULES[options.rules or info.scored_under or info.rules]
    faults = FaultSettings(info.faults, info.fault_seed) if info.faults else None
    pending, settings, done = iter(trajectories), options.scoring, 0

    async def work() -> None:
        nonlocal done
        for trajectory in pending:
            await keep(trajectory, await scorer.score(trajectory))
            done += 1
            if options.progress:
                options.progress(done, info.planned)
            await checkpoint()

    with _open_toolbox(suite, rules.name, options.attach) as toolbox:
        async with (
            open_scorer(suite, toolbox, rules, settings, faults=faults) as scorer,
            task_group() as group,
        ):
            for _ in range(
                2 * settings.judge_concurrency if settings.judge_model else _WORKERS_WITHOUT_A_JUDGE
            ):
                group.start_soon(work)


def scoring_details(settings: ScoringSettings) -> dict[str, str | None]:
    judge = f"{settings.judge_provider or 'ollama'}/{settings.judge_model}" if settings.judge_model else None
    return {"judge": judge, "policy_hook": settings.policy_hook}


def _open_toolbox(suite: Suite, rules: RulesName, attach: Sequence[str]) -> Toolbox:
    if not attach:
        return Toolbox(suite, RULES[rules])
    from vakra_engine.tool_runtime.mcp import attach_servers

    return Toolbox(suite, RULES[rules], attached=attach_servers(list(attach)))


async def _score_run(folder: Path, options: ScoreOptions) -> None:
    async with RunWriter.open(folder) as writer:
        info, keys = writer.info, sorted({key for key, _ in await writer.finished()})
        suite = _suite_of(info, options)
        digests = _checked_digests(suite, keys, info, folder, is_chosen=options.suite is not None)
        _check_nothing_is_lost(info, options)
        rules = options.rules or info.scored_under or info.rules
        # An interruption must not leave verdicts of two sets of rules side by side.
        is_switch, held = rules != (info.scored_under or info.rules), []

        async def keep(trajectory: Trajectory, verdict: Verdict) -> None:
            if is_switch:
                held.append((trajectory.key, trajectory.trial, verdict))
            else:
                await writer.set_verdict(trajectory.key, trajectory.trial, verdict)

        with RunReader(folder) as reader:
            await score_all(suite, info, options, (trajectory for trajectory, _ in reader.records()), keep)
        with anyio.CancelScope(shield=True):
            for key, trial, verdict in held:
                await writer.set_verdict(key, trial, verdict)
            await writer.flush()
            await writer.update_info(
                scored_under=None if rules == info.rules else rules,
                suite=str(suite.root.resolve()),
                suite_digests={**info.suite_digests, **digests},
                details={**info.details, **scoring_details(options.scoring)},
            )


def _suite_of(info: RunInfo, options: ScoreOptions) -> Suite:
    folders = {int(number): Path(path) for number, path in info.details.get("gold_folders", {}).items()}
    upstream = options.upstream or (info.upstream if info.upstream and Path(info.upstream).is_dir() else None)
    return Suite(options.suite or info.suite, info.split, upstream, gold_folders=folders)


def _checked_digests(
    suite: Suite, keys: Sequence[TaskKey], info: RunInfo, folder: Path, *, is_chosen: bool
) -> dict[str, str]:
    if keys and not any(map(suite.has_gold, keys)):
        raise VakraError(
            f"Split {info.split!r} of {suite.root} has no gold for the run in {folder}.",
            f"It cannot be scored here; `vakra export {folder}` writes its predictions.",
        )
    digests = suite.digests(keys)
    changed = [part for part, digest in digests.items() if info.suite_digests.get(part, digest) != digest]
    if changed:
        problem = f"The tasks, gold or database of {changed[0]} have changed since the run in {folder}."
        if not is_chosen:
            raise VakraError(problem, f"To score it against the new ones, add --suite {suite.root}.")
        _log.warning("%s It is scored against the new ones.", problem)
    return digests


def _check_nothing_is_lost(info: RunInfo, options: ScoreOptions) -> None:
    attached = {each.partition("=")[0].strip() for each in options.attach}
    if lacking := sorted(set(info.details.get("attached") or ()) - attached):
        raise VakraError(
            f"The tools of domain {lacking[0]!r} came from an MCP server, and scoring replays them.",
            f"Attach it again with --attach {lacking[0]}=COMMAND.",
        )
    now = scoring_details(options.scoring)
    first = info.settings.get("scoring") or {}
    before = {"judge": first.get("judge_model"), "policy_hook": first.get("policy_hook"), **info.details}
    for name, flag in (("judge", "--judge-model"), ("policy_hook", "--policy-hook")):
        if before[name] and not now[name]:
            _log.warning("The run was last scored with %s %s, and now without.", flag, before[name])
