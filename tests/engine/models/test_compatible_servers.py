"""What llama.cpp, Gemini and others report through OpenAI's protocol, and the shared cases as whole runs."""

import json

import pytest

from tests.support.asking import first_reply, in_order
from tests.support.fleet import stored, write_fleet
from tests.support.model_server import MODEL, ModelServer, Script, call, raw, say
from vakra_engine.models import ModelFailure, ModelUnavailable, model
from vakra_engine.models.scheduling import dispatch
from vakra_engine.runs import RunSettings, run

LOADING = raw({"error": {"message": "Loading model", "type": "unavailable_error", "code": 503}}, 503)
LISTING = raw({"data": [{"id": MODEL, "meta": {"n_ctx": 4096, "n_ctx_train": 32_768}}]})


def reply(usage, finish="stop", **more):
    return raw({"choices": [{"message": {"content": "9"}, "finish_reason": finish}], "usage": usage, **more})


@pytest.fixture
def quick_polls(monkeypatch):
    for module in (model, dispatch):
        monkeypatch.setattr(module, "LOADING_POLL_S", 0.005)


@pytest.mark.anyio
@pytest.mark.usefixtures("quick_polls")
async def test_llama_cpp_is_waited_for_and_its_full_context_is_an_overflow():
    cut = reply({"prompt_tokens": 4000, "completion_tokens": 96}, "length")
    script = Script(routes={"/v1/models": [*[LOADING] * 10, LISTING]})
    with ModelServer(script, respond=in_order(*[LOADING] * 30, cut)) as server:
        with pytest.raises(ModelFailure, match="4,000 of the context's 4,096") as failure:
            await first_reply(server.settings(retries=0))
        assert failure.value.ending == "context_overflow"


@pytest.mark.anyio
@pytest.mark.usefixtures("quick_polls")
@pytest.mark.parametrize("listing", [LOADING, LISTING])
async def test_a_load_that_never_ends_stops_the_run(listing, monkeypatch):
    for module in (model, dispatch):
        monkeypatch.setattr(module, "LOAD_TIMEOUT_S", 0.2)
    with ModelServer(Script([LOADING], routes={"/v1/models": [listing]})) as server:
        with pytest.raises(ModelUnavailable, match="did not load"):
            await first_reply(server.settings())
        assert bool(server.received) == (listing is LISTING)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("usage", "more", "recorded"),
    [
        ({"total_tokens": 1110}, {}, {"output_tokens": 1010, "reasoning_tokens": 1000, "cost": 0.00111}),
        ({"cost": 0.5}, {}, {"cost": 0.5}),
        ({"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, {}, {"cost": 2.5}),
        ({"prompt_cache_hit_tokens": 64}, {}, {"cached_tokens": 64}),
        ({"prompt_time": 0.5, "completion_time": 2}, {}, {"prompt_s": 0.5, "generation_s": 2}),
        (
            {},
            {"timings": {"cache_n": 90, "prompt_ms": 500.0, "predicted_ms": 250.0}},
            {"cached_tokens": 90, "prompt_s": 0.5, "generation_s": 0.25},
        ),
    ],
)
async def test_what_a_server_reports_is_recorded(usage, more, recorded):
    with ModelServer(
        Script([reply({"prompt_tokens": 100, "completion_tokens": 10, **usage}, **more)])
    ) as server:
        got = (await first_reply(server.settings(input_price=1, output_price=1))).turn.usage
    assert {name: getattr(got, name) for name in recorded} == pytest.approx(recorded)


@pytest.mark.parametrize(
    ("name", "outcome", "cause", "repair"),
    [
        ("call-in-reasoning", "pass", None, "text_call_recovered"),
        ("text-call-dialects", "pass", None, "text_call_recovered"),
        ("thought-channel", "pass", None, "reasoning_in_text"),
        ("provider-finish-reason", "pass", None, None),
        ("malformed-finish-reason", "fail", "malformed_call", None),
    ],
)
def test_a_shared_case_has_its_expected_result(shared, tmp_path, name, outcome, cause, repair):
    case = json.loads((shared / "cases" / "replies.json").read_text())[name]
    choices = json.dumps(case["replies"])
    # The case's one call is the last of this task's three.
    for theirs, ours in (("TOOL", "get_berths_by_island"), ("depot_name", "island"), ("358", "100000")):
        choices = choices.replace(theirs, ours)
    choices = json.loads(
        choices.replace("Cedar Yard handled", "It has")
        .replace("Cedar Yard", "Island 0")
        .replace("parcels", "berths")
    )
    first_hops = call("get_port_by_boat", boat="Boat 0"), call("get_island_by_port", port="Port 0")
    turns = in_order(*first_hops, *(raw({"choices": [choice]}) for choice in choices), say("Asked too often"))
    with ModelServer(respond=turns) as server:
        settings = server.settings(recover_text_calls="--recover-text-calls" in case.get("flags", ()))
        run(RunSettings(suite=write_fleet(tmp_path / "suite", 1), model=settings), tmp_path / "run")
    ((trajectory, verdict),) = stored(tmp_path / "run")
    assert (verdict.outcome, verdict.cause) == (outcome, cause)
    assert repair is None or any(repair in turn.repairs for turn in trajectory.turns)
