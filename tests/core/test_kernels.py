"""Each kernel against its plain Python twin, on seeded random columns."""

import json
import math
import re
import warnings
from array import array
from contextlib import nullcontext
from itertools import accumulate, islice

import pytest

from tests.core import reference
from tests.support.chains import PATTERNS, TEXTS
from tests.support.columns import ids, outcome, random_column, random_values, seeds
from vakra_engine._core import scratch, transforms
from vakra_engine._core.aggregates import aggregate
from vakra_engine._core.buffer import checksum
from vakra_engine._core.builder import column_from_values, table_from_columns
from vakra_engine._core.concatenation import concatenate
from vakra_engine._core.distinct import distinct_rows
from vakra_engine._core.filters import select_compared
from vakra_engine._core.like import select_like
from vakra_engine._core.responses import BlobInResponse, array_text, preview, refuse_blobs
from vakra_engine._core.row_ids import RowFinder
from vakra_engine._core.selection import Selection
from vakra_engine._core.sorting import sorted_rows
from vakra_engine._core.table import Column, Table, ToolFailure
from vakra_engine.tool_runtime.chaining.definitions import AGGREGATIONS
from vakra_engine.tool_runtime.chaining.regular_expressions import rows_matching

TEXT_MIXES = ["text", "text", "text nan", "text null", "text int", "text blob", "nan"]
NUMBER_MIXES = ["int", "float", "float nan", "int float"]


def expected(twin, *arguments):
    return outcome(twin, *arguments, failure=(TypeError, ValueError, OverflowError, re.error))


def actual(kernel, *arguments):
    def plain():
        result = kernel(*arguments)
        if isinstance(result, Selection):
            return ids(result)
        return result.to_list() if isinstance(result, Column) else result

    return outcome(plain, failure=(ToolFailure, OverflowError))


def test_columns_hold_their_values_and_infer_their_type():
    for rng in seeds(300):
        column, values = random_column(rng)
        assert repr([column[row] for row in range(len(column))]) == repr(values)
        assert repr(column.to_list()) == repr(values)
        assert repr(column.head(3).to_list()) == repr(values[:3])
        assert repr((column.inferred().dtype, column.inferred().to_list())) == repr(
            reference.inferred(values)
        )


def test_comparisons():
    for rng in seeds(500):
        column, values = random_column(rng)
        value = rng.choice([*values[:3], *random_values(rng, length=2), None, 2**64, -(2**70)])
        if isinstance(value, bytes):
            continue
        if type(value) is int and all(cell is None or type(cell) is float for cell in values):
            value = float(value)
        for condition in reference.COMPARISONS:
            arguments = (condition, value)
            assert actual(select_compared, column, *arguments) == expected(
                reference.compared, values, *arguments
            )


def test_contains_gives_the_answer_of_pythons_re():
    pieces = [*PATTERNS, *TEXTS, *"^$|.]}-", "\\.", "\\s", "\\W", "[^a]", "[]a]", "[z-a]", "\\n", "{"]
    for rng in seeds(1200):
        column, values = random_column(rng, TEXT_MIXES)
        pattern = "".join(rng.choices(pieces, k=rng.randrange(4)))
        with warnings.catch_warnings(action="ignore"):
            assert actual(rows_matching, column, pattern) == expected(
                reference.containing, values, pattern
            ), pattern


def test_like_finds_its_letters_far_into_a_text():
    for rng in seeds(300):
        texts = ["".join(rng.choices("aaaab.é\n", k=rng.randrange(30))) for _ in range(30)]
        pattern = "".join(rng.choices("%%%ab_é\n", k=rng.randint(1, 4)))
        assert ids(select_like(column_from_values(texts), pattern)) == reference.like(texts, pattern), pattern


def test_like():
    for rng in seeds(800):
        column, values = random_column(rng, TEXT_MIXES)
        pattern = "".join(rng.choices([*TEXTS, *"%%%%%%___.*\\\n" * 3], k=rng.randrange(6)))
        assert actual(select_like, column, pattern) == expected(reference.like, values, pattern), pattern


@pytest.mark.parametrize("ascending", [True, False])
def test_sort(ascending):
    for rng in seeds(400):
        column, values = random_column(rng)
        assert actual(sorted_rows, column, ascending) == expected(reference.sorted_rows, values, ascending)


def test_distinct():
    for rng in seeds(500):
        column, values = random_column(rng)
        assert ids(distinct_rows(column)) == reference.distinct_rows(values)
        limit = rng.randrange(5)
        assert ids(distinct_rows(column, limit)) == reference.distinct_rows(values)[:limit]


