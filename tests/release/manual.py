"""The manual's pages and their fenced examples."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Example(NamedTuple):
    language: str
    code: str


def examples(page):
    return [Example(*found) for found in FENCED.findall(page.read_text(encoding="utf-8"))]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))
