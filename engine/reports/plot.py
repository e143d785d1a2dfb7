"""Plots the accuracy of several runs against the time or cost of a task."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from string import ascii_letters
from typing import NamedTuple

from vakra_engine.reports import wording
from vakra_engine.reports.records import Standing

_LOGARITHMIC_FROM = 20  # the ratio of the dearest run to the cheapest
_WIDTH, _HEIGHT = 56, 9


class PlotPoint(NamedTuple):
    run: Standing
    value: float  # seconds or US dollars for a task
    x: float  # its place along the axis, from 0 to 1
    on_frontier: bool  # no other run is as accurate and as cheap, and better in one of the two


class TradeOff(NamedTuple):
    title: str
    points: list[PlotPoint]  # most accurate first
    spell: Callable[[float], str]
    logarithmic: bool

    @property
    def ends(self) -> tuple[str, str]:
        """The labels of the axis at 0 and at 1."""
        values = [point.value for point in self.points]
        return self.spell(min(values) if self.logarithmic else 0), self.spell(max(values))


def trade_offs(runs: Sequence[Standing]) -> list[TradeOff]:
    """The plots against cost and against time, each where every run has that figure.

    There are none unless two or more runs have an accuracy, and one of them is not a built-in baseline.
    """
    runs = sorted((run for run in runs if run.has_accuracy), key=lambda run: -run.overall.accuracy)
    if len(runs) < 2 or all(run.is_baseline for run in runs):
        return []
    costs = [0.0 if run.is_baseline else run.work.cost_per_task for run in runs]
    axes = (
        ("Accuracy against the cost of a task", costs, wording.dollars),
        (
            "Accuracy against the time for a task",
            [run.work.seconds_per_task for run in runs],
            wording.seconds,
        ),
    )
    plots = []
    for title, figures, spell in axes:
        values = [figure for figure in figures if figure is not None]
        if len(values) == len(runs) and any(values):
            logarithmic = 0 < min(values) * _LOGARITHMIC_FROM < max(values)
            plots.append(TradeOff(title, list(_points(runs, values, logarithmic)), spell, logarithmic))
    return plots


def text_lines(plot: TradeOff) -> Iterator[str]:
    """Draws a plot with a letter for each run, and then says which run each letter is."""
    accuracies = [point.run.overall.accuracy for point in plot.points]
    bottom = min(math.floor(min(accuracies) * 10) / 10, 0.9)
    top = max(math.ceil(max(accuracies) * 10) / 10, bottom + 0.1)
    rows = [[""] * _WIDTH for _ in range(_HEIGHT)]
    lettered = list(zip(cycle(ascii_letters.swapcase()), plot.points, strict=False))
    for (letter, point), accuracy in zip(lettered, accuracies, strict=True):
        rows[round((top - accuracy) / (top - bottom) * (_HEIGHT - 1))][round(point.x * (_WIDTH - 1))] += (
            letter
        )
    labels = {0: f"{top:.0%}", _HEIGHT - 1: f"{bottom:.0%}"}
    for index, row in enumerate(rows):
        yield f"{labels.get(index, ''):>4} |{''.join(cell or ' ' for cell in row)}".rstrip()
    left, right = plot.ends
    scale = "logarithmic" if plot.logarithmic else ""
    yield f"{'':4} +{'-' * _WIDTH}"
    yield f"{'':6}{left}{scale:^{max(1, _WIDTH - len(left) - len(right))}}{right}"
    for letter, point in lettered:
        figures = f"{wording.percent(point.run.overall.accuracy)} at {plot.spell(point.value)}"
        yield f"{letter}{'*' if point.on_frontier else ' '} {point.run.title}: {figures}"
    yield "* No other run does better on one measure without doing worse on the other."


def _points(runs: Sequence[Standing], values: Sequence[float], logarithmic: bool) -> Iterator[PlotPoint]:
    least, most = min(values), max(values)
    pairs = [(run.overall.accuracy, value) for run, value in zip(runs, values, strict=True)]
    for run, (accuracy, value) in zip(runs, pairs, strict=True):
        x = math.log(value / least) / math.log(most / least) if logarithmic else value / most
        beaten = any(other[0] >= accuracy and other[1] <= value for other in set(pairs) - {(accuracy, value)})
        yield PlotPoint(run, value, x, not beaten)
