"""Builds a commit, or the working tree, into a folder of its own."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import version
from io import BytesIO
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KEPT_CORES = ROOT / ".benchmarks" / "cores"
BUILD_VARIABLES = ("CC", "CFLAGS", "CPPFLAGS", "LDFLAGS", "VAKRA_SANITIZE")


class CheckError(Exception):
    """The comparison could not be made."""


def git(*arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if done.returncode:
        raise CheckError(f"git {' '.join(arguments)}: {done.stderr.decode().strip()}")
    return done.stdout


def copy_commit(commit: str, folder: Path) -> None:
    with tarfile.open(fileobj=BytesIO(git("archive", "--end-of-options", commit))) as archive:
        archive.extractall(folder, filter="data")


def copy_working_tree(folder: Path) -> None:
    for name in git("ls-files", "-z", "--cached", "--others", "--exclude-standard").decode().split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)


def core_key(source: Path) -> str:
    """Names everything that decides what the compiled core is."""
    files = [source / "setup.py", *sorted(source.glob("_core/*"))]
    inputs = [(file.name, file.read_bytes()) for file in files if file.suffix != ".pyi" and file.is_file()]
    compiler = shutil.which(os.environ.get("CC", "cc"))
    tools = [sys.version, version("cython"), compiler and Path(compiler).stat().st_mtime]
    settings = [os.environ.get(name) for name in BUILD_VARIABLES]
    return hashlib.sha256(repr((inputs, tools, settings)).encode()).hexdigest()[:16]


def build(source: Path, target: Path) -> None:
    """Compiling the core is slow, so each one is kept. `source` is a scratch copy, and is changed."""
    if not (source / "setup.py").is_file():
        raise CheckError(f"The {target.name} has no setup.py. Choose a later commit with --base.")
    kept, core = KEPT_CORES / core_key(source), target / "vakra_engine" / "_core"
    if kept.is_dir():
        for file in source.glob("_core/*.pyx"):
            file.unlink()
        _install(source, target)
        shutil.copytree(kept, core, dirs_exist_ok=True)
    else:
        print(f"Compiling the core of the {target.name}", file=sys.stderr)
        _install(source, target)
        _keep(core, kept)


def _install(source: Path, target: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    done = subprocess.run([*pip, "--target", str(target), str(source)], capture_output=True, text=True)
    if done.returncode:
        raise CheckError(f"Cannot build the {target.name}:\n{done.stdout}{done.stderr}")


def _keep(core: Path, kept: Path) -> None:
    """By one rename, so that neither an interruption nor another check can leave half of a core."""
    kept.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
        staged = Path(scratch, "core")
        staged.mkdir()
        for module in core.glob(f"*{EXTENSION_SUFFIXES[-1]}"):
            shutil.copy(module, staged)
        try:
            staged.rename(kept)
        except OSError:
            if not kept.is_dir():
                raise
