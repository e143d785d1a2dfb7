"""Compares the working tree's speed with a base commit's, and fails on a real slowdown.

Both are built afresh, then take turns at the working tree's `bench/test_regression.py`. Other load only
ever adds time, so each side is judged by its best CPU time. A workload that looks slower gets more turns,
and fails only if it is slower in nearly every pair of turns as well.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from io import BytesIO
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORKLOADS = "bench/test_regression.py"
TOLERANCE = 1.10
FIRST_TURNS = 3
MOST_TURNS = 9
AGREEING_SHARE = 0.75

Times = dict[str, list[float]]


def is_slower(base: list[float], tree: list[float]) -> bool:
    slower_turns = sum(after > before for before, after in zip(base, tree, strict=True))
    return min(tree) > min(base) * TOLERANCE and slower_turns >= AGREEING_SHARE * len(base)


def is_suspect(base: list[float], tree: list[float]) -> bool:
    return min(tree) > min(base) * (1 + (TOLERANCE - 1) / 2)


def git(*arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if done.returncode:
        sys.exit(f"git {arguments[0]}: {done.stderr.decode().strip()}")
    return done.stdout


def copy_commit(commit: str, folder: Path) -> None:
    with tarfile.open(fileobj=BytesIO(git("archive", commit))) as archive:
        archive.extractall(folder, filter="data")


def copy_working_tree(folder: Path) -> None:
    for name in git("ls-files", "-z", "--cached", "--others", "--exclude-standard").decode().split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)


def install(source: Path, target: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target"]
    done = subprocess.run([*pip, str(target), str(source)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"Cannot build the {target.name}:\n{done.stdout}{done.stderr}")


def take_turn(target: Path, workloads: list[str], times: Times) -> None:
    results = target.with_suffix(".json")
    chosen = [f"{WORKLOADS}::{name}" for name in workloads] or [WORKLOADS]
    options = ["-q", "--benchmark-timer=time.process_time", f"--benchmark-json={results}"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *chosen, *options],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": str(target), "PYTHONHASHSEED": "0"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"The workloads fail on the {target.name}:\n{done.stdout}{done.stderr}")
    for benchmark in json.loads(results.read_text())["benchmarks"]:
        times[benchmark["name"]].append(benchmark["stats"]["min"])


def measure(base_target: Path, tree_target: Path) -> tuple[Times, Times]:
    base: Times = defaultdict(list)
    tree: Times = defaultdict(list)
    suspects: list[str] = []
    for turn in range(MOST_TURNS):
        if turn >= FIRST_TURNS:
            suspects = [name for name in base if is_suspect(base[name], tree[name])]
            if not suspects:
                break
        print(f"Turn {turn + 1}: {', '.join(suspects) or 'all workloads'}", file=sys.stderr)
        sides = [(base_target, base), (tree_target, tree)]
        for target, times in sides if turn % 2 else reversed(sides):
            take_turn(target, suspects, times)
    return base, tree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="HEAD", help="the commit to compare with (default: HEAD)")
    commit = parser.parse_args().base
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print(f"Building {commit} and the working tree", file=sys.stderr)
        copy_commit(commit, folder / "base-source")
        copy_working_tree(folder / "tree-source")
        for side in ("base", "tree"):
            install(folder / f"{side}-source", folder / side)
        base, tree = measure(folder / "base", folder / "tree")

    slower = [name for name in base if is_slower(base[name], tree[name])]
    print(f"{'workload':<36}{'base ms':>10}{'tree ms':>10}{'ratio':>8}")
    for name in base:
        before, after = min(base[name]) * 1000, min(tree[name]) * 1000
        print(f"{name:<36}{before:>10.2f}{after:>10.2f}{after / before:>8.2f}{'  SLOWER' * (name in slower)}")
    print(f"{len(slower)} of {len(base)} workloads are over {TOLERANCE - 1:.0%} slower than {commit}.")
    return int(bool(slower))


if __name__ == "__main__":
    sys.exit(main())