@pytest.mark.parametrize("values", [[7] * 900 + [8, 9], [7, 8, 9] * 300, ["a"] * 900 + [None, "b"]])
def test_the_first_distinct_values_may_come_early_or_late(values):
    for limit in range(5):
        assert (
            ids(distinct_rows(column_from_values(values), limit)) == reference.distinct_rows(values)[:limit]
        )


def test_an_anchored_pattern_reads_enough_of_a_long_text():
    for rng in seeds(300):
        texts = ["".join(rng.choices("abbé\n", k=rng.randrange(9))) for _ in range(60)]
        opens, closes = rng.choice(["^", ""]), rng.choice(["$", ""])
        bodies = ["".join(rng.choices("ab.", k=rng.randint(1, 4))) for _ in range(rng.randint(1, 3))]
        pattern = "|".join(f"{opens}{body}{closes}" for body in bodies)
        assert ids(rows_matching(column_from_values(texts), pattern)) == reference.containing(texts, pattern)


@pytest.mark.parametrize("mixes", [NUMBER_MIXES, None], ids=["numbers", "anything"])
def test_aggregates_agree_with_numpy_to_the_last_digit(mixes):
    for rng in seeds(250):
        column, values = random_column(rng, mixes) if mixes else random_column(rng)
        for operation in AGGREGATIONS:
            got, want = actual(aggregate, column, operation), expected(reference.aggregate, values, operation)
            # numpy leaves open which zero is the smaller.
            assert got == want or (operation in ("min", "max") and {got, want} == {"0.0", "-0.0"}), operation


def test_transforms():
    indexes = [0, 1, 2, 5, -1, -3, 99, -99, 2**70, -(2**70), None, True, 1.0]
    for rng in seeds(500):
        column, values = random_column(rng)
        calls = {
            "substring": rng.choices(indexes, k=2),
            "absolute": [],
            "date_part": [rng.choice(["%Y", "%m", "%d", "%H"])],
            "nan_as_null": [],
        }
        for name, arguments in calls.items():
            want = expected(getattr(reference, name), values, *arguments)
            assert actual(getattr(transforms, name), column, *arguments) == want, name


def test_concatenation():
    for rng in seeds(500):
        top, top_values = random_column(rng)
        bottom, bottom_values = (top.head(2), top_values[:2]) if rng.random() < 0.3 else random_column(rng)
        joined = concatenate(Table(("a",), (top,)), Table(("a",), (bottom,))).column("a")
        assert repr((joined.dtype, joined.to_list())) == repr(
            reference.concatenate(top_values, bottom_values)
        )


def test_columns_are_concatenated_by_name_in_whatever_order():
    top, bottom = table_from_columns({"a": [1], "b": ["x"]}), table_from_columns({"b": ["y"], "a": [2]})
    assert concatenate(top, bottom).to_dict() == {"a": [1, 2], "b": ["x", "y"]}


def test_a_null_column_stays_object_when_its_neighbour_holds_text():
    floats = table_from_columns({"a": [1.5], "b": [2.5]})
    objects = table_from_columns({"a": [None], "b": ["x"]})
    assert concatenate(floats, objects).to_dict() == {"a": [1.5, None], "b": [2.5, "x"]}


def spelled(value):
    return json.dumps(value, default=lambda blob: f"<blob of {len(blob)} bytes>")


def test_responses_are_spelled_as_json_dumps_spells_them():
    for rng in seeds(500):
        column, values = random_column(rng)
        name = rng.choice(TEXTS)
        detail = {"name": name, "dtype": type(values[0]).__name__ if values else "unknown"}
        whole = {
            "handle": name,
            "num_records": len(values),
            "key_details": [detail | {"first_3_values": values[:3]}],
        }
        table = Table((name,), (column,))
        assert preview(table, "first") == spelled(whole | {"handle": "first"})
        assert preview(table, name) == spelled(whole)
        assert array_text(column) == spelled(values)
        for rows in (3, len(values)):
            has_blobs = bytes in map(type, values[:rows])
            with pytest.raises(BlobInResponse) if has_blobs else nullcontext():
                refuse_blobs(column, rows)


def test_every_letter_is_escaped_at_every_place_of_a_long_text():
    texts = ["a" * at + chr(letter) + "b" * 9 for at in range(9) for letter in range(0x101)]
    assert array_text(column_from_values(texts)) == json.dumps(texts)


