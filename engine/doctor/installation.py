"""Checks of this machine: the compiled core and the cache folder."""

import pkgutil
import platform
import shutil
import sqlite3
import tempfile
from importlib import import_module

from vakra_engine import _core
from vakra_engine.data.helpers.cache import cache_root
from vakra_engine.doctor.finding import CheckResult

_LITTLE_SPACE = 2**30


def check_core() -> CheckResult:
    reinstall = "Install the project again, with a C compiler at hand: pip install --force-reinstall ."
    try:
        for module in pkgutil.iter_modules(_core.__path__, f"{_core.__name__}."):
            import_module(module.name)
        from vakra_engine._core.builder import column_from_values
        from vakra_engine._core.filters import select_compared

        column = column_from_values([3, 1, 4])
        kept = column.take(select_compared(column, "greater_than", 2)).to_list()
    except (ImportError, ValueError) as error:  # Cython raises the latter for modules of different builds
        return CheckResult("core", "failed", f"The compiled core does not load: {error}.", reinstall)
    if kept != [3, 4]:
        return CheckResult(
            "core", "failed", f"The compiled core filtered [3, 1, 4] for over 2 as {kept}.", reinstall
        )
    return CheckResult(
        "core", "ok", f"Compiled, on Python {platform.python_version()} and SQLite {sqlite3.sqlite_version}."
    )


def check_cache() -> CheckResult:
    root, elsewhere = cache_root(), "Set VAKRA_CACHE to another folder."
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
        free = shutil.disk_usage(root).free
    except OSError as error:
        return CheckResult("cache", "failed", f"Cannot write to {root}: {error.strerror}.", elsewhere)
    detail = f"{root} has {free / 2**30:,.1f} GiB free."
    return (
        CheckResult("cache", "warning", detail, elsewhere)
        if free < _LITTLE_SPACE
        else CheckResult("cache", "ok", detail)
    )
