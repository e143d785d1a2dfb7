import re
from types import SimpleNamespace

import pytest

from tests.support.columns import ids
from vakra_engine._core.builder import column_from_values
from vakra_engine._core.table import ToolFailure
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.regular_expressions import rows_matching


@pytest.mark.parametrize("pattern", ["(a|aa)+$", "(a|a)" * 40 + "$", "(?#[)(a|aa)+$(?#])"])
@pytest.mark.parametrize("opening", ["x", "é"])
def test_a_catastrophic_pattern_is_refused(pattern, opening, monkeypatch):
    monkeypatch.setattr(limits, "PATTERN_SECONDS", 0.05)
    with pytest.raises(ToolFailure, match="takes too long"):
        rows_matching(column_from_values([opening + "a" * 80 + "!"]), pattern)


@pytest.mark.parametrize(
    "pattern",
    [
        "a{4000000000}",
        "((a{999}){999}){999}",
        "(?x)((a{999}) {999}) {999}",
        "(?x)((a{999})#(\n{999})#(\n{999}",
    ],
)
def test_a_pattern_that_would_fill_memory_is_refused_before_it_is_compiled(pattern):
    with pytest.raises(ToolFailure, match="repeats more than"):
        rows_matching(column_from_values(["a"]), pattern)


@pytest.mark.parametrize(
    "pattern",
    ["[\0-\uffff]" * 2000, "(" * 3000 + ")" * 3000, "[z-a]", "a**", "(?L)a", "\\"],
    ids=lambda pattern: ascii(pattern[:9]),
)
def test_a_malformed_or_outsized_pattern_is_a_failure(pattern):
    with pytest.raises(ToolFailure):
        rows_matching(column_from_values(["a"]), pattern)


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize(
    ("pattern", "rows"), [("[[:alpha:]]+", [1]), ("(?:abd){e<=1}", [2]), (r"\d{4}-\d{2}", [3])]
)
def test_patterns_mean_what_they_mean_to_re(pattern, rows):
    assert ids(rows_matching(column_from_values(["abc", ":]", "abd{e<=1}", "2020-01"]), pattern)) == rows


@pytest.mark.parametrize("pattern", [r"\bm\b", r"\B", r"^\w+$", r"\W+", r"\s+", "ı+", "İ+"])
def test_letters_spaces_and_case_are_those_of_re_beyond_ascii(pattern):
    texts = ["", "m", "m²", "e\u0301", "हिन्दी", "\x1c", "i", "ı", "İ"]
    found = [row for row, text in enumerate(texts) if re.search(pattern, text, re.IGNORECASE)]
    assert ids(rows_matching(column_from_values(texts), pattern)) == found


def test_time_that_other_threads_use_is_not_charged_to_a_pattern(monkeypatch):
    clock, timeouts = [0.0], []

    def search(text, concurrent, timeout):
        """Needs 0.8 s of its own, and gets a fifth of the process's time."""
        timeouts.append(timeout)
        clock[0] += min(timeout / 5, 0.8)
        if timeout / 5 < 0.8:
            raise TimeoutError
        return True

    monkeypatch.setattr("time.thread_time", lambda: clock[0])
    monkeypatch.setattr("regex.compile", lambda *_, **__: SimpleNamespace(search=search))
    assert ids(rows_matching(column_from_values(["a" * 1000]), "a+")) == [0]
    assert clock[0] > limits.PATTERN_SECONDS


def test_running_out_of_memory_is_not_the_patterns_failure(monkeypatch):
    def search(*_, **__):
        raise MemoryError

    monkeypatch.setattr("regex.compile", lambda *_, **__: SimpleNamespace(search=search))
    with pytest.raises(MemoryError):
        rows_matching(column_from_values(["a" * 1000]), "a+")