def test_rows_are_found_by_their_keys():
    for rng in seeds(300):
        known = rng.choice([random_values(rng, ["int"]), range(-2, 7), rng.sample(range(30), 20), [3, 4, 5]])
        keys = known if isinstance(known, range) else column_from_values(known)
        if len(set(known)) < len(known):
            with pytest.raises(ValueError, match="distinct"):
                RowFinder(keys)
            continue
        wanted = [*known[:20], *random_values(rng, ["int null"], rng.choice([0, 0, 5]))]
        rng.shuffle(wanted)
        finder, column = RowFinder(keys), column_from_values(wanted)
        finder.find(column, 0, 3)
        finder.find(column, 3)
        found, kept = finder.result()
        assert ids(found) == [known.index(each) for each in wanted if each in known]
        matched = [at for at, each in enumerate(wanted) if each in known]
        assert kept is None if len(matched) == len(wanted) else ids(kept) == matched


@pytest.mark.parametrize("pool", [range(-900, 900), [None, "b", "a", ""], [None, 2.5], [None], [0, 2**40]])
def test_many_rows_of_few_values_are_sorted(pool):
    (rng,) = islice(seeds(1), 1)
    values = rng.choices(pool, k=70_000)
    present, missing = ([at for at, each in enumerate(values) if (each is None) == side] for side in (0, 1))
    for ascending in (True, False):
        order = sorted(present, key=values.__getitem__, reverse=not ascending) + missing
        assert ids(sorted_rows(column_from_values(values), ascending)) == order


@pytest.mark.parametrize("pool", [[None, math.nan, "b", "a"], [math.nan, "a"], range(-5, 5), range(2000)])
def test_rows_of_narrow_keys_are_sorted_whether_picked_from_more_or_in_order_already(pool):
    for rng in seeds(20):
        values = rng.choices(pool, k=rng.choice([30, 700]))
        picked = rng.choices(range(len(values)), k=rng.choice([25, 256, 1500]))
        for ascending in (True, False):
            column = column_from_values(values).take(Selection(array("I", picked)))
            for _ in range(2):
                order = sorted_rows(column, ascending)
                assert ids(order) == reference.sorted_rows(column.to_list(), ascending)
                column = column.take(order)


def test_the_starts_of_sorted_texts_are_sorted_again():
    for rng in seeds(60):
        texts = ["".join(rng.choices("ab", k=rng.randrange(12))) for _ in range(rng.choice([20, 600]))]
        start, end = rng.choice([(0, -1), (0, 5), (1, None), (-3, None)])
        cut = transforms.substring(column_from_values(texts), start, end)
        assert ids(sorted_rows(cut, True)) == sorted(range(len(texts)), key=lambda at: texts[at][start:end])


def test_texts_with_long_common_openings_are_sorted():
    for rng in seeds(40):
        opening = "x" * rng.choice([0, 5, 6, 7, 14, 250, 300])
        texts = [opening + "".join(rng.choices("\0aé", k=rng.randrange(10))) for _ in range(400)]
        assert ids(sorted_rows(column_from_values(texts), True)) == sorted(range(400), key=texts.__getitem__)


def test_integers_that_round_to_one_float_keep_their_order_in_a_dictionary():
    numbers = [2**62 + offset for offset in range(40, 0, -1)]
    column = column_from_values([None, *numbers])
    assert ids(select_compared(column, "greater_than", 2**62 + 37)) == [1, 2, 3]


def plain_checksum(data):
    def mix(word):
        word = (word ^ word >> 32) * 0x9E3779B97F4A7C15 % 2**64
        return word ^ word >> 29

    result, whole = len(data), len(data) // 32 * 32
    for lane in range(4):
        sums = list(accumulate(array("Q", data[:whole])[lane::4], initial=0))
        result = mix(mix(result ^ sums[-1] % 2**64) ^ sum(sums) % 2**64)
    for byte in data[whole:]:
        result = mix(result ^ byte)
    return result


def test_checksums():
    for rng in seeds(100):
        data = rng.randbytes(rng.randrange(200))
        assert checksum(data) == plain_checksum(data)


@pytest.mark.parametrize("budget", [0, 5 * 2**20])
def test_buffers_past_the_memory_budget_work_from_scratch_files(budget, tmp_path, monkeypatch):
    values, files = [None, *range(600_000, 0, -1)], []
    monkeypatch.setattr(scratch, "PRIVATE_BYTES", budget)
    scratch.use_scratch_files(lambda: files.append(1) or tmp_path)
    try:
        column = column_from_values(values)
        floats = column.inferred()
        assert (floats[5], floats.is_loaded) == (values[5], False)
        assert ids(sorted_rows(floats, True)) == [*range(600_000, 0, -1), 0]
        assert ids(select_compared(column, "equal_to", 7)) == [values.index(7)]
        assert len(distinct_rows(floats)) == len(values)
        assert column.to_list() == values
    finally:
        monkeypatch.undo()
        scratch.use_scratch_files(lambda: tmp_path)
    assert files and not list(tmp_path.iterdir())
