import textwrap

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.documents import write_documents
from tests.support.suites import input_record, write_chaining_suite
from vakra_engine.agents.answers import typed_value
from vakra_engine.agents.shortening import MAX_HISTORY_CHARS, shorten_history
from vakra_engine.agents.user_agent import load_agent
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.runs import task_runner
from vakra_engine.tool_runtime.endpoints.source import EndpointSession


@pytest.fixture
def own(tmp_path):
    def write(source):
        (tmp_path / "mine.py").write_text(textwrap.dedent(source), encoding="utf-8")
        return f"{tmp_path / 'mine.py'}:agent"

    return write


def test_the_oracle_answers_from_the_tools_and_not_from_gold(suite_of, play):
    trajectory, verdict = play(suite_of(answer=[["Albatross"]]), agent="oracle")
    assert trajectory.answer == "Fulmar" and verdict.matched


def test_the_oracle_refuses_where_gold_does(suite_of, play):
    trajectory, verdict = play(suite_of(4, calls=[], answer="I can not answer."), agent="oracle")
    assert (trajectory.steps, verdict.outcome) == ((), "pass")


def test_the_oracle_follows_an_old_tool_name(suite_of, play):
    old = {"name": "get_names_by_rig_v1_harbour_names_by_rig_get", "arguments": {"rig": "ketch"}}
    trajectory, verdict = play(suite_of(calls=[old]), agent="oracle")
    assert (trajectory.steps[0].name, verdict.outcome) == ("get_names_by_rig", "pass")


def test_the_oracle_does_not_pass_gold_whose_tool_is_gone(suite_of, play):
    _, verdict = play(suite_of(calls=[{"name": "get_lost", "arguments": {}}]), agent="oracle")
    assert verdict.cause == "broken_gold"


def test_lexical_does_the_same_with_or_without_gold(suite_of, play):
    suite = suite_of()
    with_gold, verdict = play(suite, agent="lexical")
    next(suite.glob("train/*/output/*.json")).unlink()
    without, _ = play(suite, agent="lexical")
    assert verdict.outcome == "pass" and (with_gold.steps, with_gold.answer) == (
        without.steps,
        without.answer,
    )


def test_lexical_filters_a_table_by_the_questions_literals(tmp_path, play):
    suite = write_chaining_suite(tmp_path / "suite")
    path = next(suite.glob("train/*/input/*.json"))
    path.write_text(path.read_text().replace("How many sloops are there?", "How many have the rig 'sloop'?"))
    trajectory, _ = play(suite, agent="lexical")
    assert [step.name for step in trajectory.steps] == ["filter_data", "aggregate_data"]
    assert trajectory.answer == "3"


def test_lexical_keeps_to_a_plain_policy(suite_of, play):
    policy = "Use document retrievers to answer questions. Do not use any other type of tool."
    record = input_record("t", "Which boats are rigged as 'ketch'?", additional_instructions=policy)
    trajectory, _ = play(suite_of(4, record), agent="lexical")
    assert (trajectory.steps, trajectory.answer) == ((), "I can not answer.")


@pytest.mark.parametrize("faults", ["paged", "partial"])
def test_lexical_reads_passages_that_a_fault_has_wrapped(suite_of, play, faults):
    suite = write_documents(suite_of(4, input_record("t", "Query the harbour: when does the café close?")))
    trajectory, _ = play(suite, agent="lexical", faults=faults)
    assert trajectory.steps[0].fault == faults and trajectory.answer.startswith("Café")


def test_an_own_class_can_call_tools_at_once_and_report_its_usage(suite_of, play, own):
    source = """
        import asyncio
        from vakra_engine import ModelTurn, Usage

        class agent:
            async def __call__(self, episode):
                episode.record(ModelTurn(usage=Usage(input_tokens=7, cost=0.5)))
                calls = (episode.call(episode.tools[0].name, {"rig": rig}) for rig in ("ketch", "sloop"))
                first, _ = await asyncio.gather(*calls)
                return first.response
    """
    trajectory, verdict = play(suite_of(), agent=own(source))
    assert [step.arguments["rig"] for step in trajectory.steps] == ["ketch", "sloop"]
    assert (verdict.outcome, trajectory.usage.cost) == ("pass", 0.5)


