import json
from itertools import groupby

import pytest

from tests.support.command import vakra
from tests.support.fleet import fleet_script, stored, write_fleet
from tests.support.model_server import ModelServer, Script, raw
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.runs import RunOptions, RunSettings
from vakra_engine.runs.sweep import run_sweep
from vakra_engine.runs.sweep.file import read_sweep
from vakra_engine.runs.sweep.grid import expand, labels
from vakra_engine.store.reader import RunReader

FILE = """
suite = "fleet"
trials = 2
sample = 6
models = ["qwen3:8b", "hf.co/org/model", { provider = "openai", model = "org/big", temperature = 1 }]
agents = ["lexical"]

[vary]
top-k-tools = [32, 128]
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return write_fleet(tmp_path_factory.mktemp("fleet"), 50, domains=2)


def test_local_models_take_turns_while_a_hosted_one_runs(suite, tmp_path):
    with ModelServer(fleet_script(50, models=("a", "b"))) as local, ModelServer(fleet_script(50)) as hosted:
        models = [local.settings("ollama", model="a"), local.settings("ollama", model="b"), hosted.settings()]
        runs = [RunSettings(suite=suite, model=model) for model in models]
        result = run_sweep(runs, tmp_path)
        events = local.stats()["events"]
        assert run_sweep(runs, tmp_path).complete and local.stats()["events"] == events
    assert [run.result.finished for run in result.runs] == [100] * 3
    assert events == [["load", "a"], ["unload", "a"], ["load", "b"], ["unload", "b"]] * 2
    turns = [
        {r["messages"][0]["content"] for r in turn}
        for _, turn in groupby(local.requests, lambda r: r["model"])
    ]
    assert len(turns) == 4 and turns[0] == turns[1]
    assert hosted.received[0].at < local.received[100].at
    with RunReader(result.folders[0]) as reader:
        assert (server := reader.info.details.server).digest and server.quantisation and server.context_size


def test_an_error_is_retried_once_however_many_turns_the_sweep_would_take(suite, tmp_path):
    too_long = raw({"error": "the input length exceeds the context length"}, 400)
    with ModelServer(Script([too_long])) as server:
        models = [server.settings("ollama", model=name, context_size=8_192) for name in "ab"]
        runs = [RunSettings(suite=suite, model=model) for model in models]
        run_sweep(runs, tmp_path)
        assert len(server.received) == 200
        run_sweep(runs, tmp_path, RunOptions(retry_errors=True))
    assert len(server.received) == 400


def test_one_model_that_fails_does_not_stop_the_others(suite, tmp_path):
    with ModelServer(Script([raw("no", 401)])) as refusing, ModelServer(fleet_script(50)) as good:
        runs = [
            RunSettings(suite=suite, model=s.settings(model=n)) for s, n in ((refusing, "a"), (good, "b"))
        ]
        result = run_sweep(runs, tmp_path, RunOptions(sample=5))
    assert "401" in result.runs[0].error and result.runs[1].result.complete and not result.complete


def test_a_misspelt_model_is_reported_before_any_is_asked(suite, tmp_path):
    with ModelServer(Script(any_model=False)) as server, pytest.raises(VakraError, match="scriptde"):
        run_sweep(
            [
                RunSettings(suite=suite, model=server.settings("ollama", model=m))
                for m in ("scripted", "scriptde")
            ],
            tmp_path,
        )
    assert server.received == []


def test_max_cost_is_for_the_whole_sweep(suite, tmp_path):
    with ModelServer(fleet_script(50)) as server:
        models = [server.settings(model=name, input_price=10, output_price=10) for name in "ab"]
        result = run_sweep(
            [RunSettings(suite=suite, model=m) for m in models], tmp_path, RunOptions(max_cost=0.5)
        )
    costs = [sum(trajectory.usage.cost for trajectory, _ in stored(folder)) for folder in result.folders]
    assert costs == pytest.approx([0.26, 0.26], abs=0.011)


def test_flags_end_in_a_paired_comparison(suite, tmp_path):
    with ModelServer(fleet_script(50)) as server:
        flags = [
            "--suite",
            suite,
            "--output",
            tmp_path,
            "--model",
            "openai/m",
            "--base-url",
            server.url + "/v1",
        ]
        flags += ["--agent", "oracle", "--vary", "temperature=0,0.5", "--sample", 8]
        document = json.loads(vakra("sweep", *flags, "--json").stdout)
        assert "openai/m temperature=0.5" in vakra("sweep", *flags).stdout
    assert [run["label"] for run in document["runs"]] == [
        "openai/m temperature=0.0",
        "openai/m temperature=0.5",
        "oracle",
    ]
    assert document["comparison"] and {request["temperature"] for request in server.requests} == {0, 0.5}


def test_flags_override_the_file(tmp_path):
    write_fleet(tmp_path / "fleet", 10)
    (tmp_path / "sweep.toml").write_text(FILE)
    done = vakra("sweep", tmp_path / "sweep.toml", "--top-k-tools", 64, "--sample", 4, "--dry-run", "--json")
    assert [(each["tasks"], each["trials"]) for each in json.loads(done.stdout)] == [(4, 2)] * 4


def test_prompts_and_agents_vary_for_models_and_are_found_beside_the_file(tmp_path):
    (tmp_path / "sweep.toml").write_text(
        "models = ['m']\nagents = ['lexical']\nagent_command = 'node a.js'\n[vary]\n"
        "system_prompt = ['none', 'prompts/terse.txt']\nagent = ['react', 'mine:agent']"
    )
    runs = expand(read_sweep(tmp_path / "sweep.toml"))
    assert runs[2].system_prompt == str(tmp_path / "prompts" / "terse.txt")
    assert set(labels(runs)) == {"lexical"} | {
        f"{agent} system_prompt={prompt}"
        for agent in ("ollama/m", "mine:agent ollama/m", "node a.js")
        for prompt in ("none", "terse.txt")
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_expands_to_models_by_settings_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "sweep.toml").write_text(FILE, encoding=encoding, newline="\r\n")
    runs = expand(read_sweep(tmp_path / "sweep.toml"))
    assert labels(runs)[::2] == [
        f"{name} top_k_tools=32"
        for name in ("ollama/qwen3:8b", "ollama/hf.co/org/model", "openai/org/big", "lexical")
    ]
    assert (len(runs), runs[0].suite, runs[4].model.temperature) == (8, str(tmp_path / "fleet"), 1.0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no models"),
        ("models = [“a”]", "line 1.*LEFT DOUBLE QUOTATION MARK"),
        ("\nmodels =\N{NO-BREAK SPACE}['a']", "line 2.*NO-BREAK SPACE"),
        ("```toml\nmodels = ['a']\n```", "Markdown fence"),
        ("models = ['a']\nprovider = ''", "no provider ''"),
        ("models = ['a']\ntrails = 3", "Did you mean 'trials'"),
        ("models = ['a']\ntrials = 'many'", "'trials' has a bad value"),
        ("models = ['a', 3]", "model 2 is neither"),
        ("[[models]]\nmodel = 'a'\napi_key = 'x'", "key_variable"),
        ("[[models]]\nmodel = 'a'\ntrials = 2", "model 1: there is no setting 'trials'"),
        ("models = ['a']\n[vary]\nsuite = ['x']", "cannot be varied"),
        ("models = ['a']\n[vary]\ntemperature = []", "has no values"),
        (f"models = ['a']\n[vary]\ntop_k_tools = {list(range(300))}", "the limit is 256"),
        ("models = ['a', 'openai/b']\nbase_url = 'http://127.0.0.1:1'", "several providers"),
        ("format = 2", "Upgrade"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("#" * 2**21, "limit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, text, message):
    (tmp_path / "sweep.toml").write_text(text, encoding="utf-8")
    with pytest.raises(VakraError, match=message):
        expand(read_sweep(tmp_path / "sweep.toml"))
