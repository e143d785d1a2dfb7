"""The core's kernels beside pandas and single-threaded Polars, on the same values in the same run.

Filters and `distinct` give a selection, as they do for the tools, where the peers copy one column's values.
"""

import os
import time
from functools import cache

import numpy as np
import pandas as pd
import pytest

from bench.measure import figure, size
from vakra_engine._core.aggregates import aggregate
from vakra_engine._core.builder import column_from_values
from vakra_engine._core.distinct import distinct_rows
from vakra_engine._core.filters import select_compared
from vakra_engine._core.selection import Selection
from vakra_engine._core.sorting import sorted_rows
from vakra_engine.tool_runtime.chaining.regular_expressions import rows_matching

ROWS = size(5_000_000, 20_000)
ROUNDS = size(3, 1)
WORDS = [f"{stem} number {number}" for stem in ("Harbour", "Meadow") for number in range(5_000)]


@pytest.fixture(scope="module")
def polars():
    os.environ["POLARS_MAX_THREADS"] = "1"
    import polars

    assert polars.thread_pool_size() == 1
    yield polars
    columns.cache_clear()


@cache
def columns(polars, kind, rows):
    """Integers repeat five times on average; floats are all different; there are 10,000 texts."""
    rng = np.random.default_rng(0)
    if kind == "text":
        values = [WORDS[code] for code in rng.integers(len(WORDS), size=rows)]
        return column_from_values(values), pd.Series(values), polars.Series(values)
    values = rng.integers(rows // 5, size=rows) if kind == "int" else rng.normal(size=rows)
    return column_from_values(values.tolist()), pd.Series(values), polars.Series(values)


def above(kind, rows):
    bound = {"int": rows // 10, "float": 0.0, "text": "Meadow"}[kind]
    return (
        lambda column: column.take(select_compared(column, "greater_than", bound)),
        lambda series: series[series > bound],
        lambda series: series.filter(series > bound),
    )


def containing(kind, rows):
    return (
        lambda column: column.take(rows_matching(column, "ber 12")),
        lambda series: series[series.str.contains("ber 12", case=False)],
        lambda series: series.filter(series.str.contains("(?i)ber 12")),
    )


def sort(kind, rows):
    """Each gives the stable order of the rows, which is what sorting a table needs."""
    return (
        lambda column: sorted_rows(column, True),
        lambda series: series.argsort(kind="stable"),
        lambda series: series.arg_sort(),
    )


def distinct(kind, rows):
    return (
        lambda column: column.take(distinct_rows(column)),
        lambda series: series.unique(),
        lambda series: series.unique(maintain_order=True),
    )


def reduction(name):
    options = {"ddof": 0} if name == "std" else {}
    return lambda kind, rows: (
        lambda column: aggregate(column, name),
        lambda series: getattr(series, name)(**options),
        lambda series: getattr(series, name.replace("arg", "arg_"))(**options),
    )


NUMBERS = ("int", "float")
CASES = {
    **{
        f"{work.__name__}-{kind}": (work, kind)
        for work in (above, sort, distinct)
        for kind in (*NUMBERS, "text")
    },
    "containing-text": (containing, "text"),
    **{
        f"{name}-{kind}": (reduction(name), kind)
        for name in ("sum", "mean", "std", "max", "argmax")
        for kind in NUMBERS
    },
}


def fastest(work, values):
    """The least CPU time of a few rounds, and the result."""
    times = []
    while len(times) < ROUNDS * 5 and (len(times) < ROUNDS or sum(times) < 0.2) and sum(times) < 3:
        started = time.process_time()
        result = work(values)
        times.append(time.process_time() - started)
    return min(times), result


def comparable(result):
    if isinstance(result, Selection):
        return np.frombuffer(result.buffer, np.uint32)[:1000].tolist()
    if hasattr(result, "__len__"):
        return len(result), [result[at] for at in range(min(len(result), 1000))]
    return pytest.approx(result)


@pytest.mark.parametrize("case", CASES)
def test_kernel_beside_pandas_and_polars(benchmark, polars, case):
    work, kind = CASES[case]
    values = columns(polars, kind, ROWS)
    ours, in_pandas, in_polars = map(fastest, work(kind, ROWS), values)
    expected = in_polars[1][:1000].to_list() if work is sort else comparable(in_polars[1])
    assert (ours[1] if isinstance(ours[1], int | float) else comparable(ours[1])) == expected

    fewer = zip(work(kind, ROWS // 10)[::2], columns(polars, kind, ROWS // 10)[::2], strict=True)
    tenth, polars_tenth = (fastest(*each)[0] for each in fewer)
    figure(
        f"{case}, {ROWS:,} rows",
        f"{ours[0] * 1e3:.1f} ms; {ours[0] / in_pandas[0]:.2f} of pandas {pd.__version__}; "
        f"{ours[0] / in_polars[0]:.2f} of Polars {polars.__version__}; "
        f"{ours[0] / tenth:.1f} times a tenth of the rows (Polars: {in_polars[0] / polars_tenth:.1f})",
        "under 1; 1.5; 12",
    )
    benchmark.pedantic(work(kind, ROWS)[0], (values[0],), rounds=ROUNDS * 2)
