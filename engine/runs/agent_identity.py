"""Names a run's agent, and digests its code so that an edited agent is not taken for the same one."""

import ast
import dis
import functools
import inspect
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any

from vakra_engine.data.helpers.cache import content_key
from vakra_engine.models.credentials import Scrubber, keys_in_environment
from vakra_engine.runs.settings import RunSettings

_SECRET_VARIABLE = r"[A-Z0-9_]*(?:KEY|TOKEN|SECRET|PASSWORD)="
_SECRET_FLAG = r"--(?:[\w-]*(?:api|access|auth)[-_]?)?(?:key|token|secret|password)(?:=|\s+)"
_SECRET = re.compile(
    rf"""(?<![\w-])({_SECRET_VARIABLE}|{_SECRET_FLAG}|Bearer\s+)("[^"]*"|'[^']*'|[^\s'"]+)"""
)
_SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts")
# Only code counts among a command's arguments: any other file may be the agent's log.
_CODE_SUFFIXES = (*_SCRIPT_SUFFIXES, ".py", ".sh", ".rb", ".pl", ".php", ".lua", ".r", ".go", ".java", ".jar")
_SCRIPT_IMPORT = re.compile(rb"""(?:from|import|require)\s*\(?\s*["'](\.[\w./ -]+)["']""")
_PLAIN = (str, bytes, int, float, type(None))


def agent_name(settings: RunSettings) -> str:
    """A built-in agent's name, `module:name`, or the agent's command without any key in it."""
    agent = settings.agent
    if settings.agent_command:
        return Scrubber(keys_in_environment()).error(_without_secrets(settings.agent_command))
    if isinstance(agent, str):
        return agent
    named = getattr(agent, "func", agent)  # of a `partial`
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}:{named.__qualname__}"


def code_digest(settings: RunSettings) -> str:
    """A digest of the user's agent, which must have been imported. Empty for a built-in one."""
    agent = settings.agent
    if command := settings.agent_command:
        parts = [_without_secrets(command).encode(errors="surrogatepass"), *_sources(_command_files(command))]
    elif not isinstance(agent, str):
        parts = [part.encode(errors="surrogatepass") for part in _function_parts(agent, set())]
    elif source := agent.rpartition(":")[0]:
        file = source if source.endswith(".py") else getattr(sys.modules[source], "__file__", None)
        parts = _sources([Path(file)] if file else [])
    else:
        return ""
    return content_key(*parts)[:12]


def _without_secrets(command: str) -> str:
    return _SECRET.sub(r"\1[hidden]", command)


def _command_files(command: str) -> Iterator[Path]:
    """The program, if it is given by its path, and the code among its arguments."""
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    for before, word in zip(["", *words], words, strict=False):
        if before == "-m":
            yield from _module_files(f"{word}.__main__", Path())
        elif Path(word).suffix.lower() in _CODE_SUFFIXES or (not before and "/" in word):
            yield Path(word).expanduser()


def _sources(files: Iterable[Path]) -> list[bytes]:
    """The text of `files` and of what they import from beside them, wherever they are kept."""
    texts: dict[Path, bytes] = {}
    waiting = list(files)
    while waiting:
        with suppress(OSError):  # a word of a command, or an import, need not be a file
            if (file := waiting.pop().resolve()) not in texts and file.is_file():
                texts[file] = file.read_bytes()
                waiting += _imported(file, texts[file])
    return sorted(texts.values())


def _imported(file: Path, text: bytes) -> Iterator[Path]:
    if file.suffix in _SCRIPT_SUFFIXES:
        for name in _SCRIPT_IMPORT.findall(text):
            yield from (file.parent / f"{name.decode()}{suffix}" for suffix in ("", *_SCRIPT_SUFFIXES))
    if file.suffix != ".py":
        return
    root = next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)
    # A folder without `__init__.py` is a package too, if the agent is imported from above it.
    roots = {root, *({Path.cwd()} & set(file.parents))}
    if root.name in ("site-packages", "dist-packages"):
        return  # an installed agent's neighbours are other people's libraries
    with suppress(SyntaxError, ValueError, RecursionError):  # running the agent reports these
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module, level = getattr(node, "module", None), getattr(node, "level", 0)
                for folder in file.parents[level - 1 : level] if level else roots:
                    for alias in node.names:
                        yield from _module_files(f"{module}.{alias.name}" if module else alias.name, folder)


def _module_files(name: str, folder: Path) -> Iterator[Path]:
    """The files under `folder` that importing `name` would run. Its last part need not be a module."""
    for part in name.split("."):
        yield folder / f"{part}.py"
        yield (folder := folder / part) / "__init__.py"


def _function_parts(value: Any, seen: set[int]) -> Iterator[str]:
    """The code of a function as it is loaded, with the plain values and the helpers that it reads.

    Its file would not do: a notebook has none, and a script's also holds the settings of the run.
    """
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, tuple):
        yield from (part for item in value for part in _function_parts(item, seen))
    elif isinstance(value, functools.partial):
        yield from _function_parts((value.func, value.args, tuple(sorted(value.keywords.items()))), seen)
    elif callable(value) and not inspect.isclass(value) and id(value) not in seen:
        seen.add(id(value))
        is_function = inspect.isfunction(value) or inspect.ismethod(value)
        function = value if is_function else value.__call__
        if code := getattr(function, "__code__", None):
            steps = list(_instructions(code))
            yield from (f"{step.opname} {_operand(step.argval)}" for step in steps)
            defaults = (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
            yield from _function_parts((defaults, tuple(_values_read(function, steps))), seen)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield from _instructions(step.argval) if isinstance(step.argval, CodeType) else [step]


def _operand(value: object) -> str:
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def _values_read(function: Any, steps: list[dis.Instruction]) -> Iterator[object]:
    """What a function reads of its module, its closure and its object. What it assigns is only its state."""
    known = function.__globals__ | getattr(getattr(function, "__self__", None), "__dict__", {})
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is still empty
            known[name] = cell.cell_contents
    names = [(step.opname, step.argval) for step in steps if step.opcode in (*dis.hasname, *dis.hasfree)]
    assigned = {name for operation, name in names if operation.startswith("STORE")}
    for name in sorted({name for _, name in names if name in known} - assigned):
        source = getattr(getattr(known[name], "__code__", None), "co_filename", None)
        if isinstance(known[name], (*_PLAIN, tuple)) or (source and not _is_library(source)):
            yield known[name]


def _is_library(file: str) -> bool:
    return file.startswith((sys.prefix, sys.base_prefix))
