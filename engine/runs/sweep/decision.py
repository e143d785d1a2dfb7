"""Plays a sweep in rounds until its winner is known, and says where each run then stands."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from anyio import to_thread
from msgspec import Struct, structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import TaskKey
from vakra_engine.reports.wording import counted
from vakra_engine.runs.sweep.elimination import Elimination, Scores, round_ends
from vakra_engine.runs.sweep.scheduler import SweepEntry, SweepScheduler, may_cost
from vakra_engine.store import queries
from vakra_engine.store.reader import RunReader
from vakra_engine.store.writer import RunWriter

Status = Literal["winner", "leader", "within_margin", "not_ruled_out", "dropped", "failed"]

# These errors are not the agent's doing, so they are no evidence against it.
_FAIR_TRY = "ending NOT IN ('server_error', 'not_run', 'too_large') AND cause IS NOT 'judge_error'"


class Placing(Struct, frozen=True):
    label: str
    status: Status
    tasks: int  # on which it was compared
    difference: float | None  # its accuracy less the leader's, on the tasks that both have played


class Decision(Struct, frozen=True, kw_only=True):
    """How a sweep with `until_decided` ended. `margin` and each `difference` are shares, not points."""

    winner: str | None  # the best run, or one within the margin of it; None if the tasks or money ran out
    margin: float
    tasks: int
    placings: tuple[Placing, ...]  # in the order of the sweep's runs


def check_can_decide(entries: Sequence[SweepEntry], margin_points: float) -> None:
    first = entries[0].plan
    if not 0 <= margin_points < 100:
        raise VakraError(f"--margin cannot be {margin_points}.", "Give points of accuracy, such as 2.")
    if len(entries) < 2:
        raise VakraError("--until-decided needs two or more runs.", "Add a --model, an --agent or --vary.")
    if first.options.until_ci is not None:
        raise VakraError("The sweep has two stopping rules.", "Give either --until-decided or --until-ci.")
    if any(entry.plan.settings.failed_in for entry in entries):
        raise VakraError(
            "--until-decided ranks runs, and tasks that were chosen by failure cannot.", "Leave out one."
        )
    if not any(map(first.suite.has_gold, first.order)):
        raise VakraError(
            f"--until-decided needs gold, and split {first.settings.split!r} has none.",
            "Use --sample instead.",
        )
    for entry in entries:
        if entry.plan.order != first.order:
            raise VakraError(
                f"'{entries[0].label}' and '{entry.label}' do not play the same tasks in the same order.",
                "For --until-decided, give every run the same suite, tasks and seed.",
            )


async def play_until_decided(
    entries: Sequence[SweepEntry], margin: float, max_cost: float | None, scheduler: SweepScheduler
) -> Decision:
    """A resumed sweep goes through the same rounds from the start, and finds the early ones stored."""
    order, test = entries[0].plan.order, Elimination(len(entries), margin)
    compared, start = [0] * len(entries), 0
    for number, end in enumerate(round_ends(len(order))):
        playing = [entries[run] for run in test.remaining]
        # Every other round goes backwards, so that it begins with the model that is still loaded.
        await _play_round(
            playing[:: -1 if number % 2 else 1], slice(start, end), entries, max_cost, scheduler
        )
        scores = await to_thread.run_sync(_scores, playing, order[start:end])
        if scores is None:
            break
        _fail_the_unscored(playing, scores)
        if all(entry.error for entry in playing):
            break
        for entry in playing:
            if entry.error:
                test.remove(entries.index(entry))
        for run in test.remaining:
            compared[run] = end
        for run in test.add_round(scores[[not entry.error for entry in playing]]):
            scheduler.display.say(
                f"{entries[run].label} is not the best: dropped after {counted(end, 'task')}."
            )
        start = end
        if test.winner is not None:
            break
    # A run that is left alone because the others failed has won nothing.
    has_winner = test.winner is not None and sum(not entry.error for entry in entries) > 1
    placings = [
        Placing(
            entry.label, _status(test, run, entry, has_winner), compared[run], test.lead(run, test.leader)
        )
        for run, entry in enumerate(entries)
    ]
    for entry, placing in zip(entries, placings, strict=True):
        if placing.status == "dropped":
            await _record_stop(entry, "its sweep showed that it is not the best")
        elif has_winner:
            await _record_stop(entry, "its sweep was decided")
    winner = entries[test.leader].label if has_winner else None
    return Decision(winner=winner, margin=margin, tasks=start, placings=tuple(placings))


async def _play_round(
    playing: Sequence[SweepEntry],
    part: slice,
    entries: Sequence[SweepEntry],
    max_cost: float | None,
    scheduler: SweepScheduler,
) -> None:
    """Play one round. What is left of `max_cost` is shared anew among the runs that have yet to finish it."""
    while playing:
        if max_cost is not None:
            spent = await to_thread.run_sync(lambda: {entry: _spent(entry) for entry in entries})
            left = max_cost - sum(spent.values())
            paying = [entry for entry in playing if may_cost(entry.plan.settings)]
            for entry in paying:
                limit = max(spent[entry] + left / len(paying), math.ulp(0))
                options = structs.replace(entry.plan.options, max_cost=limit)
                entry.plan = structs.replace(entry.plan, options=options)
        before = {entry: entry.result.played if entry.result else 0 for entry in playing}
        await scheduler.play(playing, lambda _: [part])
        playing = [
            entry
            for entry in playing
            if entry.result and entry.result.stopped == "cost" and entry.result.played > before[entry]
        ]


def _spent(entry: SweepEntry) -> float:
    with suppress(VakraError), RunReader(entry.folder) as reader:  # there may be no store yet
        totals = queries.totals(reader)
        return (totals.cost or 0.0) + (totals.judge_cost or 0.0)
    return 0.0


def _scores(entries: Sequence[SweepEntry], keys: Sequence[TaskKey]) -> Scores | None:
    """The share of each task's trials that each run passed. None if a run could not pay for them all."""
    scores = np.full((len(entries), len(keys)), np.nan)
    for row, entry in enumerate(entries):
        if entry.error:
            continue
        with RunReader(entry.folder) as reader:
            rows = reader.connection.execute(
                f"""SELECT capability_id, domain, uuid, avg(outcome = 'pass') FILTER (WHERE {_FAIR_TRY})
                    FROM results GROUP BY 1, 2, 3 HAVING count(*) = ?""",
                (entry.plan.settings.trials,),
            )
            stored = {TaskKey(*key): share for *key, share in rows}
        if not all(key in stored for key in keys):
            return None
        scores[row] = [np.nan if stored[key] is None else stored[key] for key in keys]
    return scores


def _fail_the_unscored(entries: Sequence[SweepEntry], scores: Scores) -> None:
    """Stop a run that had no fair try in a whole round, if others had: it would keep the sweep undecided."""
    for entry, row in zip(entries, scores, strict=True):
        if np.isnan(row).all() and not np.isnan(scores).all() and not entry.error:
            entry.error = VakraError(
                "Every task of a round ended in an error that was not the agent's.",
                f"See `vakra report {entry.folder}`, then repeat the command.",
            )


def _status(test: Elimination, run: int, entry: SweepEntry, has_winner: bool) -> Status:
    if entry.error:
        return "failed"
    if run not in test.remaining:
        return "dropped"
    if (behind := test.lead(test.leader, run)) is None:
        return "not_ruled_out"
    if run == test.leader:
        return "winner" if has_winner else "leader"
    return "within_margin" if round(behind, 9) <= test.margin else "not_ruled_out"


async def _record_stop(entry: SweepEntry, reason: str) -> None:
    if entry.result and not entry.error and entry.result.finished < entry.result.planned:
        entry.result = structs.replace(entry.result, stopped="decided")
        async with RunWriter.open(entry.folder) as writer:
            await writer.update_info(stopped=reason)
