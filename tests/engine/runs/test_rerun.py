"""Changing an agent or its prompt, and running chosen tasks again."""

import json
import sys
from functools import partial

import pytest

from tests.support.command import vakra
from tests.support.fleet import fleet_script, stored
from tests.support.model_server import ModelServer
from vakra_engine import RunOptions, RunSettings, VakraError, run
from vakra_engine.data.suite import Suite
from vakra_engine.runs.agent_identity import agent_name, code_digest
from vakra_engine.runs.plan import make_plan
from vakra_engine.store.reader import RunReader


def info_of(folder):
    with RunReader(folder) as reader:
        return reader.info


def keys_of(folder, keep=lambda verdict: True):
    return {trajectory.key for trajectory, verdict in stored(folder) if keep(verdict)}


def saying(answer):
    async def agent(episode):
        return answer

    return agent


@pytest.fixture(scope="module")
def uuids(fleet):
    return [key.uuid for key in make_plan(RunSettings(suite=fleet, agent="oracle"), RunOptions()).keys]


@pytest.fixture(scope="module")
def baseline(fleet, tmp_path_factory):
    """Half of the fleet, twice. Some tasks pass both times, some once and some never."""
    folder, suite = tmp_path_factory.mktemp("baseline"), Suite(fleet)

    async def agent(episode):
        gold = suite.gold(episode.task.key).last
        if sum(episode.task.key.uuid.encode()) % 3 > episode.trial:
            return "I do not know."
        for call in gold.calls:
            await episode.call(call.name, call.arguments)
        return json.dumps(gold.answer)

    run(RunSettings(suite=fleet, agent=agent, trials=2), folder, RunOptions(sample=30))
    return folder


def test_failed_in_runs_the_tasks_with_a_trial_that_did_not_pass(baseline, tmp_path):
    vakra("run", "--failed-in", baseline, "--agent", "oracle", "--output", tmp_path)
    failed = keys_of(baseline, lambda verdict: verdict.outcome != "pass")
    assert keys_of(tmp_path) == failed and 0 < len(failed) < 30
    assert failed & keys_of(baseline, lambda verdict: verdict.outcome == "pass")
    assert info_of(tmp_path).failed_in == str(baseline)


def test_a_run_chosen_by_failure_cannot_be_resumed_as_an_ordinary_one(fleet, baseline, tmp_path):
    key = next(iter(keys_of(baseline, lambda verdict: verdict.outcome != "pass")))
    chosen = {"suite": fleet, "agent": "oracle", "tasks": [key.uuid], "domains": [key.domain]}
    run(RunSettings(**chosen, failed_in=baseline), tmp_path)
    with pytest.raises(VakraError, match="chosen_by_failure"):
        run(RunSettings(**chosen), tmp_path)


def test_failed_in_is_refused_where_it_has_no_meaning(fleet, baseline, tmp_path):
    perfect = run(RunSettings(suite=fleet, agent="oracle"), tmp_path / "perfect", RunOptions(sample=2)).folder
    for folder, options, message in (
        (perfect, RunOptions(), "Every task passed"),
        (tmp_path / "nothing", RunOptions(), "no run"),
        (baseline, RunOptions(until_ci=0.2), "chosen by failure"),
    ):
        with pytest.raises(VakraError, match=message):
            run(RunSettings(suite=fleet, agent="oracle", failed_in=folder), tmp_path / "again", options)
    assert not (tmp_path / "again").exists()


def test_task_takes_several_uuids_and_names_one_that_is_unknown(fleet, uuids, tmp_path):
    flags = ["--suite", fleet, "--agent", "oracle", "--output", tmp_path]
    vakra("run", "--task", uuids[3], uuids[7].upper(), *flags)
    assert {key.uuid for key in keys_of(tmp_path)} == {uuids[3], uuids[7]} and info_of(tmp_path).named_tasks
    with pytest.raises(VakraError, match="no task 'absent'"):
        run(RunSettings(suite=fleet, agent="oracle", tasks=[uuids[0], "absent"]), tmp_path)


