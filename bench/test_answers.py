"""How often the reader of prose answers is wrong or undecided, on labelled answers and with no judge."""

import json
from collections import Counter

import pytest

from bench.measure import figure, size
from tests.support.scoring import open_toolbox, played, score_all
from vakra_engine.data.records import Call, TaskKey
from vakra_engine.scoring.answers.check import check_answer
from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.answers.reading import Setting
from vakra_engine.scoring.results import Field

SYSTEMS = ("fid", "gpt35", "chatgpt", "gpt4", "newbing")


def rates(counts):
    """`counts` are by label and verdict."""
    right, wrong = (sum(n for (label, _), n in counts.items() if label == each) for each in ("pass", "fail"))
    decided = sum(n for (_, verdict), n in counts.items() if verdict != "undecided")
    return (
        f"{counts['fail', 'pass']:,} of {wrong:,} wrong ones pass ({counts['fail', 'pass'] / wrong:.1%}), "
        f"{counts['pass', 'fail']:,} of {right:,} right ones fail ({counts['pass', 'fail'] / right:.1%}), "
        f"{decided / counts.total():.1%} are decided"
    )


@pytest.mark.upstream
@pytest.mark.parametrize(("half", "first"), [("development", 0), ("held-out", 1)])
def test_answers_to_the_shared_tasks(shared, upstream_dir, half, first):
    cases = [
        json.loads(line) for line in (shared / "answers/cases.jsonl").read_bytes().splitlines()[first::2]
    ]
    trajectories = [
        played(
            TaskKey(case["capability_id"], case["domain"], case["uuid"]),
            [Call(each["name"], each["arguments"]) for each in case["calls"]],
            case["answer"],
        )
        for case in cases
    ]
    with open_toolbox(shared / "suite", upstream=upstream_dir) as toolbox:
        verdicts = [verdict.outcome for verdict in score_all(toolbox, trajectories)]
    counts = Counter(zip((case["label"] for case in cases), verdicts, strict=True))
    figure(f"Prose answers, the {half} half", rates(counts), "3%, 1% and 70%")
    assert "error" not in verdicts


def test_trivia_answers_that_people_labelled(shared):
    """Gold is one worded value, and there is no database to consult."""
    counts = Counter()
    for record in json.loads((shared / "answers/evouna/TQ.json").read_bytes())[: size(None, 50)]:
        gold = record["golden_answer"]
        if record.get("improper") or not isinstance(gold, str) or "/" in gold:  # a slash parts several
            continue
        expected = Expected([Field("", [gold])], is_worded=True)
        for system in SYSTEMS:
            answer, is_right = record.get(f"answer_{system}"), record.get(f"judge_{system}")
            if isinstance(answer, str) and isinstance(is_right, bool):
                verdict = check_answer(answer, expected, Setting(record["question"])).outcome
                counts["pass" if is_right else "fail", verdict] += 1
    figure("EVOUNA's TriviaQA answers with one gold value", rates(counts))
    assert counts["pass", "pass"] > counts["pass", "fail"]
