"""Text that no model should write. Set VAKRA_FUZZ_SECONDS for a longer search."""

import re
from itertools import chain

from tests.engine.scoring.answers.styles import STYLES
from tests.support.columns import seeds
from tests.support.harbour_tasks import KELP_BAY, START
from tests.support.scoring import DOMAIN, call, played, read_every_way, score_all
from vakra_engine.scoring.answers.check import MAX_ANSWER_CHARS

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


def noise(chance, most):
    return chance.choice(["", " "]).join(chance.choices(PIECES, k=chance.randrange(most)))


def test_no_text_breaks_a_parser():
    outcomes = set()
    for chance in seeds(1_500):
        style = chance.choice(list(STYLES.values()))
        answer = chance.choice([each for kind in style[2:] for each in kind])
        cut = chance.randrange(len(answer) + 1)
        text = answer[:cut] + noise(chance, 8) + answer[cut:]
        outcomes.add(read_every_way(text, style.rows, style.question))
        rows = [[noise(chance, 4), chance.choice(VALUES[:9])], [answer, noise(chance, 3)]]
        read_every_way(text, rows[: chance.randrange(3)], noise(chance, 12))
        words = [*style.question.split(), *map(str, chain(*style.rows)), *chance.choices(PIECES, k=5)]
        read_every_way(
            " ".join(chance.sample(words, chance.randrange(len(words)))), style.rows, style.question
        )
    assert outcomes == {"pass", "fail", "undecided"}


def test_an_answer_past_the_limit_is_not_read(score):
    assert score("2/count", [KELP_BAY], "5 " * MAX_ANSWER_CHARS).outcome == "undecided"


def test_no_call_breaks_the_scorer(harbour):
    keys = harbour.suite.keys([1, 2, 3])
    for chance in seeds(5):
        verdicts = score_all(
            harbour, [wild_calls(harbour, key, chance) for key in chance.choices(keys, k=100)]
        )
        assert all((verdict.cause is None) == (verdict.outcome == "pass") for verdict in verdicts)


def wild_calls(harbour, key, chance):
    tools = harbour.session(key.capability_id, DOMAIN, harbour.suite.task(key).start).tools
    fitting = {"data_label": START, "key_name": "id", "condition": "equal_to", "operation": "add"}
    calls = []
    for tool in chance.choices(tools, k=chance.randrange(4)):
        names = tool.input_schema["properties"]
        arguments = {name: fitting.get(name) or chance.choice(VALUES) for name in names}
        calls.append(call(tool.name, **{**arguments, chance.choice([*names, "x"]): chance.choice(VALUES)}))
    return played(key, calls, chance.choice(["5", "Tern", chance.choice(ANSWERS)]))
