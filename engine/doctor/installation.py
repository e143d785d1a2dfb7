"""Checks of this machine: the compiled core and the cache folder."""

import pkgutil
import platform
import shutil
import sqlite3
import tempfile
from importlib import import_module

from vakra_engine import _core
from vakra_engine.data.cache import cache_root
from vakra_engine.doctor.finding import Finding

_LITTLE_SPACE = 2**30


def check_core() -> Finding:
    reinstall = "Install the project again, with a C compiler at hand: pip install --force-reinstall ."
    try:
        for module in pkgutil.iter_modules(_core.__path__, f"{_core.__name__}."):
            import_module(module.name)
        from vakra_engine._core.builder import column_from_values
        from vakra_engine._core.filters import select_compared

        column = column_from_values([3, 1, 4])
        kept = column.take(select_compared(column, "greater_than", 2)).to_list()
    except (ImportError, ValueError) as error:  # Cython raises the latter for modules of different builds
        return Finding("core", "failed", f"The compiled core does not load: {error}.", reinstall)
    if kept != [3, 4]:
        return Finding(
            "core", "failed", f"The compiled core filtered [3, 1, 4] for over 2 as {kept}.", reinstall
        )
    return Finding(
        "core", "ok", f"Compiled, on Python {platform.python_version()} and SQLite {sqlite3.sqlite_version}."
    )


def check_cache() -> Finding:
    root, elsewhere = cache_root(), "Set VAKRA_CACHE to another folder."
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
        free = shutil.disk_usage(root).free
    except OSError as error:
        return Finding("cache", "failed", f"Cannot write to {root}: {error.strerror}.", elsewhere)
    detail = f"{root} has {free / 2**30:,.1f} GiB free."
    return (
        Finding("cache", "warning", detail, elsewhere)
        if free < _LITTLE_SPACE
        else Finding("cache", "ok", detail)
    )
