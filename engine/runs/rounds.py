"""Cuts a run into rounds, so that a model's server reads each domain's tools as few times as possible.

A round is a stretch of the planned order, and so the run is a fair sample whenever one is complete. Within
a round, each domain's tasks are done together. Every round has the tools read again, so a run has just one
unless it may stop early.
"""

import math
from collections.abc import Iterable, Iterator

from vakra_engine.data.records import TaskKey
from vakra_engine.runs import schedule
from vakra_engine.runs.plan import Plan
from vakra_engine.runs.progress import RunProgress

MIN_ROUND_TASKS = 8
# What a task costs is known only roughly, so a round spends a part of the money that is left, and is at
# most so many times as long as those that the cost was measured on.
_SHARE_OF_BUDGET = 0.75
_MOST_GROWTH = 16
# Until there are results, assume an accuracy of 10% or 90%. Nearer 50%, an interval needs more tasks.
_FIRST_VARIANCE = 0.09
_SPARE_TASKS = 1.1  # a few tasks too many cost less than one more round


def rounds(plan: Plan, progress: RunProgress) -> Iterator[list[list[TaskKey]]]:
    """The blocks of pending tasks of each round. A round must be done before the next is asked for."""
    order, seed = plan.order, plan.settings.seed

    def pending(blocks: Iterable[list[TaskKey]]) -> list[list[TaskKey]]:
        return [left for block in blocks if (left := list(filter(progress.pending_trials, block)))]

    if progress.has_short_rounds:
        yield pending(schedule.blocks(order, plan.round_size, seed))
        return
    start = next((place for place, key in enumerate(order) if progress.pending_trials(key)), len(order))
    while start < len(order) and progress.stop is None:
        members = order[start : start + _length(plan, progress)]
        yield pending(schedule.blocks(members, len(members), seed))
        progress.update_interval()
        start += len(members)


def _length(plan: Plan, progress: RunProgress) -> int:
    options, trials = plan.options, progress.counts.total()
    done, lengths = trials // plan.settings.trials, [len(plan.order)]
    if options.until_ci:
        read = progress.fair_sample // plan.settings.trials
        accuracy = progress.counts["pass"] / trials if done and read >= MIN_ROUND_TASKS else None
        lengths.append(max(tasks_for_interval(options.until_ci, accuracy, len(plan.keys)) - read, read // 8))
    if options.max_cost:
        most, spent = _MOST_GROWTH * done, progress.spent
        affordable = _SHARE_OF_BUDGET * (options.max_cost - spent) * done / spent if spent else most
        lengths.append(int(min(affordable, most)))
    return max(MIN_ROUND_TASKS, min(lengths))


def tasks_for_interval(width: float, accuracy: float | None, population: int) -> int:
    """The number of tasks after which a 95% interval will probably be `width` wide."""
    variance = _FIRST_VARIANCE if accuracy is None else accuracy * (1 - accuracy)
    margin = width / 2
    # A `ConfidenceSequence` must multiply its stake by 40, and each task adds this much to the logarithm.
    growth = margin**2 / (2 * variance + margin)
    return math.ceil(_SPARE_TASKS * population * -math.expm1(-math.log(40) / growth / population))
