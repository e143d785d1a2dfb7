"""Reads a sweep from TOML."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import read_text
from vakra_engine.models import ModelSettings
from vakra_engine.runs.settings import OPTION_FIELDS, RUN_FIELDS, SCORING_FIELDS
from vakra_engine.runs.sweep.grid import Grid, checked, checked_choices, checked_value, named_model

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
}
_MODEL_ALIASES = {**_ALIASES, "model": "model", "name": "model", "model_seed": "seed"}
_FOLDERS = ("suite", "upstream", "output")


def read_sweep(path: Path) -> Grid:
    """Read a sweep file. Folders in it are relative to the file."""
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
    for name, value in table.items():
        if name in _FOLDERS:
            grid.values[name] = path.parent / Path(_text(value, name, path)).expanduser()
        else:
            of_run = name in (*RUN_FIELDS, *SCORING_FIELDS, *OPTION_FIELDS)
            (grid.values if of_run else grid.model_values)[name] = checked_value(name, value, str(path))
    for name, choices in _respelled(vary, _ALIASES, f"{path}, [vary]").items():
        grid.vary[name] = checked_choices(name, _listed(choices), f"{path}, [vary]")
    grid.agents.extend(_text(agent, "agents", path) for agent in agents)
    for number, model in enumerate(models, 1):
        grid.models.append(_model(model, grid.model_values.get("provider"), f"{path}, model {number}"))
    return grid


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
