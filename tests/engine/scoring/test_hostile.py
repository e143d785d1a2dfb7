"""Text that no model should write. Set VAKRA_FUZZ_ROUNDS for a longer search."""

import os
import random
import re

from tests.engine.scoring.answers.styles import STYLES
from tests.support.harbour_tasks import KELP_BAY, START
from tests.support.scoring import DOMAIN, call, played, read_every_way, score_all
from vakra_engine.data.records import TaskKey
from vakra_engine.scoring.answers.check import MAX_ANSWER_CHARS

ROUNDS = int(os.environ.get("VAKRA_FUZZ_ROUNDS", 2_000))
ANSWERS = [answer for style in STYLES.values() for kind in style[2:] for answer in kind]
PIECES = sorted({piece for answer in ANSWERS for piece in re.findall(r"\w+|\W", answer)})
PIECES += [
    "\ud800",
    "\0",
    "İ",
    "ſ",
    "K",
    "ı",
    "٣",
    "²",
    "1e99",
    "9" * 400,
    "1 mİllion",
    "ſep 1, 2000",
    "00:00",
]
PIECES += [
    '{"verdict":',
    '"yes"}',
    "{",
    "</think>",
    "<conclusion>",
    "score: ",
    "NaN",
    " or ",
    "(",
    ")",
    "\n1. ",
]
VALUES = [
    None,
    True,
    -1,
    5,
    10**400,
    1e308,
    float("nan"),
    "",
    "\ud800",
    START,
    "id",
    [],
    [[1]],
    [{}],
    {"a": [1]},
]


def test_no_text_breaks_a_parser():
    chance, outcomes = random.Random(ROUNDS), set()

    def noise(most):
        return chance.choice(["", " "]).join(chance.choices(PIECES, k=chance.randrange(most)))

    for _ in range(ROUNDS):
        style = chance.choice(list(STYLES.values()))
        answer = chance.choice([each for kind in style[2:] for each in kind])
        cut = chance.randrange(len(answer) + 1)
        text = answer[:cut] + noise(8) + answer[cut:]
        outcomes.add(read_every_way(text, style.rows, style.question))
        read_every_way(text, [[noise(4), chance.choice(VALUES[:9])], [answer, noise(3)]], noise(12))
    assert outcomes == {"pass", "fail", "undecided"}


def test_an_answer_past_the_limit_is_not_read(score):
    assert score("2/count", [KELP_BAY], "5 " * MAX_ANSWER_CHARS).outcome == "undecided"


def test_no_call_breaks_the_scorer(harbour):
    chance, trajectories = random.Random(0), []
    keys = harbour.suite.keys([1, 2, 3])
    for key in chance.choices(keys, k=ROUNDS // 4):
        tools = harbour.session(key.capability_id, DOMAIN, harbour.suite.task(key).start).tools
        calls = []
        for tool in chance.choices(tools, k=chance.randrange(4)):
            fitting = {"data_label": START, "key_name": "id", "condition": "equal_to", "operation": "add"}
            arguments = {
                name: fitting.get(name) or chance.choice(VALUES) for name in tool.input_schema["properties"]
            }
            calls.append(
                call(tool.name, **{**arguments, chance.choice([*arguments, "x"]): chance.choice(VALUES)})
            )
        trajectories.append(
            played(TaskKey(key.capability_id, DOMAIN, key.uuid), calls, chance.choice(["5", "Tern"]))
        )
    verdicts = score_all(harbour, trajectories)
    assert all((verdict.cause is None) == (verdict.outcome == "pass") for verdict in verdicts)
