"""Computes an interval for accuracy that stays valid however often it is looked at.

This is the hedged betting confidence sequence for sampling without replacement (Waudby-Smith and Ramdas,
"Estimating means of bounded random variables by betting"). Each candidate accuracy is bet against, in both
directions, and is ruled out for good once a bet has multiplied its stake by 2 / alpha.
"""

import numpy as np

ALPHA = 0.05
GRID_POINTS = 4001
MAX_STAKE = 0.75  # of the capital that one observation could lose


class ConfidenceSequence:
    """Covers the mean of `population` values in [0, 1], which must be added in uniformly random order."""

    def __init__(self, population: int, target_width: float) -> None:
        self._population = population
        self._margin = target_width / 2
        self._candidates = np.linspace(0, 1, GRID_POINTS)
        self._capital_above = np.ones(GRID_POINTS)
        self._capital_below = np.ones(GRID_POINTS)
        self._count = 0
        self._total = 0.0
        self._squares = 0.25
        self.low = 0.0
        self.high = 1.0

    def add(self, value: float) -> None:
        unseen = self._population - self._count
        mean_of_rest = np.clip((self._population * self._candidates - self._total) / unseen, 1e-9, 1 - 1e-9)
        # The bet that grows fastest against a candidate that is off by the margin.
        bet = self._margin / (self._squares / (self._count + 1) + self._margin**2)
        surprise = value - mean_of_rest
        self._capital_above *= 1 + np.minimum(bet, MAX_STAKE / mean_of_rest) * surprise
        self._capital_below *= 1 - np.minimum(bet, MAX_STAKE / (1 - mean_of_rest)) * surprise
        self._count += 1
        self._total += value
        self._squares += (value - (0.5 + self._total) / (self._count + 1)) ** 2
        self._narrow()

    def _narrow(self) -> None:
        too_low = self._capital_above >= 2 / ALPHA
        too_high = self._capital_below >= 2 / ALPHA
        # The bounds are the nearest candidates that were ruled out, so the grid only ever widens them.
        at_least = self._total / self._population
        at_most = at_least + 1 - self._count / self._population
        self.low = float(self._candidates[too_low].max(initial=max(self.low, at_least)))
        self.high = float(self._candidates[too_high].min(initial=min(self.high, at_most)))
        standing = ~(too_low | too_high)
        self._candidates = self._candidates[standing]
        self._capital_above = self._capital_above[standing]
        self._capital_below = self._capital_below[standing]
