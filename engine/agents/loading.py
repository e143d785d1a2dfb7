"""Finds a user's own agent from `module:name`."""

import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import cast

from vakra_engine.agents.protocol import Agent
from vakra_engine.data.errors import VakraError, nearest, suggest

BASELINES = ("oracle", "lexical")
_SHAPE = "An agent is `async def agent(episode) -> str`, or a class or object with such a `__call__`."


def load_agent(reference: str) -> Agent:
    """Import `package.module:name` or `file.py:name`. The current folder is searched too."""
    source, _, name = reference.rpartition(":")
    if not source or not name:
        close = nearest(reference, BASELINES)
        raise VakraError(
            f"There is no agent called '{reference}'.",
            f"Did you mean '{close}'?"
            if close
            else "Choose oracle or lexical, or give your own as module:name.",
        )
    try:
        module = _import(source)
        if not hasattr(module, name):
            public = [known for known in vars(module) if not known.startswith("_")]
            raise VakraError(f"'{source}' has no agent called '{name}'.", suggest(name, public))
        found = getattr(module, name)
        agent = found() if inspect.isclass(found) else found
    except VakraError:
        raise
    except (Exception, SystemExit) as error:
        raise VakraError(
            f"The agent '{reference}' could not be loaded: {type(error).__name__}: {error}.",
            "Check that Python can import it from this folder.",
        ) from error
    if not (inspect.iscoroutinefunction(agent) or inspect.iscoroutinefunction(type(agent).__call__)):
        raise VakraError(f"'{reference}' is not an async function.", _SHAPE)
    return cast(Agent, agent)


def _import(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    folder = str(Path(source).resolve().parent if is_file else Path.cwd())
    # Last, so that a stray file in that folder cannot stand in for a library the engine imports later.
    if folder not in sys.path:
        sys.path.append(folder)
    if not is_file:
        return importlib.import_module(source)
    spec = importlib.util.spec_from_file_location(f"vakra_agent_{Path(source).stem}", source)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
