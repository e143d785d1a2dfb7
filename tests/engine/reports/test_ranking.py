import pytest
from rich.console import Console

from tests.support.stored_runs import result, store_run
from vakra_engine.reports.plot import text_lines, trade_offs
from vakra_engine.reports.ranking import boards
from vakra_engine.reports.summary import build_report
from vakra_engine.reports.terminal import print_leaderboard
from vakra_engine.store.records import Usage


@pytest.fixture
def standing(tmp_path):
    def store(name, passes, tasks=range(10), *, each=None, **info):
        results = [result(task, "pass" if task < passes else "fail", **each or {}) for task in tasks]
        return build_report(store_run(tmp_path / name, results, **{"suite_digests": {"2/books": "a"}} | info))

    return store


def test_only_runs_of_the_same_tasks_and_contents_are_ranked_together(standing):
    runs = [
        standing("sample", 10, range(3)),
        standing("another sample", 10, range(1, 4)),
        standing("full", 4),
        standing("on a copy", 6, reversed(range(10)), suite="/elsewhere"),
        standing("edited", 9, suite_digests={"2/books": "b"}),
        standing("official", 9, rules="official"),
        standing("rerun", 10, failed_in="full"),
    ]
    found = boards(runs)
    assert [[run.title for run in board.runs] for board in found] == [
        ["on a copy", "full"],
        ["edited"],
        ["official"],
        ["sample"],
        ["another sample"],
        ["rerun (chosen by failure)"],
    ]
    assert [board.ranked for board in found] == [True] * 5 + [False]
    assert found[3].title.endswith(": 3 tasks") and "differ from those above" in found[4].title


def test_tasks_whose_ids_have_the_same_parts_are_not_ranked_together(tmp_path):
    ids = {"one": ["ships/1", "ports/2"], "other": ["ships/2", "ports/1"]}
    runs = [build_report(store_run(tmp_path / name, map(result, ids[name]))) for name in ids]
    assert [len(board.runs) for board in boards(runs)] == [1, 1]


def test_the_plot_marks_the_runs_that_no_other_beats(standing):
    figures = {"large": (9, 30.0), "wasteful": (5, 10.0), "small": (6, 0.3)}
    runs = [standing(name, passes, each={"duration_s": time}) for name, (passes, time) in figures.items()]
    [plot] = trade_offs(runs)
    assert "time" in plot.title and plot.logarithmic
    assert [(point.run.title, point.on_frontier) for point in plot.points] == [
        ("large", True),
        ("small", True),
        ("wasteful", False),
    ]
    drawn = list(text_lines(plot))
    assert drawn[0] == " 90% |" + " " * 55 + "A" and drawn[6] == "     |B"
    assert "C  wasteful: 50.0% at 10.0 s" in drawn


def test_the_servers_figures_stand_beside_accuracy_and_unknown_ones_are_not_zero(standing):
    usage = Usage(1000, 100, 0.002, 1, 800, 25, prompt_s=0.5, generation_s=4.0, load_s=0.3)
    timed = standing("timed", 7, each={"usage": usage}, details={"server": {"memory_bytes": 5_200_000_000}})
    silent = standing("silent", 3, each={"usage": Usage(1000, 100, 0.001)})
    assert (timed.work.prompt_tokens_per_s, timed.work.generation_tokens_per_s) == (400, 25)
    console = Console(width=120, record=True)
    print_leaderboard([silent, timed], console)
    text = console.export_text()
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert "timed 70.0% 80.0% 25.0% 400 25.0 3.0 s 5.2 GB" in rows and "silent 30.0% - - - - - -" in rows
    assert "Accuracy against the cost of a task" in text
