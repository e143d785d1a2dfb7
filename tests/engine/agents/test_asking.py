"""A user's agent that asks the run's model through its episode."""

import asyncio
from contextlib import suppress

import pytest

from tests.engine.agents.test_environment import asks_the_model
from tests.support.fleet import write_fleet
from tests.support.model_server import ModelServer, Script, call, raw, say
from vakra_engine import ModelFailure, ModelTurn, RunOptions, RunSettings, Usage, VakraError, run
from vakra_engine.store.reader import RunReader

TURNS = (call("get_names_by_rig", rig="ketch"), say('ANSWER: "Fulmar"'))
TOO_LONG = raw({"error": {"message": "This model's maximum context length is 8192 tokens."}}, 400)


@pytest.mark.parametrize("provider", ["openai", "ollama"])
def test_a_function_sends_what_the_built_in_agent_does_and_shares_its_cache(suite_of, play, provider):
    suite = suite_of()
    with ModelServer(Script(list(TURNS))) as server:
        model = server.settings(provider, cache=True, input_price=1.0, output_price=1.0)
        own, verdict = play(suite, agent=asks_the_model, model=model)
        built_in, _ = play(suite, model=model)
    assert verdict.outcome == "pass" and own.usage.requests == 2 and own.usage.cost > 0
    assert [turn.cached for turn in built_in.turns] == [True, True] and own.steps == built_in.steps


@pytest.mark.parametrize("provider", ["openai", "ollama"])
def test_a_history_and_tools_of_the_agents_own_are_sent_in_the_servers_form(
    suite_of, play, provider, tmp_path
):
    async def agent(episode):
        made = {"id": "a", "type": "function", "function": {"name": "think", "arguments": '{"about": 1}'}}
        history = [
            {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
            {"role": "user", "content": "Well?"},
            {"role": "assistant", "content": None, "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "a", "content": "Thought."},
        ]
        return (await episode.ask(history, [{"type": "function", "function": {"name": "think"}}])).text

    with ModelServer(Script()) as server:
        play(suite_of(), agent=agent, model=server.settings(provider))
    (request,) = server.requests
    assert [message["role"] for message in request["messages"]] == ["system", "user", "assistant", "tool"]
    arguments = request["messages"][2]["tool_calls"][0]["function"]["arguments"]
    assert arguments == ({"about": 1} if provider == "ollama" else '{"about":1}')
    assert [tool["function"]["name"] for tool in request["tools"]] == ["think"]
    with RunReader(tmp_path / "run0") as reader:
        ((trajectory, _),) = reader.records()
        assert [each.content for each in reader.shown(trajectory.key, 0).prompt] == ["Be brief.", "Well?"]


def test_asking_the_same_again_gives_a_new_reply_whatever_the_cache_holds(suite_of, play):
    async def agent(episode):
        return " ".join([(await episode.ask("Pick one.", ())).text for _ in range(3)])

    numbers, suite = iter("123456"), suite_of()
    with ModelServer(respond=lambda _: say(next(numbers))) as server:
        model = server.settings(cache=True, temperature=1.0)
        assert [play(suite, agent=agent, model=model)[0].answer for _ in range(2)] == ["1 2 3"] * 2


def test_requests_made_at_once_count_towards_the_limit(suite_of, play_model):
    async def agent(episode):
        await asyncio.gather(*(episode.ask(f"Question {number}") for number in range(9)))

    trajectory, _, requests = play_model(suite_of(), say("Yes."), agent=agent, max_iterations=3)
    assert trajectory.ending == "step_limit" and len(requests) <= 3


async def recovers(episode):
    with suppress(ModelFailure):
        await episode.ask("Hello?")
    return "I can not answer."


async def wraps_the_failure(episode):
    try:
        await episode.ask("Hello?")
    except ModelFailure as failure:
        raise RuntimeError("the model failed") from failure


async def asks_in_a_group(episode):
    async with asyncio.TaskGroup() as group:
        group.create_task(episode.ask("Hello?"))


async def sends_a_bad_message(episode):
    await episode.ask([{"role": "tool", "tool_call_id": "lost", "content": ""}])


@pytest.mark.parametrize(
    ("agent", "turn", "ending"),
    [
        (recovers, TOO_LONG, "answered"),
        (wraps_the_failure, TOO_LONG, "context_overflow"),
        (asks_in_a_group, TOO_LONG, "context_overflow"),
        (recovers, raw({"error": {"message": "Something odd"}}, 400), "server_error"),
        (sends_a_bad_message, say("Yes."), "agent_error"),
    ],
)
def test_the_blame_for_a_failed_request(suite_of, play_model, agent, turn, ending):
    assert play_model(suite_of(), turn, agent=agent)[0].ending == ending


def test_a_missing_model_stops_the_run_even_if_the_agent_catches_everything(suite_of, play):
    async def agent(episode):
        with suppress(Exception):
            await episode.ask("Hello?")

    with pytest.raises(VakraError, match="Add --model"):
        play(suite_of(), agent=agent)


def test_a_function_that_is_not_async_is_refused(suite_of, play):
    with pytest.raises(VakraError, match="is not an async function"):
        play(suite_of(), agent=lambda episode: "")


async def keeps_its_spending_to_itself(episode):
    return "Yes."


async def records_a_cost(episode):
    episode.record(ModelTurn(usage=Usage(cost=1.0)))


@pytest.mark.parametrize(
    ("agent", "has_model", "is_seen"),
    [
        (asks_the_model, True, True),
        (records_a_cost, False, True),
        (keeps_its_spending_to_itself, False, False),
        (keeps_its_spending_to_itself, True, False),
    ],
)
def test_max_cost_stops_an_agent_or_says_that_it_cannot(tmp_path, caplog, agent, has_model, is_seen):
    with ModelServer(Script()) as server:
        model = server.settings(input_price=1e6, output_price=1e6) if has_model else None
        settings = RunSettings(suite=write_fleet(tmp_path / "suite", 4), agent=agent, model=model)
        result = run(settings, tmp_path / "run", RunOptions(max_cost=0.5))
    assert (result.finished, caplog.text.count("cannot see")) == ((1, 0) if is_seen else (4, 1))
