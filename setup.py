"""Maps the top-level folders into one package and compiles the Cython core."""

import os
import shutil
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_namespace_packages, setup

FOLDERS = {
    "vakra_engine": "engine",
    "vakra_engine.tool_runtime": "tool_runtime",
    "vakra_engine.retrieval": "retrieval",
    "vakra_engine.data": "data",
    "vakra_engine._core": "_core",
}
STAGE = Path("build/cython")
# For kernels. A module that works on Python's objects turns the checks on again in its first line.
DIRECTIVES = {"language_level": 3, "cdivision": True} | dict.fromkeys(
    ("boundscheck", "wraparound", "auto_pickle", "binding"), False
)
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=undefined", "-fno-omit-frame-pointer"]


def packages() -> list[str]:
    nested = [
        f"{name}.{child}"
        for name, folder in FOLDERS.items()
        for child in find_namespace_packages(folder, exclude=["*__pycache__"])
    ]
    return [*FOLDERS, *nested]


def extensions() -> list[Extension]:
    # `cimport vakra_engine._core.x` resolves only where folders spell the import path.
    staged = STAGE / "vakra_engine" / "_core"
    staged.mkdir(parents=True, exist_ok=True)
    for package in (staged, staged.parent):
        (package / "__init__.py").touch()
    for source in Path("_core").iterdir():
        if source.suffix in (".pyx", ".pxd", ".h"):
            shutil.copy2(source, staged)

    # Fused multiply-add would change the last digits of float results between machines.
    flags = ["/O2", "/fp:precise"] if sys.platform == "win32" else ["-O3", "-ffp-contract=off", "-g0"]
    sanitizers = [*SANITIZERS, "-O1", "-g"] if os.environ.get("VAKRA_SANITIZE") else []
    modules = [
        Extension(
            f"vakra_engine._core.{source.stem}",
            [str(staged / source.name)],
            include_dirs=[str(staged)],
            extra_compile_args=flags + sanitizers,
            extra_link_args=sanitizers,
        )
        for source in sorted(Path("_core").glob("*.pyx"))
    ]
    return cythonize(modules, include_path=[str(STAGE)], compiler_directives=DIRECTIVES) if modules else []


setup(
    packages=packages(),
    package_dir=FOLDERS,
    ext_modules=extensions(),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
