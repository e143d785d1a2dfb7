"""Computes accuracy, overall and broken down, from a run's groups of tasks."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter, mul
from statistics import fmean
from typing import Any, NamedTuple

from msgspec import structs

from vakra_engine.data.records import CAPABILITIES
from vakra_engine.reports import wording
from vakra_engine.reports.records import Breakdown, DomainScore, Group, LeaderboardScore, Reliability, Score
from vakra_engine.reports.statistics import Interval, TrialCounts, accuracy_interval, all_pass, any_passes
from vakra_engine.store.queries import TaskGroup

MULTI_TURN = 4
MAX_LISTED_K = 10


class Dimension(NamedTuple):
    title: str
    label: Callable[[Any], str] = wording.spaced
    usual_value: Any = None  # a breakdown in which every task has this value says nothing


# Each name is a field of `TaskGroup` and a filter of the store's listings.
DIMENSIONS = {
    "capability": Dimension("Capability", wording.capability_label),
    "domain": Dimension("Domain", str),
    "hops": Dimension("Hop count", lambda count: wording.counted(count, "hop") if count else "no call"),
    "chain_length": Dimension("Chain length", lambda count: wording.counted(count, "call")),
    "family": Dimension("Tool family"),
    "source_mix": Dimension("Source mix", wording.SOURCE_MIXES.__getitem__, "api"),
    "policy_form": Dimension("Policy form"),
    "should_refuse": Dimension("Refusal", lambda refuses: "should refuse" if refuses else "should answer", 0),
}


def score_of(groups: Iterable[TaskGroup]) -> Score:
    tallies: dict[tuple[int, int], int] = defaultdict(int)
    distinct = total = passed = undecided = errors = 0
    for group in groups:
        tasks = group.tasks
        tallies[group.trials, group.passed] += tasks
        distinct += tasks
        total += group.trials * tasks
        passed += group.passed * tasks
        undecided += group.undecided * tasks
        errors += group.errors * tasks
    low, high = _interval(*tallies.items())
    failed = total - passed - undecided - errors
    accuracy, upper_bound = (passed / total, (passed + undecided) / total) if total else (0.0, 0.0)
    return Score(total, passed, failed, undecided, errors, accuracy, low, high, upper_bound, distinct)


@lru_cache(maxsize=64)
def _interval(*tallies: tuple[tuple[int, int], int]) -> Interval:
    """Kept, since a report has the same tasks under several headings."""
    return accuracy_interval({TrialCounts(*tally): count for tally, count in tallies})


def counts_only(score: Score) -> Score:
    """Takes the shares out of a score whose run has no accuracy."""
    return structs.replace(score, accuracy=math.nan, low=math.nan, high=math.nan, upper_bound=math.nan)


def breakdowns(by_traits: Sequence[TaskGroup], by_domain: Sequence[TaskGroup]) -> tuple[Breakdown, ...]:
    """Scores each value of each dimension, such as each hop count.

    The tasks are given twice, grouped by traits and by domain, since groups of both would be very many.
    """
    found = []
    for name, dimension in DIMENSIONS.items():
        parts = _split(by_domain if name == "domain" else by_traits, name)
        if parts.keys() - {dimension.usual_value}:
            scored = (
                Group(str(value), dimension.label(value), score_of(part)) for value, part in parts.items()
            )
            found.append(Breakdown(name, dimension.title, tuple(scored)))
    return tuple(found)


def capability_scores(groups: Sequence[TaskGroup]) -> dict[int, Score]:
    return {number: score_of(part) for number, part in _split(groups, "capability").items()}


def domain_scores(groups: Sequence[TaskGroup]) -> tuple[DomainScore, ...]:
    parts = _split(groups, "capability", "domain")
    return tuple(DomainScore(number, domain, score_of(part)) for (number, domain), part in parts.items())


def leaderboard_score(groups: Sequence[TaskGroup]) -> LeaderboardScore:
    counted_again = [
        group for group in groups if group.capability == MULTI_TURN and group.source_mix == "both"
    ]
    scores = capability_scores([*groups, *counted_again])
    accuracies = {number: score.accuracy for number, score in scores.items()}
    return LeaderboardScore(
        score=fmean(accuracies.values()),
        upper_bound=fmean(score.upper_bound for score in scores.values()),
        by_capability=accuracies,
        missing_capabilities=tuple(number for number in CAPABILITIES if number not in scores),
        with_missing_as_zero=sum(accuracies.values()) / len(CAPABILITIES),
    )


def reliability(groups: Sequence[TaskGroup]) -> Reliability | None:
    trials = max((group.trials for group in groups), default=0)
    if trials < 2:
        return None
    tallies: Counter[TrialCounts] = Counter()
    for group in groups:
        if group.trials == trials:
            tallies[TrialCounts(trials, group.passed)] += group.tasks

    tasks = tallies.total()

    def mean(values: Iterable[float]) -> float:
        return math.fsum(map(mul, values, tallies.values())) / tasks

    listed = sorted({*range(1, min(trials, MAX_LISTED_K) + 1), trials})
    return Reliability(
        trials=trials,
        tasks=tasks,
        pass_at_k={k: mean(any_passes(tally, k) for tally in tallies) for k in listed},
        pass_all_k={k: mean(all_pass(tally, k) for tally in tallies) for k in listed},
        flip_rate=mean(0 < tally.passed < trials for tally in tallies),
    )


def _split(groups: Iterable[TaskGroup], *fields: str) -> dict[Any, list[TaskGroup]]:
    """Sorts groups of tasks by the value of these fields, leaving out those for which it is None."""
    parts: dict[Any, list[TaskGroup]] = defaultdict(list)
    value_of = attrgetter(*fields)
    for group in groups:
        parts[value_of(group)].append(group)
    parts.pop(None, None)
    return {value: parts[value] for value in sorted(parts)}
