"""What `sweep --until-decided` plays and how often it errs, in simulated sweeps under its own rule."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pytest

from bench.measure import SMOKE, figure, size
from vakra_engine.runs.sweep.elimination import ALPHA, Elimination, round_ends

TASKS = 4_428
ACCURACIES = (0.38, 0.34, 0.33, 0.32, 0.29, 0.15)
SWEEPS = size(1_000, 10)


class Swept(NamedTuple):
    share_played: float
    rounds: int
    remaining: list[int]
    winner: int | None


def outcomes(random, accuracies, correlation):
    """A model passes where its ability beats the task's difficulty plus noise of its own.

    `correlation` is the share of that sum's variance which all models have in common.
    """
    common, own = random.standard_normal(TASKS), random.standard_normal((len(accuracies), TASKS))
    difficulty = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
    abilities = np.array([NormalDist().inv_cdf(accuracy) for accuracy in accuracies])
    return (difficulty < abilities[:, None]).astype(float)


def sweep(scores, margin):
    test, start, played, rounds = Elimination(len(scores), margin), 0, 0, 0
    for end in round_ends(TASKS):
        played += len(test.remaining) * (end - start)
        test.add_round(scores[test.remaining, start:end])
        start, rounds = end, rounds + 1
        if test.winner is not None:
            break
    return Swept(played / scores.size, rounds, test.remaining, test.winner)


def sweeps(accuracies, correlation, margin):
    random = np.random.default_rng(0)
    return [sweep(outcomes(random, accuracies, correlation), margin) for _ in range(SWEEPS)]


@pytest.mark.parametrize(("correlation", "points"), [(0.3, 2), (0.5, 2), (0.7, 2), (0.5, 0), (0.7, 0)])
def test_six_unequal_models(correlation, points):
    # The best comes last, since ties go to the first.
    swept, best = sweeps(ACCURACIES[::-1], correlation, points / 100), len(ACCURACIES) - 1
    played = np.mean([each.share_played for each in swept])
    has_target = points == 2 and correlation >= 0.5
    lost = np.mean([best not in each.remaining or each.winner not in (best, None) for each in swept])
    figure(
        f"Until decided, {SWEEPS:,} sweeps, correlation {correlation}, margin {points}",
        f"{played:.1%} of trajectories in {np.mean([each.rounds for each in swept]):.1f} rounds; "
        f"the best lost in {lost:.1%}, named in {np.mean([each.winner == best for each in swept]):.1%} "
        f"and left alone in {np.mean([each.remaining == [best] for each in swept]):.1%}",
        "25% played, 5% lost" if has_target else "",
    )
    assert SMOKE or (lost <= ALPHA and (played <= 0.25 or not has_target))


@pytest.mark.parametrize("points", [2, 0])
def test_six_equal_models(points):
    swept = sweeps([0.33] * 6, 0.5, points / 100)
    wrong = np.mean([len(each.remaining) < 6 for each in swept])
    figure(
        f"Until decided, {SWEEPS:,} sweeps of six equal models, margin {points}",
        f"any dropped in {wrong:.1%}; {np.mean([each.share_played for each in swept]):.1%} of trajectories",
        "5% dropped",
    )
    assert SMOKE or wrong <= ALPHA


def test_five_models_just_past_the_margin():
    """The hardest case for naming a winner."""
    swept = sweeps([0.33] * 5 + [0.351], 0.5, 0.02)
    wrong = np.mean([5 not in each.remaining or each.winner not in (5, None) for each in swept])
    figure(f"Until decided, {SWEEPS:,} sweeps, the best ahead by 2.1 points", f"lost in {wrong:.1%}", "5%")
    assert SMOKE or wrong <= ALPHA
