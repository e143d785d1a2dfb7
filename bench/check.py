"""Compares the working tree's speed with a base commit's, and fails on a real slowdown.

Each is built into its own folder, and they take turns at the working tree's `bench/test_regression.py`.
Other load only ever adds time, so each side is judged by its best CPU time. A workload that looks slower
gets more turns, and fails only if it is slower in most pairs of turns as well. One workload is judged by the
model's work instead: the prompt that a server's cache has not seen, as time at a fixed speed.

The exit status is 1 for a slowdown, and 2 if the comparison could not be made.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.builds import CheckError, build, copy_commit, copy_working_tree

WORKLOADS = "bench/test_regression.py"
TOLERANCE = 1.10
SUSPICION = 1.05
FIRST_TURNS = 3
MOST_TURNS = 9
AGREEING_SHARE = 0.75

Times = dict[str, list[float]]
Turn = Callable[[list[str]], dict[str, float]]


def is_slower(base: list[float], tree: list[float]) -> bool:
    slower_turns = sum(after > before for before, after in zip(base, tree, strict=True))
    return min(tree) > min(base) * TOLERANCE and slower_turns >= AGREEING_SHARE * len(base)


def is_suspect(base: list[float], tree: list[float]) -> bool:
    return min(tree) > min(base) * SUSPICION


def take_turn(source: Path, target: Path, workloads: list[str]) -> dict[str, float]:
    """The best CPU time of each workload, or of all if none is named, on the build in `target`."""
    times = target.with_suffix(".json")
    chosen = [f"{WORKLOADS}::{name}" for name in workloads] or [WORKLOADS]
    options = ["-q", "-p", "benchmark", "--benchmark-timer=time.process_time", f"--benchmark-json={times}"]
    options.append(f"--basetemp={target}-scratch")
    variables = {
        "PYTHONPATH": str(target),
        "VAKRA_BENCH_BUILD": str(target),
        "VAKRA_BENCH_SMOKE": "",
        "PYTHONHASHSEED": "0",
        "PYTEST_ADDOPTS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        # Idle threads of numeric libraries spin, and would add CPU time at random.
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "pytest", *chosen, *options]
    done = subprocess.run(command, cwd=source, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise CheckError(f"{done.stdout}{done.stderr}\nThe workloads fail on the {target.name}.")
    results = json.loads(times.read_text())["benchmarks"]
    return {each["name"]: each["extra_info"].get("model_s", each["stats"]["min"]) for each in results}


def measure(base_turn: Turn, tree_turn: Turn) -> tuple[Times, Times]:
    base: Times = defaultdict(list)
    tree: Times = defaultdict(list)
    suspects: list[str] = []
    for turn in range(MOST_TURNS):
        if turn >= FIRST_TURNS:
            suspects = [name for name in base if is_suspect(base[name], tree[name])]
            if not suspects:
                break
        print(f"Turn {turn + 1}: {', '.join(suspects) or 'all workloads'}", file=sys.stderr)
        sides = [(base_turn, base), (tree_turn, tree)]
        for take, times in sides if turn % 2 else reversed(sides):
            for name, seconds in take(suspects).items():
                times[name].append(seconds)
    if not base:
        raise CheckError(f"{WORKLOADS} timed nothing.")
    return base, tree


def compare(commit: str, folder: Path) -> tuple[Times, Times]:
    print(f"Building {commit} and the working tree", file=sys.stderr)
    copy_commit(commit, folder / "base-source")
    copy_working_tree(folder / "tree-source")
    for side in ("base", "tree"):
        build(folder / f"{side}-source", folder / side)
    # The workloads come from the copy, so that editing during a check cannot change them.
    return measure(*(partial(take_turn, folder / "tree-source", folder / side) for side in ("base", "tree")))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="HEAD", help="the commit to compare with (default: HEAD)")
    commit = parser.parse_args().base
    try:
        with tempfile.TemporaryDirectory() as scratch:
            base, tree = compare(commit, Path(scratch))
    except CheckError as error:
        print(error, file=sys.stderr)
        return 2

    slower = [name for name in base if is_slower(base[name], tree[name])]
    print(f"{'workload':<24}{'turns':>6}{'base ms':>10}{'tree ms':>10}{'ratio':>8}")
    for name in base:
        before, after = min(base[name]) * 1000, min(tree[name]) * 1000
        figures = f"{len(base[name]):>6}{before:>10.2f}{after:>10.2f}{after / before:>8.2f}"
        print(f"{name:<24}{figures}{'  SLOWER' * (name in slower)}")
    print(f"{len(slower)} of {len(base)} workloads are over {TOLERANCE - 1:.0%} slower than {commit}.")
    return int(bool(slower))


if __name__ == "__main__":
    sys.exit(main())
