import json
import math
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vakra_engine.data.helpers import json_array, json_outline
from vakra_engine.data.helpers.errors import InputChanged, TaskTooLarge, VakraError
from vakra_engine.data.helpers.json_array import JsonFile, LargeValue, iter_spans

RECORDS = [{"name": "Åsa 東京", "n": 1}, {"name": 'a "quoted" ] name', "n": 2.5}]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)
seeded = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def iter_records(path):
    return (record for record, _ in iter_spans(path))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_any_unicode_encoding_with_crlf_reads_like_a_clean_file(path, encoding):
    text = "\n\n" + json.dumps(RECORDS, indent=2, ensure_ascii=False) + "\n\n"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    found = list(iter_spans(path))
    assert [record for record, _ in found] == RECORDS
    assert [JsonFile(path).record_at(span) for _, span in found] == RECORDS
    assert [span.line for _, span in found] == [4, 8]


def test_json_lines_and_nan_are_read(path):
    path.write_text('{"a": NaN}\n\n{"a": 2}\n')
    first, second = iter_records(path)
    assert math.isnan(first["a"])
    assert second == {"a": 2}


@seeded
@given(
    records=st.lists(st.lists(values, max_size=3), max_size=6),
    window=st.integers(4, 40),
    ascii_only=st.booleans(),
)
def test_a_window_may_end_anywhere(path, monkeypatch, records, window, ascii_only):
    monkeypatch.setattr(json_outline, "CHUNK_BYTES", window)
    path.write_text(json.dumps(records, ensure_ascii=ascii_only, indent=1), encoding="utf-8")
    assert list(iter_records(path)) == records


@seeded
@given(at=st.integers(1, 80), cut=st.integers(0, 3), junk=st.binary(max_size=3), window=st.integers(4, 40))
def test_a_damaged_array_is_refused_exactly_when_json_refuses_it(path, monkeypatch, at, cut, junk, window):
    monkeypatch.setattr(json_outline, "CHUNK_BYTES", window)
    clean = json.dumps(RECORDS, ensure_ascii=False).encode()
    path.write_bytes(clean[:at] + junk + clean[at + cut :])
    try:
        expected = json.loads(path.read_bytes().decode())
    except ValueError:
        with pytest.raises(VakraError):
            list(iter_records(path))
    else:
        assert list(iter_records(path)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b'[\n {"a": 1},\n {"a": oops}\n]', "line 3, column 8: broken JSON"),
        (b'[{"a": 1}', "the file ends early"),
        (b'[{"a": 1}] x', "after the end"),
        (b'[\n{"a": "caf\xe9"}]', "line 2: the text is not valid UTF-8"),
        (b'[{"a": 1},\n]', "line 2, column 1: broken JSON .a comma before"),
        (b"```json\n[]\n```", "a Markdown code fence"),
        (b"// saved by hand\n[]", "a comment"),
        (b"[{'a': 1}]", "single quotes"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"\x1f\x8b\x08\x00", "gzip"),
        (b"[" * 200 + b"]" * 200, "nested more than 100"),
        (b"[" * 100_000, "nested more than 100"),
        (b"[" + b"9" * 10_000 + b"]", "too many digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_its_cause(path, content, message):
    path.write_bytes(content)
    with pytest.raises(VakraError, match=message) as refusal:
        list(iter_records(path))
    assert str(path) in str(refusal.value)


def in_parts(value):
    """Puts a value together again from its batches."""
    if not isinstance(value, LargeValue):
        return value
    members = [member for batch in value.batches() for member in batch]
    if value.kind == "object":
        return {key: in_parts(member) for key, member in members}
    return [*map(in_parts, members)] if value.kind == "array" else members[0]


awkward = st.recursive(
    st.integers() | st.text('"\\[]{},\né a', max_size=60),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('"\\,]k', max_size=3), inner),
    max_leaves=25,
)


@seeded
@given(
    records=st.lists(st.lists(awkward), max_size=3), chunk=st.integers(4, 40), indent=st.none() | st.just(1)
)
def test_a_large_value_in_batches_is_the_value_parsed_whole(path, monkeypatch, records, chunk, indent):
    monkeypatch.setattr(json_outline, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(json_array, "LARGE_BYTES", 50)
    content = json.dumps(records, ensure_ascii=False, indent=indent).encode()
    path.write_bytes(content)
    found = list(JsonFile(path).records())
    assert [in_parts(record) for record, _ in found] == records
    assert [span.line for _, span in found] == [1 + content.count(b"\n", 0, span.offset) for _, span in found]


def test_a_fault_deep_in_a_large_value_has_its_place(path):
    path.write_text("[[\n" + '"row",\n' * 200_000 + "NaN, oops]]")
    [(record, _)] = JsonFile(path).records()
    with pytest.raises(VakraError, match="line 200002, column 6: broken JSON"):
        list(record.batches())


def test_a_record_that_never_ends_is_refused(path):
    path.write_text('[\n{"a": "' + "x" * 2**20)
    with pytest.raises(VakraError, match=r"line 2, column 1: .*never ends"):
        list(iter_records(path))


def test_a_value_past_the_limit_is_not_parsed_whole(path, monkeypatch):
    monkeypatch.setattr(json_array, "MAX_PARSED_BYTES", 2**20)
    path.write_text(json.dumps([["x" * 1000] * 2000]))
    with pytest.raises(TaskTooLarge, match="line 1: a value is larger than 1 MB"):
        list(iter_records(path))


def test_a_file_that_changes_under_its_reader_is_noticed(path):
    path.write_text('[{"a": 1}]')
    file = JsonFile(path)
    [(_, span)] = file.records()
    path.write_text('[{"a": 2}] ')
    with pytest.raises(InputChanged):
        file.record_at(span)


def test_memory_follows_the_largest_record_not_the_file(path):
    path.write_text(json.dumps([{"text": "x" * 100_000}] * 400))
    tracemalloc.start()
    count = sum(1 for _ in iter_records(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400
    assert peak < path.stat().st_size / 5
