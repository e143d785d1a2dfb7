"""What the forge asks, and what it leaves unasked."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.support.forging import records, write_database, write_pairs
from tests.support.model_server import ModelServer, say
from vakra_engine import Source, forge_suite
from vakra_engine.demo.run import SAMPLE

SNAPSHOT = Path(__file__).with_name("questions.txt")
TOWNS = [
    "Alder",
    "Birch",
    "Cedar",
    "Damson",
    "Elm",
    "Fir",
    "Gorse",
    "Hazel",
    "Ivy",
    "Juniper",
    "Kale",
    "Larch",
]


def asked(folder, name, header, row, count=12, **more):
    """The questions about one CSV file, whose rows `row` makes from a number and a name."""
    lines = [row(n, TOWNS[n % 12] + " Row" * (n // 12)) for n in range(count)]
    (folder / name).write_text("\n".join([header, *lines]))
    forge_suite(Source(folder / name, **{"tasks": 25, "capabilities": (2,)} | more), folder / "suite")
    return [task.query for task, _ in records(folder / "suite")]


def test_the_wording_is_that_of_the_snapshot(tmp_path):
    """After a deliberate change, run this with VAKRA_WRITE_SNAPSHOT=1 and read the difference."""
    source = Source(
        SAMPLE, SAMPLE / "pairs.json", documents=SAMPLE / "handbook.md", domain="ferries", tasks=15
    )
    forge_suite(source, tmp_path / "suite")
    lines = [" / ".join(turn.query for turn in gold.turns) for _, gold in records(tmp_path / "suite")]
    if os.environ.get("VAKRA_WRITE_SNAPSHOT"):
        SNAPSHOT.write_text("\n".join([*lines, ""]), "utf-8")
    assert lines == SNAPSHOT.read_text("utf-8").splitlines()


def test_columns_named_for_years_are_yearly_figures(tmp_path):
    questions = asked(
        tmp_path, "rainfall.csv", "Town Name,2021,2022", lambda n, s: f"{s},{n * 7.5},{90 - n * 3}"
    )
    assert all(re.search(r"\b202[12] rainfall figure\b", each) and "town" in each for each in questions)


def test_a_summary_tables_rows_are_called_by_their_label(tmp_path):
    header = "WARD,AGE_0_15,AGE_GE_16"
    questions = asked(tmp_path, "loans-by-ward-age.csv", header, lambda n, s: f"{s},{n * 7.5},{90.5 - n * 3}")
    assert all(re.search(r"\bwards?\b", each) and " by " not in each for each in questions)
    assert any("loans figure for age 0 to 15" in each for each in questions)


def test_a_number_that_names_is_only_looked_up(tmp_path):
    questions = asked(tmp_path, "buses.csv", "name,short_name", lambda n, s: f"{s},{n * n + 3}")
    assert all(re.match(r'(What is|Tell me) the short name of the bus "', each) for each in questions)


def test_the_ends_of_a_short_scale_are_not_asked_for(tmp_path):
    header = "name,kind,rating"
    questions = asked(tmp_path, "cafes.csv", header, lambda n, s: f"{s},{TOWNS[n % 4]},{n % 5 + 1}", 48)
    assert any("average rating" in each for each in questions)
    assert not any(re.search("is the (highest|lowest) rating", each, re.I) for each in questions)


@pytest.mark.parametrize(("units", "figure"), [("currency", "price"), ("unit", "quantity")])
def test_values_are_compared_only_within_one_currency_or_unit(tmp_path, units, figure):
    def row(n, name):
        return f"{name},{TOWNS[n % 4]},{['EUR', 'JPY', 'GBP'][n % 3]},{n * 13.5 + 2}"

    questions = asked(tmp_path, "goods.csv", f"name,kind,{units},{figure}", row, 48, tasks=60)
    compared = [each for each in questions if figure in each and 'good "' not in each]
    assert compared and all(re.search(rf'{units} "\w+"(?! or)', each) for each in compared)


def test_a_bullet_that_defines_a_term_gives_no_question(tmp_path):
    bullets = "- Alder Lite: Free edition\n- Seats: What a licence is counted in.\n- Support code: AX41\n"
    (tmp_path / "alder.md").write_text(f"# Alder\n\n{bullets}")
    more = {"documents": tmp_path / "alder.md", "capabilities": (4,)}
    questions = " ".join(
        asked(tmp_path, "tools.csv", "name,kind", lambda n, s: f"{s},{TOWNS[n % 3]}y", **more)
    )
    assert "support code" in questions and "lite" not in questions and "seats" not in questions


def test_a_pair_that_untidy_values_make_wrong_is_listed_with_its_reason(tmp_path):
    rows = [("Auk", "90", "ABZ "), ("Tern", "210", "ABZ "), ("Skua", "100", "OBN")]
    database = write_database(tmp_path / "b.sqlite", "CREATE TABLE b (name TEXT, hp TEXT, port TEXT)", b=rows)
    untidy = ["SELECT max(hp) FROM b", "SELECT count(*) FROM b WHERE port = 'ABZ'"]
    pairs = write_pairs(tmp_path / "pairs.json", *untidy, "SELECT hp FROM b WHERE name = 'Auk'")
    report = forge_suite(Source(database, pairs, tasks=0, capabilities=(2,)), tmp_path / "suite").domains[0]
    assert [(pair.number, pair.reason) for pair in report.rejected_pairs] == [
        (n, "untidy_values") for n in (1, 2)
    ]


def test_a_models_question_is_kept_only_if_a_program_confirms_it(tmp_path):
    written = {
        "Parking is free for ninety minutes.": ("How long is parking free?", "ninety minutes"),
        "The lifts are checked each spring.": ("When are the lifts checked?", "in April"),
        "Badges are kept by Odile Varga.": ("Does Odile Varga keep the badges?", "Odile Varga"),
        "The fire drill is held in Cedar.": ("Where is the fire drill held?", "Cedar"),
    }
    (tmp_path / "docs").mkdir()
    for number, text in enumerate(written):
        (tmp_path / f"docs/{number}.txt").write_text(text)

    def respond(request):
        found = [pair for text, pair in written.items() if text in request["messages"][-1]["content"]]
        return say(json.dumps(dict(zip(("question", "answer"), found[0], strict=True))) if found else "")

    (tmp_path / "towns.csv").write_text(
        "name,size\n" + "\n".join(f"{s},{n * 9 + 2}" for n, s in enumerate(TOWNS))
    )
    source = Source(tmp_path / "towns.csv", documents=tmp_path / "docs", tasks=4, capabilities=(4,))
    assert len(forge_suite(source, tmp_path / "plain").domains[0].documents_without_questions) == 4
    with ModelServer(respond=respond) as server:
        report = forge_suite(source, tmp_path / "suite", model=server.settings()).domains[0]
    assert "How long is parking free?" in [task.query for task, _ in records(tmp_path / "suite")]
    assert (report.from_passages.tasks, len(report.documents_without_questions)) == (1, 3)
    assert report.from_passages.rejected == {"not_a_span": 1, "no_question": 1, "in_both_sources": 1}


def test_a_name_that_is_no_word_is_avoided_and_reported(tmp_path, caplog):
    header = "name,colour,weight,qxtmr"
    questions = asked(
        tmp_path, "kites.csv", header, lambda n, s: f"{s},{TOWNS[n % 3]},{n * 7.5},{90.5 - n * 3}"
    )
    assert "colour" in " ".join(questions) and "qxtmr" not in " ".join(questions)
    assert "kites.qxtmr" in caplog.text


def test_dates_in_digits_flags_and_words_for_types_stay_out_of_questions(tmp_path):
    def row(n, name):
        return f"{name},2024{n % 12 + 1:02}15,{'YN-'[n % 3]},{n * 7.5}"

    questions = " ".join(asked(tmp_path, "stalls.csv", "name,date,organic,rent_decimal", row))
    assert "rent" in questions and not re.search("decimal|organic|(average|highest) date", questions)
