"""Reads a sweep from TOML."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import read_text
from vakra_engine.models import ModelSettings
from vakra_engine.runs.settings import OPTION_FIELDS, PATHS, RUN_FIELDS, SCORING_FIELDS
from vakra_engine.runs.sweep.grid import Grid, Stopping, checked, checked_choices, checked_value, named_model

MAX_BYTES = 2**20
FORMAT = 1
# The spellings of the flags, and other natural ones, work too.
_ALIASES = {
    "capability_id": "capabilities",
    "domain": "domains",
    "timeout": "timeout_s",
    "request_timeout": "request_timeout_s",
    "base_url": "base_urls",
    "model": "models",
    "agent": "agents",
    "agent_command": "agent_commands",
    "task": "tasks",
}
_MODEL_ALIASES = {**_ALIASES, "model": "model", "name": "model", "model_seed": "seed"}
_VARY_ALIASES = {**_ALIASES, "agent": "agent"}
_PATHS = (*PATHS, "output", "policy_judge_path")
_NOT_OF_A_MODEL = (*RUN_FIELDS, *SCORING_FIELDS, *OPTION_FIELDS, *Stopping.__struct_fields__)


def read_sweep(path: Path) -> Grid:
    """Read a sweep file. Paths in it are relative to the file."""
    table = _respelled(_parse(path), _ALIASES, str(path))
    if (version := table.pop("format", FORMAT)) != FORMAT:
        raise VakraError(
            f"{path} has sweep format {version!r}, and this version reads {FORMAT}.", "Upgrade vakra-engine."
        )
    models, agents, vary = (
        _listed(table.pop("models", [])),
        _listed(table.pop("agents", [])),
        table.pop("vary", {}),
    )
    if not isinstance(vary, dict):
        raise VakraError(
            f"{path}: 'vary' is not a table.", "Write [vary], then lines like temperature = [0, 1]."
        )
    grid = Grid()
    grid.commands.extend(
        _text(command, "agent_commands", path) for command in _listed(table.pop("agent_commands", []))
    )
    for name, value in table.items():
        if name in _PATHS:
            grid.values[name] = _beside(path, name, value)
        else:
            values = grid.values if name in _NOT_OF_A_MODEL else grid.model_values
            values[name] = checked_value(name, value, str(path))
    for name, choices in _respelled(vary, _VARY_ALIASES, f"{path}, [vary]").items():
        grid.vary[name] = checked_choices(name, _listed(choices), f"{path}, [vary]")
        if name in _PATHS:
            grid.vary[name] = [choice and _beside(path, name, choice) for choice in grid.vary[name]]
    grid.agents.extend(_text(agent, "agents", path) for agent in agents)
    for number, model in enumerate(models, 1):
        grid.models.append(_model(model, grid.model_values.get("provider"), f"{path}, model {number}"))
    return grid


def _beside(file: Path, name: str, value: Any) -> str:
    return str(file.parent / Path(_text(value, name, file)).expanduser())


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path, max_bytes=MAX_BYTES)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise VakraError(f"{path}: broken TOML: {error}.", _remedy(text, str(error))) from None
    except RecursionError:
        raise VakraError(f"{path}: the TOML is nested too deeply.", "Flatten it.") from None


def _remedy(text: str, error: str) -> str:
    """Suggest a fix for broken TOML. Pasted text may have characters that only look right, or are unseen."""
    found = re.search(r"at line (\d+), column (\d+)", error)
    character = text.split("\n")[int(found[1]) - 1][int(found[2]) - 1 :][:1] if found else ""
    if character == "`":
        return "Remove the Markdown fence or backticks."
    if not character.isascii():
        return f"The character there is a {unicodedata.name(character, 'control')}: retype it in plain ASCII."
    return "Correct it. Text needs quotes: single ones if it has backslashes."


def _model(entry: Any, provider: str | None, place: str) -> dict[str, Any]:
    if isinstance(entry, str):
        return named_model(entry, provider)
    if not isinstance(entry, dict):
        raise VakraError(f"{place} is neither a name nor a table.", 'Write it like "ollama/qwen3:8b".')
    if secret := next((name for name in entry if name.lower().replace("-", "_") in ("key", "api_key")), None):
        raise VakraError(
            f"{place}: '{secret}' cannot be kept in a file.", "Name its variable with key_variable."
        )
    fields = _respelled(entry, _MODEL_ALIASES, place)
    model = {name: checked(name, value, (ModelSettings,), place) for name, value in fields.items()}
    return model | named_model(model.get("model", ""), model.get("provider", provider))


def _respelled(table: dict[str, Any], aliases: dict[str, str], place: str) -> dict[str, Any]:
    respelled = {}
    for written, value in table.items():
        plain = written.lower().replace("-", "_")
        if (name := aliases.get(plain, plain)) in respelled:
            raise VakraError(f"{place}: '{name}' is given twice, once as '{written}'.", "Remove one.")
        respelled[name] = value
    return respelled


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any, name: str, path: Path) -> str:
    if not isinstance(value, str) or not value.isprintable():
        raise VakraError(
            f"{path}: '{name}' is not plain text.", "Put it in quotes: single ones if it has backslashes."
        )
    return value
