import os
import shutil
from pathlib import Path

import pytest

from tests.support.command import vakra
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.outputs import check_output_file, check_output_folder, open_output

STORED = Path(__file__).parents[1] / "release" / "stored"
GOLD = "suite/train/capability_1_bi_apis/output/ferries.json"


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    shutil.copytree(STORED / "run-1", tmp_path / "run")
    shutil.copytree(STORED / "suite-1", tmp_path / "suite")
    monkeypatch.chdir(tmp_path)
    Path("link.html").symlink_to("run/run.sqlite")
    Path("hard.html").hardlink_to("run/run.sqlite")
    Path("linked").symlink_to("suite/catalog")
    Path("notes.txt").write_text("mine")
    Path("loop").symlink_to("loop")
    os.mkfifo("pipe")


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("run/run.sqlite", "where a run is stored"),
        ("suite/../run/./RUN.sqlite", "where a run is stored"),
        ("run/run.sqlite-wal", "where a run is stored"),
        ("run/run.sqlite-journal/report.html", "where a run is stored"),
        ("run/.lock", "where a run is stored"),
        ("link.html", "where a run is stored"),
        ("hard.html", "is a database"),
        (GOLD, "inside the suite"),
        ("suite/suite.json", "inside the suite"),
        ("suite/new/report.html", "inside the suite"),
        ("linked/ferries.json", "inside the suite"),
        (".", "is a folder"),
        ("run", "is a folder"),
        ("pipe", "not an ordinary file"),
        ("notes.txt/report.html", "is a file, not a folder"),
        ("loop/report.html", "Cannot write"),
        pytest.param("x" * 300, "Cannot write", id="long"),
    ],
)
def test_a_file_is_refused_by_its_cause(path, words):
    with pytest.raises(VakraError, match=f"{words}.*--html"):
        check_output_file(Path(path), "--html")


def test_a_published_suite_without_a_manifest_is_kept_safe_also_where_its_folders_are_links():
    Path("suite/suite.json").unlink()
    Path("suite/catalog").rename("catalog")
    Path("suite/catalog").symlink_to("../catalog")
    Path("suite/train").rename("train")
    Path("suite/train").symlink_to("../train")
    for path in ("suite/catalog/ferries.json", GOLD.removeprefix("suite/")):
        with pytest.raises(VakraError, match="inside the suite"):
            check_output_file(Path(path))


@pytest.mark.parametrize("path", ["suite", "suite/train", "linked/new", "run/run.sqlite", "notes.txt"])
def test_a_folder_is_refused(path):
    with pytest.raises(VakraError, match="Give --output a folder in another place"):
        check_output_folder(Path(path))


def test_only_a_command_that_makes_suites_may_name_one_and_never_a_place_inside_one():
    check_output_folder(Path("suite"), may_be_suite=True)
    with pytest.raises(VakraError, match="inside the suite"):
        check_output_folder(Path("suite/new"), may_be_suite=True)


def test_a_run_already_inside_a_suite_can_be_resumed_and_exported():
    Path("run").rename("suite/old")
    check_output_folder(Path("suite/old"))
    assert check_output_file(Path("suite/old/report.html")).name == "report.html"


def test_an_input_is_not_written_over():
    with pytest.raises(VakraError, match="one of this command's inputs"):
        check_output_file(Path("notes.txt"), inputs=[Path("run/../notes.txt")])


def test_an_ordinary_file_is_replaced_through_its_link_and_only_once_it_is_whole():
    Path("latest").symlink_to("notes.txt")
    with pytest.raises(KeyError), open_output(Path("latest")) as stream:
        stream.write("half")
        raise KeyError
    assert Path("notes.txt").read_text() == "mine"
    with open_output(Path("latest")) as stream:
        stream.write("whole")
    assert Path("latest").is_symlink() and Path("notes.txt").read_text() == "whole"


@pytest.mark.parametrize("command", [("report", "run", "--html"), ("export", "run", "--output")])
def test_the_commands_leave_the_run_as_it_was(command):
    before = Path("run/run.sqlite").read_bytes()
    assert "where a run is stored" in vakra(*command, "run/run.sqlite", expect=2).stderr
    assert Path("run/run.sqlite").read_bytes() == before
