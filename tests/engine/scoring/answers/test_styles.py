"""Each answer follows gold's own call, so the verdict rests on its wording alone."""

import pytest

from tests.engine.scoring.answers.styles import STYLES
from tests.support.scoring import DOMAIN, call, open_toolbox, played, score_all, task, write_tasks
from vakra_engine.data.catalog import Catalog, Endpoint, row_arrays, write_catalog
from vakra_engine.data.records import TaskKey
from vakra_engine.scoring.answers.check import check_answer
from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.answers.reading import Setting
from vakra_engine.scoring.results import Field

OUTCOMES = {"right": {"pass"}, "wrong": {"fail"}, "open": {"undecided"}, "never": {"fail", "undecided"}}


@pytest.fixture(scope="module")
def toolbox(tmp_path_factory):
    root = tmp_path_factory.mktemp("styles")
    tasks = [
        task(2, name, style.question, [call(f"get_{name}")], style.rows) for name, style in STYLES.items()
    ]
    widths = {name: len(style.rows[0]) if style.rows else 1 for name, style in STYLES.items()}
    script = "".join(f"CREATE TABLE t_{name} ({', '.join('ab'[:width])});" for name, width in widths.items())
    write_tasks(root, tasks, script, {f"t_{name}": style.rows for name, style in STYLES.items()})
    endpoints = tuple(
        Endpoint(name=f"get_{name}", description="", sql=f"SELECT * FROM t_{name}", reply=row_arrays("rows"))
        for name in STYLES
    )
    write_catalog(root / "catalog" / f"{DOMAIN}.json", Catalog(endpoints=endpoints))
    with open_toolbox(root) as opened:
        yield opened


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, kind) for name, style in STYLES.items() for kind in OUTCOMES if getattr(style, kind)],
)
def test_an_answer_gets_the_verdict_of_its_kind(toolbox, name, kind):
    answers = getattr(STYLES[name], kind)
    trajectories = [played(TaskKey(2, DOMAIN, name), [call(f"get_{name}")], answer) for answer in answers]
    verdicts = dict(zip(answers, score_all(toolbox, trajectories), strict=True))
    assert all(verdict.matched for verdict in verdicts.values())
    astray = [
        f"{answer!r}: {verdict.outcome} {verdict.checks[-1].detail}"
        for answer, verdict in verdicts.items()
        if verdict.outcome not in OUTCOMES[kind]
    ]
    assert not astray, "\n".join(astray)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ("Crew: 12; draught: 3.5", "pass"),
        ("The draught is 3.5 and the crew is 12.", "pass"),
        ("Draught: 12; crew: 3.5", "undecided"),
        ("Its crew and draught are 12 and 3.5.", "pass"),
        ("Its draught and crew are 12 and 3.5.", "undecided"),
        ("3.5 and 12", "undecided"),
    ],
)
def test_the_cells_of_a_row_go_by_their_labels(answer, outcome):
    expected = Expected([Field("crew_size", [12]), Field("Draught", [3.5])])
    assert check_answer(answer, expected, Setting("Give its crew and draught.")).outcome == outcome


@pytest.mark.parametrize(
    ("gold", "answer", "outcome"),
    [
        ("Standard", "2, 3, Standard", "undecided"),
        ("Standard", "Standard\n1911", "undecided"),
        (46, "46, Rocketeer", "undecided"),
        ("Standard", "Standard, with 1911 orders", "pass"),
        (46, "Rocketeer was rented 46 times.", "pass"),
    ],
)
def test_a_bare_list_with_values_of_another_kind_does_not_say_which_is_meant(gold, answer, outcome):
    setting = Setting("What was it?", known=lambda _: {("rocketeer",): "other"})
    assert check_answer(answer, Expected([Field("", [gold])]), setting).outcome == outcome
