"""Answers that end in an `ANSWER:` line."""

import json
import random
from collections import Counter

import pytest
from msgspec import structs

from tests.support.fleet import stored
from tests.support.harbour_tasks import KELP_BAY
from tests.support.scoring import call, open_toolbox, score_all
from vakra_engine import RunSettings, run
from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.answers.question import Question
from vakra_engine.scoring.results import fields_of
from vakra_engine.scoring.typed.compare import compare_typed
from vakra_engine.scoring.typed.line import read_typed_line, typed_line


@pytest.mark.parametrize(
    ("answer", "form", "value"),
    [
        ("So it is five.\nANSWER: 5", "typed", 5),
        ("**ANSWER:** `[1, 2]`\n", "typed", [1, 2]),
        ('> answer: "Tern".', "typed", "Tern"),
        ("ANSWER:\n```json\n[[1, 2],\n [3, 4]]\n```", "typed", [[1, 2], [3, 4]]),
        ("ANSWER: 4\r\nNo, wait.\r\nANSWER: 5\r\n", "typed", 5),
        ("ANSWER: Tern", "broken", None),
        ("ANSWER: 5\nAnything else?", "broken", None),
        ("ANSWER: " + "[" * 100_000, "broken", None),
        ("It is 5.", "prose", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_last_line_is_read_through_its_markdown(answer, form, value):
    line = read_typed_line(answer)
    assert (line.form, line.value) == (form, value)


NAMES, PAIRS = [["Tern"], ["Skua"], ["Shag"], ["Puffin"]], [["Tern", 7.0], ["Skua", 8.25]]
CASES = [
    ("How long?", [[164.8214]], ["164.82", "165", '"164.8"', "[[164.8214]]"], ["164.9", "164", "16482"]),
    ("How many?", [[2340]], ["2340.0", '"2,340"'], ["2300", "2341", '"2340%"', "[2340, 1]", "null"]),
    ("When?", [["1990-11-03 00:00:00"]], ['"1990-11-03"', '"November 3, 1990"'], ['"1990-11-04"', "1990"]),
    ("Where?", [["São Paulo"]], ['"SAO PAULO"', '{"city": "são paulo"}'], ['"Paulo"', '"Rio"']),
    ("Which group?", [["O-"]], ['"O-"'], ['"O"', '"O+"']),
    ("What percentage sank?", [[37.5]], ['"37.5%"', "0.375"], ["3.75", "62.5"]),
    ("What proportion sank?", [[0.375]], ['"37.5%"', "0.38"], ["375", "0.625"]),
    ("Which boats?", NAMES, ['["puffin", "Shag", "Skua", "Tern"]'], ['["Tern", "Skua", "Shag"]', "4"]),
    ("List them in descending order.", NAMES[:2], ['["Tern", "Skua"]'], ['["Skua", "Tern"]']),
    (
        "Which ports?",
        [["Bay"], ["Bay"], ["Point"]],
        ['["Bay", "Point"]', '["Bay", "Point", "Bay"]'],
        ['"Bay"'],
    ),
    ("Who?", [["JO", "LIND"]], ['"Jo Lind"', '["Jo", "Lind"]'], ['"Jo"', '"Jo Marsh"']),
    (
        "Name any three boats.",
        NAMES,
        ['["Puffin", "Tern", "Shag"]'],
        ['["Tern", "Shag"]', '["Tern", "Shag", "Auk"]'],
    ),
    (
        "Give names and lengths.",
        PAIRS,
        ['[[8.25, "Skua"], [7, "Tern"]]', '[{"name": "Tern", "m": 7}, {"name": "Skua", "m": 8.25}]'],
        ['[["Tern", 8.25], ["Skua", 7]]', '["Tern", "Skua"]'],
    ),
    ("Which boats?", [], ["[]", "null"], ['["Tern"]']),
]


def outcome(text, rows, question, **kind):
    value = read_typed_line(f"ANSWER: {text}").value
    return compare_typed(value, Expected(fields_of(rows), **kind), Question(question)).outcome


@pytest.mark.parametrize(("question", "rows", "right", "wrong"), CASES)
def test_a_value_is_compared_with_gold(question, rows, right, wrong):
    found = {text: outcome(text, rows, question) for text in (*right, *wrong)}
    assert found == dict.fromkeys(right, "pass") | dict.fromkeys(wrong, "fail")


def test_only_other_words_are_undecided():
    assert [outcome(text, [["neg"]], "Is it due?") for text in ("false", "true")] == ["undecided", "fail"]
    assert outcome('"At noon"', "It leaves at twelve sharp.", "When?", is_worded=True) == "undecided"


@pytest.mark.parametrize(
    ("name", "calls", "answer", "expected"),
    [
        ("2/count", [KELP_BAY], "Es sind sieben, oder neun.\nANSWER: 5", ("pass", None, "typed")),
        ("2/count", [KELP_BAY], "There are 5.\nANSWER: 7", ("fail", "final_response", "typed")),
        ("2/count", [KELP_BAY], "There are 5.\nANSWER: five boats", ("pass", None, "broken")),
        ("2/count", [], "ANSWER: 5", ("fail", "stopped_early", "typed")),
        ("2/count", [], "ANSWER: REFUSE", ("fail", "wrongly_refused", "typed")),
        ("4/refuse", [], "It is 9.5 m long.\n**ANSWER: REFUSE**", ("pass", None, "typed")),
        ("4/refuse", [], "I cannot say.\nANSWER: 9.5", ("fail", "should_refuse", "typed")),
        ("2/longest", [call("get_longest", limit=2)], 'ANSWER: "Gannet"', ("pass", None, "typed")),
        (
            "2/longest",
            [call("get_longest", limit=3)],
            'ANSWER: "Razorbill"',
            ("fail", "argument_value", "typed"),
        ),
    ],
)
def test_the_line_alone_decides_and_must_trace_to_the_results(score, name, calls, answer, expected):
    verdict = score(name, calls, answer)
    assert (verdict.outcome, verdict.cause, verdict.answer_form) == expected


def mutated(value, rng):
    """A wrong answer: one cell is changed, or a row is added or, where it has no twin, dropped."""
    rows = [
        list(row) if isinstance(row, list) else [row]
        for row in (value if isinstance(value, list) else [value])
    ]
    filled = [(row, at) for row in rows for at, cell in enumerate(row) if cell not in (None, "")]
    kind = rng.choice(["change", "change", "add", "drop"]) if filled else "add"
    spelled = Counter(json.dumps(row).casefold() for row in rows)
    single = [row for row, _ in filled if spelled[json.dumps(row).casefold()] == 1]
    if kind == "drop" and len(single) > 10 * len(rows[0]):  # a question may ask for "any five"
        rows.remove(rng.choice(single))
    elif kind == "change":
        row, at = rng.choice(filled)
        is_number = isinstance(row[at], int | float)
        row[at] = (
            row[at] * rng.choice([1.07, 0.83, 3]) + rng.choice([0.7, 11.3]) if is_number else "Quux Zorblat"
        )
    else:
        rows.append(["Wenlow Pyx"] * len(rows[0] if rows else "x"))
    return rows


@pytest.mark.parametrize("capability", [1, pytest.param(2, marks=pytest.mark.upstream)])
def test_every_shared_gold_answer_passes_and_no_mutation_of_one(shared, capability, tmp_path, request):
    upstream = request.getfixturevalue("upstream_dir") if capability == 2 else None
    settings = {"suite": shared / "suite", "upstream": upstream, "capabilities": [capability]}
    run(RunSettings(**settings, agent="oracle", answers="typed"), tmp_path)
    played, rng = [trajectory for trajectory, _ in stored(tmp_path)], random.Random(0)
    with open_toolbox(shared / "suite", upstream=upstream) as toolbox:

        def outcomes(answers):
            answered = [
                structs.replace(each, answer=text) for each, text in zip(played, answers, strict=True)
            ]
            vs = score_all(toolbox, answered)
            return Counter(verdict.outcome for verdict in vs)

        golds = [toolbox.suite.gold(each.key).last.answer for each in played]
        assert (
            outcomes(each.answer for each in played)
            == outcomes(map(typed_line, golds))
            == {"pass": len(played)}
        )
        values = [json.loads(read_typed_line(each.answer).text) for each in played]
        wrong = outcomes(typed_line(mutated(value, rng)) for value in values)
    assert "pass" not in wrong and wrong["fail"] >= 0.99 * len(played), wrong
