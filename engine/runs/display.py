"""Shows progress on stderr. It is drawn on a timer, so its cost does not grow with the rate of tasks."""

import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import anyio

from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.data.helpers.text import printable
from vakra_engine.runs.progress import TaskCounts

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_INTERVAL_S = 0.25
_LINE_INTERVAL_S = 10.0


class Display:
    """Draws a bar for each run on a terminal, and a line now and then anywhere else."""

    def __init__(self, bars: "Progress | None", *, shown: bool) -> None:
        self._bars = bars
        self._shown = shown

    def say(self, line: str) -> None:
        if self._shown:
            print(printable(line), file=sys.stderr, flush=True)

    @asynccontextmanager
    async def showing(self, label: str, progress: TaskCounts, *, scored: bool = True) -> AsyncIterator[None]:
        async with task_group() as group:
            if self._shown:
                group.start_soon(self._draw, printable(label), progress, scored)
            yield
            group.cancel_scope.cancel()

    async def _draw(self, label: str, progress: TaskCounts, scored: bool) -> None:
        began, at_start = time.monotonic(), progress.pending

        def status() -> str:
            rate = (at_start - progress.pending) / max(time.monotonic() - began, 1e-3)
            return _status(progress, rate, scored)

        while self._bars is None:
            await anyio.sleep(_LINE_INTERVAL_S)
            self.say(f"{label}: {status()}")
        bar = self._bars.add_task(label, total=progress.planned, status="")
        try:
            while True:
                self._bars.update(
                    bar, completed=progress.planned - progress.pending, status=status(), refresh=True
                )
                await anyio.sleep(_BAR_INTERVAL_S)
        finally:
            self._bars.remove_task(bar)


@contextmanager
def open_display(*, shown: bool) -> Iterator[Display]:
    if not (shown and sys.stderr.isatty()):
        yield Display(None, shown=shown)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=None),
        TextColumn("{task.fields[status]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as bars:
        yield Display(bars, shown=True)


def _status(progress: TaskCounts, rate: float, scored: bool) -> str:
    parts = [f"{progress.planned - progress.pending:,}/{progress.planned:,}"]
    if scored:
        parts.append(f"{progress.counts['pass']:,} passed")
    if progress.counts["error"]:
        parts.append(f"{progress.counts['error']:,} errors")
    if progress.spent:
        parts.append(f"${progress.spent:,.2f}")
    if rate:
        parts.append(f"{rate:,.1f}/s" if rate >= 1 else f"{60 * rate:.1f}/min")
        parts.append(f"{timedelta(seconds=round(progress.pending / rate))} left")
    return ", ".join(parts)
