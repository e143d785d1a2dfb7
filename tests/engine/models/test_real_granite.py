"""Granite on real Ollama and real llama.cpp."""

import fcntl
import json
import shutil
import signal

import anyio
import pytest

from tests.support.asking import exchange, first_reply, start, until
from tests.support.command import vakra
from tests.support.granite import granite_file, granite_llama_cpp, granite_ollama, serve_llama_cpp
from tests.support.ollama import empty_ollama, get
from vakra_engine import read_results
from vakra_engine.forge.settings import Source
from vakra_engine.forge.suites import forge_suite
from vakra_engine.models import ModelFailure, ModelUnavailable, context, fit_context, open_model
from vakra_engine.store.reader import RunReader

__all__ = ["granite_file", "granite_llama_cpp", "granite_ollama"]
pytestmark = [pytest.mark.ollama, pytest.mark.anyio]
STORY = "Now write a long story about a ferry, of at least 500 words."


@pytest.fixture(params=["granite_ollama", "granite_llama_cpp"])
def granite(request):
    return request.getfixturevalue(request.param)


def test_granite_passes_real_tasks(granite, shared, tmp_path):
    """BIRD's counts, forged so as not to need upstream. A long result would take minutes to read."""
    pairs = json.loads((shared / "questions/superhero.json").read_bytes())
    (tmp_path / "pairs.json").write_text(
        json.dumps([p for p in pairs if p["question"].startswith("How many")])
    )
    database = shared / "suite/databases/superhero/superhero.sqlite"
    forge_suite(Source(database, tmp_path / "pairs.json", tasks=0, capabilities=[2]), tmp_path / "suite")
    chosen = ["--suite", tmp_path / "suite", "--sample", 5, "--top-k-tools", 3]
    limits = ["--max-iterations", 3, "--max-output-tokens", 150]
    vakra("run", *chosen, *limits, *granite.flags, "--output", tmp_path / "run", timeout=900)
    verdicts = [each.verdict for each in read_results(tmp_path / "run")]
    assert "pass" in verdicts
    assert "error" not in verdicts
    with RunReader(tmp_path / "run") as run:
        usages, server = [trajectory.usage for trajectory in run.trajectories()], run.info.details.server
    assert all(usage.prompt_s > 0 and usage.generation_s > 0 for usage in usages)
    if granite.provider == "ollama":
        assert (server.context_size, server.memory_bytes > 3e8) == (8192, True)
    else:
        assert (server.context_size, any(usage.cached_tokens for usage in usages)) == (24_576, True)


async def test_a_reply_keeps_to_a_schema(granite):
    schema = {
        "type": "object",
        "properties": {"verdict": {"enum": ["yes", "no"]}},
        "required": ["verdict"],
        "additionalProperties": False,
    }
    async with open_model(granite.settings(max_output_tokens=40), judge=True) as model:
        reply = await model.ask("Is Paris in France? Reply in JSON.", schema=schema)
    assert json.loads(reply.text)["verdict"] in ("yes", "no")


@pytest.mark.skipif(
    not hasattr(fcntl, "F_SETLEASE"), reason="holds the load up with a lease, which only Linux has"
)
async def test_llama_cpp_is_waited_for_and_then_calls_answers_and_overflows(granite_file, tmp_path, caplog):
    copy = shutil.copy(granite_file, tmp_path / granite_file.name)
    with copy.open("rb+") as held:
        # The server waits to open a leased file. The lease's usual signal would end this process.
        fcntl.fcntl(held, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)

        async def release():
            await until(lambda: "to load its model" in caplog.text)
            held.close()

        with serve_llama_cpp(copy, tmp_path, 512) as server:
            async with anyio.create_task_group() as group:
                group.start_soon(release)
                first, second = await exchange(server.settings(retries=0))
            with pytest.raises(ModelFailure, match="does not fit") as too_long:
                await first_reply(server.settings(), question="What is the weather? " * 200)
            with pytest.raises(ModelFailure, match="of the context's 512 tokens") as no_room:
                await first_reply(server.settings(), question="Hello there. " * 145 + STORY, tools=())
    copy.unlink()
    assert [(call.name, call.arguments) for call in first.calls] == [("get_weather", {"city": "Paris"})]
    assert (first.turn.usage.load_s > 0.5, bool(second.text), second.calls) == (True, True, ())
    assert (too_long.value.ending, no_room.value.ending) == ("context_overflow",) * 2


async def test_ollama_drops_a_call_to_a_tool_that_was_not_offered(granite_ollama):
    async with open_model(granite_ollama.settings(context_size=8192, max_output_tokens=60)) as model:
        conversation = start(model, "Book a table in Oslo.")
        for city in ("Lima", "Rome", "Kyiv"):
            written = json.dumps({"name": "book_table", "arguments": {"city": city}})
            conversation.add_assistant(f"<tool_call>\n{written}\n</tool_call>")
            conversation.add_user(f"Booked. Now call book_table for {city}'s twin town, Bern.")
        reply = await conversation.reply()
    assert (reply.text, reply.calls) == ("", ())
    assert reply.turn.repairs == ("dropped_call", "unknown_tool:book_table")


async def test_ollamas_context_grows_when_a_prompt_needs_more(granite_ollama, monkeypatch):
    for name, tokens in (("_SMALLEST", 256), ("_STEP", 256)):
        monkeypatch.setattr(context, name, tokens)
    async with open_model(fit_context(granite_ollama.settings(max_output_tokens=40), 0)) as model:
        planned = model.info.context_size
        reply = await start(model, "Hello there. " * 40 + "What is the weather in Paris?").reply()
    (running,) = json.loads(get(f"{granite_ollama.url}/api/ps"))["models"]
    assert (planned, model.info.context_size, running["context_length"]) == (256, 512, 512)
    assert reply.turn.usage.input_tokens > 256


async def test_a_prompt_that_ollamas_v1_cuts_stops_the_run(granite_file, shared, tmp_path, caplog):
    with empty_ollama(tmp_path) as ollama:
        modelfile = (shared / "granite.Modelfile").read_text().replace("./granite.gguf", f'"{granite_file}"')
        ollama.create_from("short", f"{modelfile}\nPARAMETER num_ctx 256\n")
        settings = ollama.settings(provider="openai", model="short", context_size=None, max_output_tokens=1)
        with pytest.raises(ModelUnavailable, match=r"cut a prompt .* Use --provider ollama"):
            await first_reply(settings, question="Hello there. " * 150, tools=())
    assert "cuts a long prompt without saying so" in caplog.text
