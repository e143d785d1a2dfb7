"""Caches what is costly to read from a run, until the run changes."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from vakra_engine.reports.compare import ComparedRun, compare_with_first, read_compared_run
from vakra_engine.reports.faults import fault_report
from vakra_engine.reports.records import Comparison, FaultReport, Report, Standing
from vakra_engine.reports.summary import report_without_faults, standing_of
from vakra_engine.store.reader import RunReader
from vakra_engine.viewer.run_index import Run


@lru_cache(maxsize=4096)
def standing(run: Run) -> Standing:
    with RunReader(run.folder) as reader:
        return standing_of(reader)


@lru_cache(maxsize=32)
def report(run: Run) -> Report:
    with RunReader(run.folder) as reader:
        return report_without_faults(reader)


@lru_cache(maxsize=32)
def faults(run: Run, among: tuple[Run, ...]) -> FaultReport | None:
    """Reports on a run's faults. `among` holds the runs that might be its fault-free version."""
    with RunReader(run.folder) as reader:
        return fault_report(reader, None, [other.folder for other in among])


@lru_cache(maxsize=4)
def comparison(baseline: Run, others: tuple[Run, ...]) -> Comparison:
    with ThreadPoolExecutor() as threads:  # SQLite scans without the GIL
        return compare_with_first(list(threads.map(_side, (baseline, *others))), allow_mixed=True)


def _side(run: Run) -> ComparedRun:
    with RunReader(run.folder) as reader:
        return read_compared_run(reader)._replace(folder=Path(run.name))