@pytest.mark.parametrize(
    ("last_line", "ending"),
    [
        ("raise KeyError(os.environ['MY_API_KEY'])", "agent_error"),
        ("raise SystemExit", "agent_error"),
        ("(task := asyncio.create_task(asyncio.sleep(9))).cancel(); await task", "agent_error"),
        ("episode.record(ModelTurn(usage=Usage('many')))", "agent_error"),
        ("episode.record(ModelTurn(usage=Usage(cost=float('nan'))))", "agent_error"),
        ("await asyncio.sleep(60)", "timeout"),
        ("with contextlib.suppress(BaseException): await asyncio.sleep(60)", "timeout"),
        ("while True: await episode.call('nothing', {})", "step_limit"),
    ],
)
def test_an_agent_that_goes_wrong_keeps_its_calls(suite_of, play, own, monkeypatch, last_line, ending):
    monkeypatch.setenv("MY_API_KEY", "sk-the-secret-key-0123456789")
    source = f"""
        import asyncio, contextlib, os
        from vakra_engine import ModelTurn, Usage
        async def agent(episode):
            await episode.call("get_names_by_rig", {{"rig": "ketch"}})
            {last_line}
    """
    timeout_s = 2 if ending == "timeout" else 300
    trajectory, verdict = play(suite_of(), agent=own(source), timeout_s=timeout_s, max_iterations=5)
    assert (trajectory.ending, verdict.matched) == (ending, True)
    assert verdict.outcome != "pass" and "secret" not in trajectory.error
    assert ending != "agent_error" or trajectory.error.endswith("mine.py, line 6)")


def test_the_deadline_stands_still_during_a_tool_call(suite_of, play, monkeypatch):
    real = EndpointSession.acall

    async def slowly(*given):
        await anyio.sleep(0.6)
        return await real(*given)

    async def agent(_, episode, typed):
        return (await episode.call("get_names_by_rig", {"rig": "ketch"})).response

    monkeypatch.setattr(EndpointSession, "acall", slowly)
    monkeypatch.setattr(task_runner, "oracle", agent)
    assert play(suite_of(), agent="oracle", timeout_s=0.5)[1].outcome == "pass"


def test_whatever_an_agent_hands_over_can_be_read_back(suite_of, play, own):
    source = """
        import numpy
        from vakra_engine import ModelTurn, Usage

        async def agent(episode):
            episode.record(ModelTurn(None, usage=Usage(None, numpy.int64(3))))
            for arguments in (None, '{"rig": ', {"rig": {1j}}):
                assert (await episode.call("get_names_by_rig", arguments)).failed
            arguments = {"rig": numpy.str_("ketch"), "spare": [numpy.int64(2)]}
            step = await episode.call("get_names_by_rig", arguments)
            arguments["spare"].clear()
            return step.response
    """
    trajectory, verdict = play(suite_of(), agent=own(source))
    assert [step.malformed for step in trajectory.steps] == ["None", '{"rig": ', "{'rig': {1j}}", None]
    assert trajectory.steps[-1].arguments == {"rig": "ketch", "spare": [2]}
    assert (verdict.outcome, trajectory.usage.output_tokens) == ("pass", 3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def agent(episode): ...", "is not an async function"),
        ("async def agant(episode): ...", "Did you mean 'agant'"),
        ("import no_such_library", "no_such_library"),
        ("async def agent(:", "SyntaxError"),
    ],
)
def test_an_agent_that_cannot_be_loaded_is_explained(own, source, message):
    with pytest.raises(VakraError, match=message):
        load_agent(own(source))


def test_a_misspelt_built_in_agent_gets_a_suggestion():
    with pytest.raises(VakraError, match="Did you mean 'oracle'"):
        load_agent("orcale")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 900), st.integers(0, 60_000)), min_size=1, max_size=120))
def test_a_shortened_history_fits_and_keeps_its_latest_turn(lengths):
    turns = [
        (f"{number:03}" + "q" * asked, "a" * answered) for number, (asked, answered) in enumerate(lengths)
    ]
    kept = shorten_history(turns)
    assert sum(len(text.partition(" [cut")[0]) for turn in kept for text in turn) <= MAX_HISTORY_CHARS
    assert kept[-1][0][:3] == turns[-1][0][:3]


@pytest.mark.parametrize(
    ("values", "typed"),
    [
        ([{"count": 3}], 3),
        ([{"names": ["a", None]}], ["a", None]),
        ([{"boats": [{"name": "a", "size": 1}]}], [["a", 1]]),
        ([{"name": "a", "size": 1}], [["a", 1]]),
        ([[["a"], ["b"]], [[1], [2]]], [["a", 1], ["b", 2]]),
        ([["a", "b"], 7], [["a", "b"], [7]]),
        ([{"names": []}], []),
    ],
)
def test_results_take_the_shape_of_a_typed_answer(values, typed):
    assert typed_value(values) == typed


def test_the_oracle_gives_typed_answers_when_asked(suite_of, play):
    trajectory, verdict = play(suite_of(), agent="oracle", answers="typed")
    assert (trajectory.answer, verdict.outcome) == ('ANSWER: "Fulmar"', "pass")
