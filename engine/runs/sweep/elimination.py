"""A paired test that drops the runs of a sweep which are not the best, valid however often it is looked at.

For each pair of runs it bets, task by task, that the first scores more than the second. If that is untrue,
the chance that the bets' capital ever grows by 1 / ALPHA is at most ALPHA (Ville's inequality). A run is
dropped when its rivals' mean capital against it passes Holm's threshold for e-values, which allows for
several runs being equally the best. The same bets, with the margin as a head start, name the winner.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

ALPHA = 0.05  # the chance of dropping any best run, or of naming one that is over the margin below the best
# Each stake suits a run that wins (1 + stake) / 2 of the tasks on which a pair differs. They do not adapt,
# so the order within a round does not matter. Most capital goes to the low ones: wide gaps show soon anyway.
STAKES = np.array([0.1, 0.2, 0.4, 0.8])
CAPITAL_SHARES = np.array([0.3, 0.4, 0.2, 0.1])
# Each round reloads local models and has their servers read each domain's tools again, so there are few.
FIRST_ROUND_TASKS = 32
ROUND_GROWTH = 0.5

Scores = NDArray[np.float64]


def round_ends(tasks: int) -> Iterator[int]:
    """How many tasks have been played after each round."""
    end = 0
    while end < tasks:
        yield (end := min(tasks, end + max(FIRST_ROUND_TASKS, int(end * ROUND_GROWTH))))


class Elimination:
    """Compares `runs` runs, which it knows by their numbers. `margin` is a share of the tasks."""

    def __init__(self, runs: int, margin: float) -> None:
        self.remaining = list(range(runs))
        self._rivals = max(1, runs - 1)
        self.margin = margin
        # Each is indexed by the run that is bet on, then by the run that is bet against.
        self._log_capital = np.zeros((runs, runs, len(STAKES)))
        self._log_capital_with_margin = np.zeros_like(self._log_capital)
        self._lead = np.zeros((runs, runs))
        self._shared = np.zeros((runs, runs), dtype=np.int64)

    def add_round(self, scores: Scores) -> list[int]:
        """Take in a round, and return the runs that it drops.

        `scores` has a row for each remaining run and a column for each task: the share of its trials that
        passed, or NaN where the run had no fair try, which leaves the task out of that run's pairs.
        """
        for row, run in zip(scores, self.remaining, strict=True):
            leads = row - scores
            shared = ~np.isnan(leads)
            leads[~shared] = 0
            self._lead[run, self.remaining] += leads.sum(axis=1)
            self._shared[run, self.remaining] += shared.sum(axis=1)
            self._log_capital[run, self.remaining] += _log_growth(leads)
            self._log_capital_with_margin[run, self.remaining] += _log_growth(leads + shared * self.margin)
        capital = _capital(self._log_capital)
        np.fill_diagonal(capital, 0)
        against = capital.sum(axis=0)[self.remaining] / self._rivals
        threshold = 1 / ALPHA + np.maximum(1 / ALPHA - against, 0).sum()
        leader = self.leader
        dropped = [
            run
            for run, won in zip(self.remaining, against, strict=True)
            if won >= threshold and run != leader
        ]
        for run in dropped:
            self.remove(run)
        return dropped

    def remove(self, run: int) -> None:
        self.remaining.remove(run)

    @property
    def leader(self) -> int:
        """The remaining run that has passed the most, and of equals the first."""
        totals = self._lead[np.ix_(self.remaining, self.remaining)].sum(axis=1)
        return self.remaining[int(totals.round(6).argmax())]

    @property
    def winner(self) -> int | None:
        """The leader, once it is alone, or no remaining run can be better by the margin."""
        leader = self.leader
        others = [run for run in self.remaining if run != leader]
        if others and not self.margin:
            return None
        capital = _capital(self._log_capital_with_margin[leader, others])
        return leader if (capital >= self._rivals / ALPHA).all() else None

    def lead(self, run: int, over: int) -> float | None:
        """How much more `run` scored than `over`, as a share of the tasks that both have played."""
        shared = self._shared[run, over]
        return float(self._lead[run, over] / shared) if shared else None


def _log_growth(leads: Scores) -> Scores:
    """For each row of leads, what betting on them does to the logarithm of each stake's capital."""
    growth: Scores = np.log1p(STAKES[:, None] * leads[:, None]).sum(axis=-1)
    return growth


def _capital(logarithms: Scores) -> Scores:
    # The cap is far above any threshold, and only keeps the exponential finite.
    capital: Scores = np.exp(np.minimum(logarithms, 100)) @ CAPITAL_SHARES
    return capital
