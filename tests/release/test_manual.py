"""`sh` and `python` examples run as written. Those that need a model or a download are parsed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.release.commands import commands_in, parse
from tests.release.manual import PAGES, ROOT, examples, prose
from tests.support.command import vakra

FILE_NAME = re.compile(r"# ([\w-]+\.(?:py|toml))\n")
RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def pages(keep=lambda page: True):
    return pytest.mark.parametrize("page", [page for page in PAGES if keep(page)], ids=lambda page: page.name)


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader") / "work"
    folder.mkdir()
    vakra("demo", cwd=folder)
    return folder, shutil.copytree(folder, folder.with_name("saved"))


@pytest.fixture
def folder(after_the_demo):
    """Always at the same path, because a run records where its suite is."""
    work, saved = after_the_demo
    shutil.rmtree(work)
    return shutil.copytree(saved, work)


@pages(lambda page: any(example.language in RUNNERS for example in examples(page)))
def test_examples_run(page, folder):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in examples(page):
        if named := FILE_NAME.match(code):
            (folder / named[1]).write_text(code, encoding="utf-8")
        if language in RUNNERS:
            command = [*RUNNERS[language], code]
            done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


@pages()
def test_other_examples_parse(page):
    for language, code in examples(page):
        if language == "py":
            compile(code, page, "exec")
        for words in commands_in(code):
            parse(words)


def test_a_wrong_flag_in_an_example_would_be_noticed():
    (words,) = commands_in("$ vakra run --agnet oracle | cat")
    with pytest.raises(Exception, match="--agnet"):
        parse(words)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages()
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/[\w-]+\.md)\)", prose(ROOT / "README.md")))
    assert listed == {f"docs/{page.name}" for page in PAGES[1:]}


def test_pages_that_the_source_names_exist():
    sources = [
        path
        for folder in ("engine", "data", "tool_runtime", "retrieval")
        for path in (ROOT / folder).rglob("*.py")
    ]
    named = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
