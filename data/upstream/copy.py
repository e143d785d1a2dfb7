"""A user's copy of upstream's repository."""

import ast
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from vakra_engine.data.helpers.cache import cached_value, content_key
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import read_json, read_text
from vakra_engine.data.upstream import chaining, layout
from vakra_engine.data.upstream.prompts import (
    AgentPrompts,
    JudgePrompts,
    read_agent_prompts,
    read_judge_prompts,
)
from vakra_engine.data.upstream.routes import Translation, mounted_modules, translate_module
from vakra_engine.data.upstream.syntax import Unsupported, parse, with_storable_text

_T = TypeVar("_T")
_READERS_VERSION = "3"  # part of each cache key: raise it when any reader's output changes


class LeaderboardEntry(Struct, frozen=True):
    model: str
    agent: str
    scores: dict[str, float | None]  # by `Capability.leaderboard_key`, from 0 to 100
    date: str = ""


class _Described(Struct):
    description: str


class Upstream:
    """Reads each definition on first use, by parsing. A missing or unreadable one raises `VakraError`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def mounted(self) -> tuple[str, ...]:
        """The route modules that upstream serves, in its order."""
        return self._read(layout.APP, mounted_modules)

    def modules_seen_by(self, domain: str) -> tuple[str, ...]:
        """The route modules offered in a domain. They match by prefix: `movie` also sees `movie_3`."""
        return tuple(module for module in self.mounted if module.startswith(domain))

    def translation(self, module: str) -> Translation:
        path = self._file(f"{layout.ROUTES_FOLDER}/{module}.py")
        source = read_text(path)
        key = content_key(_READERS_VERSION, module, source)
        return cached_value("routes", key, Translation, lambda: translate_module(source, path))

    @cached_property
    def chaining_wording(self) -> chaining.ChainingWording:
        files = (layout.TOOL_REGISTRY, layout.TOOL_MODELS, layout.CHAINING_SERVER, layout.GETTERS)
        key = content_key(_READERS_VERSION, *(read_text(self._file(name)) for name in files))
        return cached_value("wording", key, chaining.ChainingWording, self._read_chaining_wording)

    @cached_property
    def agent_prompts(self) -> AgentPrompts:
        return self._read(layout.AGENT, read_agent_prompts)

    @cached_property
    def judge_prompts(self) -> JudgePrompts:
        return self._read(layout.JUDGE_PROMPTS, read_judge_prompts)

    @cached_property
    def retriever_descriptions(self) -> dict[str, str]:
        """The description of each collection's retriever."""
        entries = self._read_json(layout.RETRIEVER_DESCRIPTIONS, dict[str, _Described])
        return {collection: entry.description for collection, entry in entries.items()}

    @cached_property
    def distractors(self) -> dict[str, tuple[str, ...]]:
        """The collections that each listed domain sees, its own among them."""
        return self._read_json(layout.DISTRACTORS, dict[str, tuple[str, ...]])

    @cached_property
    def leaderboard(self) -> tuple[LeaderboardEntry, ...]:
        return self._read_json(layout.LEADERBOARD, tuple[LeaderboardEntry, ...])

    def _file(self, name: str) -> Path:
        path = self.root / name
        if not path.is_file():
            raise VakraError(f"The copy of upstream at {self.root} lacks {name}.", layout.GET_A_COPY)
        return path

    def _read(self, name: str, reader: Callable[[ast.Module], _T]) -> _T:
        path = self._file(name)
        try:
            return reader(with_storable_text(parse(read_text(path), path)))
        except Unsupported as problem:
            raise VakraError(f"{path}, line {problem.line}: {problem.reason}.", layout.GET_A_COPY) from None
        except RecursionError:
            raise VakraError(f"{path} is nested too deeply.", layout.GET_A_COPY) from None

    def _read_json(self, name: str, record: type[_T]) -> _T:
        path = self._file(name)
        try:
            return msgspec.convert(read_json(path), record)
        except msgspec.ValidationError as error:
            raise VakraError(f"{path} is not in upstream's format: {error}.", layout.GET_A_COPY) from None

    def _read_chaining_wording(self) -> chaining.ChainingWording:
        server = self._read(layout.CHAINING_SERVER, chaining.read_server_wording)
        return chaining.combine(
            self._read(layout.TOOL_REGISTRY, chaining.read_tools),
            self._read(layout.TOOL_MODELS, chaining.read_models),
            server,
            self._read(layout.GETTERS, lambda module: chaining.read_getter_template(module, server.column)),
        )


def find_upstream(path: Path | str | None, suite_root: Path | None = None) -> Upstream | None:
    """Find the copy named by `path` or `VAKRA_UPSTREAM`, or else the one that `vakra pull` left."""
    origin = "--upstream" if path else "VAKRA_UPSTREAM"
    if named := path or os.environ.get("VAKRA_UPSTREAM"):
        root = Path(named).expanduser()
        if not (root / "environment").is_dir():
            fault = "has no 'environment' folder" if root.is_dir() else "is not a folder"
            raise VakraError(f"{origin} names {root}, which {fault}.", layout.GET_A_COPY)
        return Upstream(root.resolve())
    if suite_root is not None and (suite_root / "upstream" / "environment").is_dir():
        return Upstream((suite_root / "upstream").resolve())
    return None
