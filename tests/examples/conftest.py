"""Each example has an environment of its own under `.tools/examples`, built when its requirements change."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import vakra

ROOT = Path(__file__).parents[2]


def _built(name, requirements, install):
    folder = ROOT / ".tools/examples" / name
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != requirements:
        folder.mkdir(parents=True, exist_ok=True)
        install(folder)
        stamp.write_text(requirements)
    return folder


@pytest.fixture(scope="session")
def python_with():
    def python_with(name, requirements):
        def install(folder):
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
            subprocess.run([*pip, *requirements.split()], check=True)

        return _built(name, requirements, install) / "bin/python"

    return python_with


@pytest.fixture(scope="session")
def node_agent():
    source = ROOT / "examples/node"

    def install(folder):
        shutil.copy(source / "package.json", folder)
        subprocess.run(
            ["npm", "install", "--no-audit", "--no-fund", "--no-package-lock"], cwd=folder, check=True
        )

    folder = _built("node", (source / "package.json").read_text(), install)
    return shutil.copy(source / "agent.mjs", folder)


@pytest.fixture(scope="session")
def demo_suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    vakra("demo", cwd=folder)
    return folder / "vakra-demo/suite"
