"""Finds a user's own function or object from `module:name`."""

import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType

from vakra_engine.data.helpers.errors import VakraError, suggest


def load_named(reference: str, what: str) -> object:
    """Import `package.module:name` or `file.py:name`, looking in the current folder too.

    A class is instantiated. `what` is how messages call the thing, such as "agent".
    """
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise VakraError(f"'{reference}' does not name a {what}.", "Write it as module:name or file.py:name.")
    try:
        module = _import(source)
        if not hasattr(module, name):
            public = [known for known in vars(module) if not known.startswith("_")]
            raise VakraError(f"'{source}' has no {what} called '{name}'.", suggest(name, public))
        found: object = getattr(module, name)
        return found() if inspect.isclass(found) else found
    except VakraError:
        raise
    except (Exception, SystemExit) as error:
        raise VakraError(
            f"The {what} '{reference}' could not be loaded: {type(error).__name__}: {error}.",
            "Check that Python can import it from this folder.",
        ) from error


def _import(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    folder = str(Path(source).resolve().parent if is_file else Path.cwd())
    # Last, so that a stray file in that folder cannot stand in for a library the engine imports later.
    if folder not in sys.path:
        sys.path.append(folder)
    if not is_file:
        return importlib.import_module(source)
    spec = importlib.util.spec_from_file_location(f"vakra_user_{Path(source).stem}", source)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
