"""Seeded random columns, each with the plain list that it stands for."""

import math
import os
import random
import struct
import time
from array import array

from tests.support.chains import BLOBS, DATES, FLOATS, INTEGERS, TEXTS
from vakra_engine._core.builder import column_from_values
from vakra_engine._core.selection import Selection
from vakra_engine._core.table import ToolFailure

FAILS = "fails"
LENGTHS = [0, 1, 1, 2, 3, 5, 7, 8, 9, 24, 25, 40, 128, 129, 300]


def seeds(count):
    """A fixed series of generators. With VAKRA_FUZZ_SECONDS, fresh ones for that long instead."""
    seconds = float(os.environ.get("VAKRA_FUZZ_SECONDS", 0))
    if not seconds:
        yield from map(random.Random, range(count))
        return
    seed, deadline = random.randrange(2**32), time.monotonic() + seconds
    print(f"seeds from {seed}")
    while time.monotonic() < deadline:
        yield random.Random(seed := seed + 1)


def text(rng):
    return "".join(rng.choices(TEXTS, k=rng.randrange(4)))


def date(rng):
    letters = list(rng.choice(DATES))
    letters[rng.randrange(len(letters))] = rng.choice("0123456789012-: T.Wé")
    return "".join(letters)


def any_float(rng):
    return struct.unpack("d", rng.randbytes(8))[0]


SOURCES = {
    "int": [
        lambda rng: rng.choice([*INTEGERS, -(2**63)]),
        lambda rng: rng.randrange(-5, 5),
        lambda rng: rng.randrange(10**6),
        lambda rng: rng.randrange(-(2**62), 2**62),
    ],
    "float": [
        lambda rng: rng.choice([*FLOATS, -0.0]),
        lambda rng: rng.gauss(0, 1000),
        lambda rng: round(rng.uniform(-1, 1) * 10 ** rng.randrange(-6, 18), rng.randrange(12)),
        any_float,
    ],
    "text": [text, lambda rng: rng.choice(TEXTS), lambda rng: rng.choice(DATES), date],
    "null": [lambda rng: None],
    "nan": [lambda rng: math.nan],
    "blob": [lambda rng: rng.choice(BLOBS)],
}
MIXES = ["int", "float", "text"] * 3 + ["null", "blob", "int null", "float null", "float nan", "int float"]
MIXES += ["text null", "text nan", "null nan", "text int", "text blob", " ".join(SOURCES)]


def random_values(rng, mixes=MIXES, length=None):
    if length is None:
        length = rng.choice([2500, 9000]) if rng.random() < 0.02 else rng.choice(LENGTHS)
    sources = [rng.choice(SOURCES[kind]) for kind in rng.choice(mixes).split()]
    return [rng.choice(sources)(rng) for _ in range(length)]


def random_column(rng, mixes=MIXES):
    """Often a selection of selections, as a chain of calls leaves it."""
    values = random_values(rng, mixes)
    column = column_from_values(values)
    for _ in range(rng.choice([0, 0, 1, 1, 2, 11]) if values else 0):
        ids = rng.choices(range(len(values)), k=rng.choice([1, 2, len(values), len(values)]))
        column, values = column.take(Selection(array("I", ids))), [values[at] for at in ids]
    # NaNs must be separate objects, as they are when pandas hands them over.
    return column, [float("nan") if value != value else value for value in values]


def ids(selection):
    return array("I", bytes(selection.buffer)).tolist()


def outcome(work, *arguments, failure=ToolFailure):
    """Spelled out, so that NaN equals NaN and 1 differs from 1.0."""
    try:
        return repr(work(*arguments))
    except failure:
        return FAILS
