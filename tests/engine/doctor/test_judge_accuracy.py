import json

from tests.support.command import vakra
from tests.support.model_server import ModelServer, raw, say
from tests.support.scoring import judged_by
from vakra_engine.doctor.judge_accuracy import check_judge, labelled_answers

ANSWERS = {each.material["question"]: each for each in labelled_answers()}


def judge_that(verdict_of):
    def respond(request):
        known = ANSWERS.get(json.loads(request["messages"][-1]["content"])["question"])
        return say(json.dumps({"reason": "", "verdict": verdict_of(known) if known else "no"}))

    return ModelServer(respond=respond)


def test_the_labelled_answers_are_distinct_and_each_kind_has_both_labels():
    assert len(ANSWERS) == len(labelled_answers()) > 100
    kinds = {each.kind for each in ANSWERS.values()}
    assert len({(each.kind, each.right) for each in ANSWERS.values()}) == 2 * len(kinds)


def test_each_sort_of_mistake_is_counted_apart():
    slips = {("hedge", False): "yes", ("rows", True): "no", ("date", True): "unsure", ("date", False): "eh"}
    with judge_that(lambda each: slips.get((each.kind, each.right), "yes" if each.right else "no")) as server:
        findings, accuracy = check_judge(judged_by(server, "slips"))
    assert (accuracy.false_passes, accuracy.false_fails, accuracy.undecided) == (4, 2, 4)
    assert [each.status for each in findings] == ["ok", "warning", "ok", "ok"]
    assert "hedge 4" in findings[1].detail


def test_the_command_fails_a_judge_that_passes_everything():
    with judge_that(lambda _: "yes") as server:
        flags = ("--judge-model", "lenient", "--judge-base-url", server.url)
        report = json.loads(vakra("doctor", *flags, "--json", expect=1).stdout)
    measured = report["judge"]
    assert (measured["false_passes"], measured["false_fails"]) == (measured["wrong_answers"], 0)
    assert [each["check"] for each in report["checks"] if each["status"] == "failed"] == ["false passes"]


def test_a_judge_that_cannot_be_asked_is_not_measured():
    with ModelServer(respond=lambda _: raw({}, 401)) as server:
        [finding], accuracy = check_judge(judged_by(server))
    assert (finding.status, accuracy, len(server.requests)) == ("failed", None, 1)
