import pytest

from tests.support.columns import ids
from vakra_engine._core.builder import column_from_values
from vakra_engine._core.table import ToolFailure
from vakra_engine.tool_runtime.chaining import limits
from vakra_engine.tool_runtime.chaining.regular_expressions import rows_matching


@pytest.mark.parametrize("pattern", ["(a|aa)+$", "(a|a)" * 40 + "$"])
def test_a_catastrophic_pattern_is_refused(pattern, monkeypatch):
    monkeypatch.setattr(limits, "PATTERN_SECONDS", 0.05)
    with pytest.raises(ToolFailure, match="takes too long"):
        rows_matching(column_from_values(["x" + "a" * 80 + "!"]), pattern)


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
