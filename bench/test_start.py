"""How long the command takes to say anything."""

import sys

from bench.measure import figure, measure_process, size
from tests.support.command import VAKRA


def best_ms(command):
    return 1000 * min(measure_process(command).wall_s for _ in range(size(15, 1)))


def test_help():
    bare_ms = best_ms([sys.executable, "-c", "pass"])
    for words, target in ((["--help"], "150 ms"), (["run", "--help"], "")):
        measured = f"{best_ms([*VAKRA, *words]):.0f} ms, of which Python's own start is {bare_ms:.0f}"
        figure(f"vakra {' '.join(words)}", measured, target)