@pytest.mark.parametrize("setting", ["system_prompt", "examples"])
def test_a_prompt_is_recorded_and_an_edit_makes_another_run(fleet, setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file, options = tmp_path / "words.txt", RunOptions(sample=2)
    with ModelServer(fleet_script(20)) as server:
        settings = RunSettings(suite=fleet, model=server.settings(), **{setting: "words.txt"})
        file.write_text("Count the boats.\nTwice.\n")
        first = run(settings, None, options)
        file.write_text("Count the boats.\nTwice.\n\n", encoding="utf-16", newline="\r\n")
        assert run(settings, None, options).played == 0
        file.write_text("Count the ferries.")
        assert run(settings, None, options).folder != first.folder
        with pytest.raises(VakraError, match=f"text of --{setting.replace('_', '-')} has changed"):
            run(settings, first.folder, options)
    assert getattr(info_of(first.folder).details, setting).text == "Count the boats.\nTwice."


def test_an_edit_to_an_agent_or_to_what_it_imports_is_noticed(fleet, tmp_path):
    (tmp_path / "mine.py").write_text("import words\nasync def agent(episode):\n    return words.ANSWER\n")
    (tmp_path / "words.py").write_text("ANSWER = 'one'")
    command = ["run", "--suite", fleet, "--agent", "mine:agent", "--sample", 1]
    vakra(*command, cwd=tmp_path)
    [first] = (tmp_path / "runs").iterdir()
    assert "No task was run" in vakra(*command, cwd=tmp_path).stderr
    (tmp_path / "words.py").write_text("ANSWER = 'another'")
    assert "agent's code has changed" in vakra(*command, "--output", first, cwd=tmp_path, expect=2).stderr
    vakra(*command, cwd=tmp_path)
    assert {stored(folder)[0][0].answer for folder in (tmp_path / "runs").iterdir()} == {"one", "another"}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (
            "node a.mjs",
            {"a.mjs": "import { x } from './lib/b.js'", "lib/b.js": "require('./c')", "lib/c.js": ""},
        ),
        (f"{sys.executable} -m mine", {"mine/__main__.py": "from . import b", "mine/b.py": ""}),
        ("python src/a.py", {"src/a.py": "from lib.b import x", "src/lib/b.py": ""}),
        ("./agent", {"agent": ""}),
    ],
    ids=["node", "package", "script", "program"],
)
def test_a_command_s_code_counts_and_its_log_does_not(command, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    settings = RunSettings(agent_command=f"{command} --log log.txt")
    digests = [code_digest(settings)]
    (tmp_path / "log.txt").write_text("started")
    assert code_digest(settings) == digests[0]
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n\n")
        digests.append(code_digest(settings))
    assert len(set(digests)) == len(digests)


def test_a_key_in_a_command_is_not_stored_and_may_change():
    first, second = (
        RunSettings(agent_command=f"env MY_API_KEY={key} node monkey.js --token '{key} x' --max-tokens 5")
        for key in ("abc", "def")
    )
    assert agent_name(first) == "env MY_API_KEY=[hidden] node monkey.js --token [hidden] --max-tokens 5"
    assert code_digest(first) == code_digest(second)


def test_functions_of_one_name_differ_by_their_code_and_values_and_not_by_their_state():
    def digest(source):
        namespace = {}
        exec(source, namespace)
        return code_digest(RunSettings(agent=namespace["agent"]))

    source = "WORD, n = 'a', 0\ndef say(): return WORD\nasync def agent(_): global n; n += 1; return say()"
    edits = [source.replace("'a'", "'b'"), source.replace("return WORD", "return 2 * WORD")]
    assert len({digest(source), *map(digest, edits)}) == 3
    assert digest(source) == digest(source.replace(", 0", ", 5")) == digest(f"\n\n{source}")
    agents = [saying("a"), saying("b"), partial(saying("a"), x=1), partial(saying("a"), x=2), saying("a")]
    assert len({code_digest(RunSettings(agent=agent)) for agent in agents}) == 4


def test_a_function_that_workers_cannot_import_is_refused(fleet, tmp_path):
    with pytest.raises(VakraError, match="Workers cannot import"):
        run(RunSettings(suite=fleet, agent=saying("a")), tmp_path, RunOptions(workers=2))


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_no_output_lands_in_a_suite_or_on_a_run(fleet, baseline, command):
    before = sorted(fleet.rglob("*")), (baseline / "run.sqlite").read_bytes()
    for output in (fleet / "databases" / "new", baseline / "run.sqlite", baseline):
        vakra(command, "--suite", fleet, "--agent", "oracle", "--output", output, expect=2)
    assert (sorted(fleet.rglob("*")), (baseline / "run.sqlite").read_bytes()) == before
