"""Forges the sample suite and runs both built-in agents on it."""

import logging
import shutil
from pathlib import Path
from typing import NamedTuple

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.outputs import check_output_folder
from vakra_engine.forge.settings import Source
from vakra_engine.forge.suites import forge_suite
from vakra_engine.retrieval.embedders import EmbedderUnavailable
from vakra_engine.runs import RunSettings, run

AGENTS = ("oracle", "lexical")
SAMPLE = Path(__file__).parent / "sample"
_TASKS_FOR_EACH_CAPABILITY = 16
_MARKER = ".made-by-vakra-demo"
_log = logging.getLogger(__name__)


class Demo(NamedTuple):
    source: Path
    suite: Path
    runs: list[Path]
    has_retrieval: bool = True


def run_demo(folder: Path) -> Demo:
    """Forges the sample and runs both agents in `folder`, replacing only an earlier suite and those runs."""
    if folder.exists() and not (folder / _MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise VakraError(f"{folder} already holds something else.", "Choose another place with --output.")
    check_output_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    demo = Demo(folder / "source", folder / "suite", [folder / "runs" / agent for agent in AGENTS])
    _copy_sample(demo.source)
    try:
        _forge_and_run(demo, (1, 2, 3, 4))
    except EmbedderUnavailable as error:
        _log.warning(
            f"{error.problem} Capability 4 searches documents with it, so the demo runs the other three."
        )
        _forge_and_run(demo, (1, 2, 3))
        return demo._replace(has_retrieval=False)
    return demo


def _copy_sample(source: Path) -> None:
    """Copies the sample to where the user can read it, change it and forge it again."""
    for pattern, place in (("*.csv", "ferries"), ("*.md", "documents"), ("*.json", "."), ("*.yaml", ".")):
        (source / place).mkdir(parents=True, exist_ok=True)
        for path in SAMPLE.glob(pattern):
            if not (source / place / path.name).exists():
                shutil.copyfile(path, source / place / path.name)


def _forge_and_run(demo: Demo, capabilities: tuple[int, ...]) -> None:
    source = Source(
        SAMPLE,
        SAMPLE / "pairs.json",
        documents=SAMPLE / "handbook.md",
        domain="ferries",
        tasks=_TASKS_FOR_EACH_CAPABILITY,
        capabilities=capabilities,
    )
    forge_suite(source, demo.suite)
    for agent, folder in zip(AGENTS, demo.runs, strict=True):
        for path in folder.glob("run.sqlite*"):  # anything else there is the user's
            path.unlink()
        run(RunSettings(suite=demo.suite, agent=agent), folder)
