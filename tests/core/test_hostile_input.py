"""Whatever the core is handed, it gives a result or an exception. fuzz.sh runs this under sanitizers."""

import importlib
import pkgutil
from array import array
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.chains import PATTERNS
from tests.support.columns import ids, random_column, random_values, seeds
from vakra_engine import _core
from vakra_engine._core.builder import column_from_values, vectors_from_rows
from vakra_engine._core.distinct import distinct_rows
from vakra_engine._core.fingerprint import fingerprint
from vakra_engine._core.like import select_like
from vakra_engine._core.matching import match_results, same_result
from vakra_engine._core.patterns import AsciiPattern
from vakra_engine._core.responses import BlobInResponse, array_text
from vakra_engine._core.selection import Selection
from vakra_engine._core.sorting import sorted_rows
from vakra_engine._core.table import Column, Table, ToolFailure
from vakra_engine._core.vector import Vector
from vakra_engine.tool_runtime.chaining.definitions import AGGREGATIONS, CONDITIONS

REFUSALS = (TypeError, ValueError, LookupError, OverflowError, AttributeError, ToolFailure, BlobInResponse)
PROCESS_WIDE = ("limit_private_memory", "use_scratch_files")


def public_callables():
    modules = [
        importlib.import_module(f"{_core.__name__}.{each.name}")
        for each in pkgutil.iter_modules(_core.__path__)
    ]
    return [
        value
        for module in modules
        for name, value in vars(module).items()
        if callable(value)
        and not name.startswith("_")
        and value.__module__ == module.__name__
        and name not in PROCESS_WIDE
    ]


def damaged_vector(rng):
    (vector,) = vectors_from_rows(1, [[(value,) for value in random_values(rng)]])
    buffers = [bytearray(buffer) for buffer in vector.buffers]
    victim = rng.choice(buffers)
    if victim and rng.random() < 0.8:
        victim[rng.randrange(len(victim))] = rng.choice([0, 1, 4, 16, 0x80, 0xF7, 0xFF])
    else:
        del victim[rng.randrange(len(victim) + 1) :]
    return Vector(vector.layout, buffers)


def test_every_function_survives_any_arguments():
    callables = [*public_callables(), Column.take, Column.head, Column.inferred, Table.take, Table.inferred]
    returned = 0
    for rng in seeds(60):
        columns = [random_column(rng)[0] for _ in range(2)]
        with suppress(ValueError):
            columns.append(Column(damaged_vector(rng)))
        tables = [
            Table(("a", "b")[:width], (each,) * width, rng.random() < 0.5)
            for each in columns
            for width in (1, 2)
        ]
        tables.append(Table((), ()))
        rows = Selection(array("I", rng.choices([0, 0, 0, 1, 2, 2**32 - 1], k=rng.randrange(3))))
        others = [
            None,
            True,
            0,
            1,
            -1,
            2**64,
            1.5,
            "\ud800",
            b"",
            b"1,,-",
            rows,
            rows,
            tables,
            [None],
            (),
            {},
            len,
        ]
        others += [
            (None,),
            {"a": "$a$"},
            Vector(),
            AsciiPattern([]),
            [[(1,)]],
            [(0, [b"a"], 1)],
            *random_values(rng, length=3),
        ]
        others += [rng.choice(each) for each in (AGGREGATIONS, CONDITIONS, PATTERNS)] * 2
        for function in callables * 12:
            leading = rng.choice([columns, columns, tables, [tables], others])
            arguments = [
                rng.choice(leading),
                *(rng.choice(rng.choice([leading, others, others])) for _ in range(3)),
            ]
            with suppress(*REFUSALS):
                result = function(
                    *arguments[: rng.randrange(5)] if function is not vectors_from_rows else (1, arguments)
                )
                for column in result.columns if isinstance(result, Table) else [result]:
                    if isinstance(column, Column):
                        assert len(column.to_list()) == len(column)
                        assert array_text(column).isascii()
                returned += 1
    assert returned > 100


def test_a_table_matches_its_own_rows_in_any_order_and_no_fewer():
    for rng in seeds(100):
        column, values = random_column(rng)
        columns = (column, column_from_values(random_values(rng, length=len(values))))
        table = Table(("a", "b"), columns)
        order = array("I", rng.sample(range(len(values)), len(values)))
        shuffled = table.take(Selection(order))
        assert fingerprint(table) == fingerprint(shuffled)
        other = Table(table.names, (column, column_from_values(random_values(rng, length=len(values)))))
        assert same_result(table, other) == same_result(other, shuffled)
        if values:
            fewer, apart = table.take(Selection(order[1:])), [Table(("a",), (each,)) for each in columns]
            assert match_results([table, *apart], [fewer, shuffled], together=True) == [1, 1, 1]


def test_a_vector_comes_back_from_its_buffers():
    for rng in seeds(100):
        values = random_values(rng)
        (vector,) = vectors_from_rows(1, [[(value,) for value in values]])
        restored = Vector(vector.layout, [bytes(buffer) for buffer in vector.buffers])
        assert repr(Column(restored).to_list()) == repr(values)


def test_codes_outside_the_dictionary_are_refused():
    (vector,) = vectors_from_rows(1, [[("a",), ("b",)]])
    with pytest.raises(ValueError, match="do not fit together"):
        Vector(vector.layout, [array("I", [0, 2]), *vector.buffers[1:]])


def test_rows_outside_a_column_are_refused():
    with pytest.raises(ValueError, match="among 2 rows"):
        column_from_values([1, 2]).take(Selection(array("I", [2])))


def test_a_long_chain_of_selections_does_not_exhaust_the_stack():
    column, swap = column_from_values([1, 2]), Selection(array("I", [1, 0]))
    for _ in range(100_001):
        column = column.take(swap)
    assert column.to_list() == [2, 1]


def test_a_like_pattern_that_is_too_costly_is_refused():
    with pytest.raises(ToolFailure, match="takes too long"):
        select_like(column_from_values(["a" * 200_000]), "%a" * 4000 + "b")


def test_threads_can_share_a_column_that_is_not_yet_composed():
    count = 50_000
    backwards = Selection(array("I", reversed(range(count))))
    base = column_from_values([None, *range(1, count)])
    with ThreadPoolExecutor(4) as pool:
        for _ in seeds(5):
            column = base.take(backwards).take(backwards)
            orders = [pool.submit(sorted_rows, column, True) for _ in range(3)]
            assert len(distinct_rows(column)) == count
            assert all(ids(order.result()) == [*range(1, count), 0] for order in orders)
