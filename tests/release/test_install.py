"""The last commit, installed as a user would into new environments, and run away from the checkout."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile

import pytest

from tests.release.manual import ROOT, examples

pytestmark = pytest.mark.install


def succeed(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Installation:
    def __init__(self, folder, *requirements):
        self.folder = folder
        self.bin = folder / "env" / "bin"
        succeed(sys.executable, "-m", "venv", folder / "env")
        succeed(self.bin / "pip", "install", "--no-compile", *requirements)

    def vakra(self, *arguments, **variables):
        command = [self.bin / "vakra", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, env=os.environ | variables, capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def check_the_demo(self):
        assert self.vakra("demo").returncode == 0
        report = json.loads(self.vakra("report", "vakra-demo/runs/oracle", "--json").stdout)
        assert report["accuracy"] == 1
        assert {result["capability_id"] for result in report["results"]} == {1, 2, 3, 4}
        assert self.vakra("report", "vakra-demo/runs/lexical", "--html", "report.html").returncode == 0


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which shows that one to be whole too."""
    clone = tmp_path_factory.mktemp("clone")
    succeed("git", "clone", "--quiet", ROOT, clone)
    succeed(sys.executable, "-m", "build", cwd=clone)
    (built,) = (clone / "dist").glob("*.whl")
    return built


@pytest.fixture(scope="module")
def plain(wheel, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("plain"), wheel)


def test_the_wheel_has_one_package_with_its_types_and_pages(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"vakra_engine"}
    wanted = [*succeed("git", "ls-files", cwd=ROOT / "engine").split(), "_core/table.pyi"]
    assert {f"vakra_engine/{name}" for name in wanted} <= names


def test_the_demo_runs_from_the_wheel(plain):
    plain.check_the_demo()


def test_the_demo_runs_from_a_git_url(tmp_path):
    Installation(tmp_path, f"git+{ROOT.as_uri()}").check_the_demo()


def test_the_readme_s_first_command_works_in_a_fresh_clone(tmp_path):
    first = next(
        line for line in examples(ROOT / "README.md")[0].code.splitlines() if line.startswith("make")
    )
    succeed("git", "clone", "--quiet", ROOT, tmp_path)
    assert "Accuracy 100.0%" in succeed("sh", "-c", first, cwd=tmp_path)
    assert succeed("git", "status", "--short", cwd=tmp_path) == ""


@pytest.mark.parametrize(
    ("extra", "flags"),
    [
        ("hosted", ["--provider", "anthropic", "--base-url", "http://{address}"]),
        (
            "ray",
            ["--agent", "lexical", "--capability_id", 1, "--executor", "ray", "--ray-address", "{address}"],
        ),
        ("torch", ["--agent", "oracle", "--capability_id", 4]),
    ],
)
def test_a_missing_extra_gives_its_install_command(extra, flags, plain, stored_suite, tmp_path):
    suite = shutil.copytree(stored_suite, tmp_path / "suite")
    settings = suite / "documents" / "retrievers.json"
    other_embedder = {"embedder": "sentence-transformers/all-MiniLM-L12-v2"}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | other_embedder))
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        flags = [str(flag).format(address=address) for flag in flags]
        done = plain.vakra("run", "--suite", suite, *flags, ANTHROPIC_API_KEY="none")
    assert done.returncode == 2
    assert f'pip install ".[{extra}]"' in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("extra", "tests"),
    [
        ("hosted", ["tests/engine/models/test_hosted.py"]),
        ("ray", ["tests/engine/runs", "-k", "ray_cluster"]),
        ("torch", ["tests/retrieval/test_torch_process.py"]),
    ],
)
def test_each_extra_alone_passes_its_tests(extra, tests, wheel, tmp_path):
    installation = Installation(tmp_path, f"{wheel}[{extra}]", "pytest", "psutil", "hypothesis")
    summary = succeed(installation.bin / "python", "-m", "pytest", "-q", *tests, cwd=ROOT).splitlines()[-1]
    assert re.search(r"\d+ passed", summary)
    assert "skipped" not in summary
