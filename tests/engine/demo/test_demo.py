import json
import shlex

from tests.support.command import vakra


def results(folder, agent):
    return json.loads(vakra("report", folder / "vakra-demo/runs" / agent, "--json").stdout)


def test_the_demo_covers_every_capability_and_can_be_run_twice(tmp_path):
    vakra("demo", cwd=tmp_path)
    (tmp_path / "vakra-demo/runs/mine").mkdir()
    shown = vakra("demo", cwd=tmp_path).stdout
    oracle = results(tmp_path, "oracle")
    assert oracle["accuracy"] == 1
    assert {result["capability_id"] for result in oracle["results"]} == {1, 2, 3, 4}
    assert 0 < results(tmp_path, "lexical")["accuracy"] < 0.5
    assert (tmp_path / "vakra-demo/runs/mine").is_dir()
    assert "vakra view vakra-demo/runs" in shown
    assert "--provider ollama" in shown
    assert "Wrote" in vakra(*shlex.split(shown.splitlines()[-1])[1:], "--tasks", 3, cwd=tmp_path).stdout


def test_without_the_embedder_it_says_so_and_runs_the_rest(tmp_path):
    nowhere = str(tmp_path / "empty")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": nowhere, "HF_HUB_CACHE": nowhere, "VAKRA_CACHE": nowhere}
    assert "the demo runs the other three" in vakra("demo", cwd=tmp_path, env=offline).stderr
    oracle = results(tmp_path, "oracle")
    assert oracle["accuracy"] == 1
    assert {result["capability_id"] for result in oracle["results"]} == {1, 2, 3}


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "already holds something else" in vakra("demo", "--output", tmp_path, expect=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
