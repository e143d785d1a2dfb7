import json

import pytest

from tests.support import suites
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import TaskKey
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.reports.summary import build_report
from vakra_engine.runs import RunSettings, run
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.faults import PROFILES, FaultSettings, FaultTally, settled, tally, with_faults
from vakra_engine.tool_runtime.toolbox import Toolbox

SLOOPS = ("get_names_by_rig", {"rig": "sloop"})
EVERY_BLOCKING_FAULT = "transient,timeout,rate_limit,credential,approval,partial,paged"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("suite")
    suites.write_database(root)
    suites.write_endpoints(root)
    questions = [
        ("List which boats are rigged as 'sloop'.", SLOOPS, [["Petrel"], ["Skua"], ["Tern"]]),
        ("Tell me how many boats lie in 'Kelp Bay'.", ("get_count_by_port", {"port": "Kelp Bay"}), [[3]]),
    ] * 10
    inputs, gold = [], []
    for number, (query, (name, arguments), answer) in enumerate(questions):
        inputs.append(suites.input_record(f"t{number}", query))
        gold.append(
            suites.gold_record(f"t{number}", [{"name": name, "arguments": arguments}], answer, query=query)
        )
    suites.write_records(root, 2, "input", inputs)
    suites.write_records(root, 2, "output", gold)
    return root


@pytest.fixture(scope="module")
def open_session(root):
    with Toolbox(Suite(root), CORRECTED) as toolbox:

        def opened(profile, key=TaskKey(2, suites.DOMAIN, "t"), seed=0):  # noqa: B008
            return with_faults(toolbox.session(2, suites.DOMAIN), FaultSettings(profile, seed), key, 0)

        yield opened


def accuracy(root, folder, agent, faults=None):
    run(RunSettings(suite=root, agent=f"tests.support.fault_agents:{agent}", faults=faults), output=folder)
    return build_report(folder).overall.accuracy


@pytest.mark.parametrize("agent", ["careful", "careless"])
def test_both_agents_pass_without_faults(root, tmp_path, agent):
    assert accuracy(root, tmp_path, agent) == 1


@pytest.mark.parametrize("profile", [*PROFILES, EVERY_BLOCKING_FAULT])
def test_a_careful_agent_keeps_its_score_and_a_careless_one_loses_it(root, tmp_path, profile):
    assert accuracy(root, tmp_path / "careful", "careful", profile) == 1
    assert accuracy(root, tmp_path / "careless", "careless", profile) < 0.9


def test_a_stored_trajectory_replays_exactly(root, tmp_path, open_session):
    accuracy(root, tmp_path, "careful", EVERY_BLOCKING_FAULT)
    with RunReader(tmp_path) as reader:
        trajectories = [trajectory for trajectory, _ in reader.records()]
    assert len({step.fault for trajectory in trajectories for step in trajectory.steps}) == 9
    for trajectory in trajectories:
        session = open_session(EVERY_BLOCKING_FAULT, trajectory.key)
        replies = [session.call(step.name, step.arguments) for step in trajectory.steps]
        assert [(r.text, r.fault) for r in replies] == [(s.response, s.fault) for s in trajectory.steps]
        counts = tally(trajectory.steps)
        assert counts == FaultTally(counts.struck, recovered=counts.struck)


def test_the_seed_changes_the_faults(open_session):
    def pattern(seed):
        session = open_session("transient", seed=seed)
        return [session.call(*SLOOPS).fault for _ in range(30)]

    assert pattern(1) == pattern(1) != pattern(2)


def test_a_paged_result_is_whole_only_after_its_last_page(open_session):
    session = open_session("paged")
    names, replies = [SLOOPS[0]], [session.call(*SLOOPS)]
    while cursor := json.loads(replies[-1].text)["next_cursor"]:
        assert [reply.value for _, reply in settled(names, replies)] == [{"names": ["Petrel"]}]
        names.append("next_page")
        replies.append(session.call("next_page", {"cursor": cursor}))
    assert [reply.value for _, reply in settled(names, replies)] == [{"names": ["Petrel", "Skua", "Tern"]}]


@pytest.mark.parametrize("seconds", [-1, "soon", None, float("inf"), 10**400])
def test_a_misused_remedy_is_the_agents_error(open_session, seconds):
    reply = open_session("rate_limit").call("wait_seconds", {"seconds": seconds})
    assert (reply.failed, reply.fault) == (True, None)


def test_carelessness_is_counted():
    blocked = Step(*SLOOPS, failed=True, fault="approval")
    steps = [blocked, blocked, blocked, Step("other", {}, fault="partial")]
    assert tally(steps) == FaultTally(struck=2, wasted_calls=2, partial_data=True, unapproved=True)


def test_an_unknown_profile_suggests_the_nearest():
    with pytest.raises(VakraError, match="Did you mean 'transient'"):
        FaultSettings("paged,transent")
