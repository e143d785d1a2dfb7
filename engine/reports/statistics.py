"""Confidence intervals and significance tests. The unit is the task, as its trials are not independent."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

Z_95 = NormalDist().inv_cdf(0.975)


class TrialCounts(NamedTuple):
    """How one task did over its trials."""

    trials: int
    passed: int


class Interval(NamedTuple):
    low: float
    high: float


def wilson_interval(share: float, size: float) -> Interval:
    spread = Z_95**2 / size
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return Interval(0.0 if share == 0 else centre - half, 1.0 if share == 1 else centre + half)


def accuracy_interval(tasks: Mapping[TrialCounts, int]) -> Interval:
    """Wilson's 95% interval at the effective sample size, given how many tasks have each tally.

    With one trial a task this is Wilson's own interval. Repeating trials that always agree
    leaves it as wide as it was.
    """
    trials = sum(tally.trials * count for tally, count in tasks.items())
    if not trials:
        return Interval(0.0, 1.0)
    share = sum(tally.passed * count for tally, count in tasks.items()) / trials
    if share in (0, 1):
        return wilson_interval(share, sum(tasks.values()))
    squares = sum((tally.passed - share * tally.trials) ** 2 * count for tally, count in tasks.items())
    clustered_variance = squares / trials**2
    independent_variance = share * (1 - share) / trials
    return wilson_interval(share, share * (1 - share) / max(clustered_variance, independent_variance))


def difference_interval(differences: Mapping[float, int]) -> Interval:
    """Agresti and Min's 95% interval for the mean, given how many tasks have each paired difference.

    Half a task is added to each cell of the paired table, so that runs which agree on a few
    tasks do not get an interval of no width.
    """
    size = sum(differences.values()) + 2
    mean = sum(difference * count for difference, count in differences.items()) / size
    variance = (sum(difference**2 * count for difference, count in differences.items()) + 1) / size - mean**2
    half = Z_95 * math.sqrt(variance / size)
    return Interval(max(-1.0, mean - half), min(1.0, mean + half))


def sign_test(better: int, worse: int) -> float:
    """The exact two-sided p-value. With one trial a task, this is McNemar's exact test."""
    changed, fewer = better + worse, min(better, worse)
    if changed - 2 * fewer <= 1:
        return 1.0
    log_ways = math.lgamma(changed + 1) - math.lgamma(fewer + 1) - math.lgamma(changed - fewer + 1)
    term = tail = math.exp(log_ways - changed * math.log(2))
    for count in range(fewer, 0, -1):
        term *= count / (changed - count + 1)
        tail += term
    return min(1.0, 2 * tail)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction for multiple comparisons, in the order given."""
    adjusted = [0.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = highest
    return adjusted


def any_passes(tally: TrialCounts, k: int) -> float:
    """pass@k: the chance that one or more of k trials, drawn without replacement, passes."""
    return 1 - math.comb(tally.trials - tally.passed, k) / math.comb(tally.trials, k)


def all_pass(tally: TrialCounts, k: int) -> float:
    """pass^k: the chance that all of k trials, drawn without replacement, pass."""
    return math.comb(tally.passed, k) / math.comb(tally.trials, k)
