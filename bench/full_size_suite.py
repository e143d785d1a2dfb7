"""A forged suite as large as the published benchmark, and in its mix of capabilities, from a seed alone."""

import argparse
import math
import sqlite3
import tempfile
from contextlib import closing
from itertools import product
from pathlib import Path
from random import Random

from vakra_engine import forge
from vakra_engine.data.helpers.cache import content_key, file_digest
from vakra_engine.forge.settings import Source
from vakra_engine.forge.suites import forge_suite

DOMAINS = 62
# For each capability of the published test split: its tasks, and which of the domains have them.
MIX = {1: (2077, range(54)), 2: (1597, range(17)), 3: (869, range(10, 48)), 4: (644, range(21, 62))}
KEPT = Path(__file__).resolve().parents[1] / ".benchmarks" / "suites"

_GOODS = "anchor barrel candle drum easel flute globe hammock kettle lantern mirror needle quilt saw tent urn"
_TRADES = ("export", "repair", "rental", "retail")
_SYLLABLES = "ba ce di fo gu ha ke li mo nu pa re si to vu wa xe yo za"


def full_size_suite(*, seed: int = 0, scale: float = 1, rows: int = 2_000) -> Path:
    """The suite's folder, kept under `.benchmarks/` until the forge's code changes. Only read it.

    A `scale` above 1 multiplies the tasks of each domain, and one below 1 leaves out domains.
    `rows` is the size of each database's largest table.
    """
    code = sorted([*Path(forge.__file__).parent.rglob("*.py"), Path(__file__)])
    output = KEPT / content_key(str((seed, float(scale), rows)), *map(file_digest, code))[:16]
    if not output.is_dir():
        build(output, seed=seed, scale=scale, rows=rows)
    return output


def build(output: Path, *, seed: int = 0, scale: float = 1, rows: int = 2_000) -> None:
    # Domain 10 has three capabilities and domain 30 the fourth, so even the smallest suite has them all.
    order = sorted(range(DOMAINS), key=lambda number: (number not in (10, 30), number * 27 % DOMAINS))
    names = list(product(_GOODS.split(), _TRADES))
    with tempfile.TemporaryDirectory() as scratch:
        sources = []
        for number in sorted(order[: max(2, round(DOMAINS * min(scale, 1)))]):
            database = Path(scratch) / f"{'_'.join(names[number])}.sqlite"
            _write_database(database, names[number][0], Random(f"{seed}/{number}"), rows)
            sources.append(Source(database, tasks=_tasks(number, max(scale, 1))))
        forge_suite(sources, output, seed=seed)


def _tasks(domain: int, scale: float) -> dict[int, int]:
    return {
        capability: len(range(domains.index(domain), math.ceil(total * scale), len(domains)))
        for capability, (total, domains) in MIX.items()
        if domain in domains
    }


def _write_database(path: Path, good: str, rng: Random, rows: int) -> None:
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA synchronous = OFF")
        for table, (count, columns) in _tables(good, rng, rows).items():
            connection.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, {', '.join(columns)})")
            values = ((number, *(draw() for draw in columns.values())) for number in range(1, count + 1))
            connection.executemany(f"INSERT INTO {table} VALUES (?{', ?' * len(columns)})", values)


def _tables(good: str, rng: Random, rows: int):
    """For each table, its size and a function that draws each column's values."""

    def word():
        return "".join(rng.choices(_SYLLABLES.split(), k=4)).title()

    def one_of(count):
        options = [word() for _ in range(count)]
        return lambda: rng.choice(options)

    def number(low, high):
        return lambda: rng.randint(low, high)

    def date():
        return f"{rng.randint(2015, 2024)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"

    goods = max(60, rows // 5)
    return {
        "region": (
            8,
            {
                "name TEXT": word,
                "population INTEGER": number(10_000, 900_000),
                "area INTEGER": number(50, 9_000),
            },
        ),
        "supplier": (
            30,
            {
                "name TEXT": word,
                "region_id INTEGER": number(1, 8),
                "employees INTEGER": number(5, 4_000),
                "revenue INTEGER": number(10_000, 5_000_000),
                "motto TEXT": word,
            },
        ),
        "store": (
            40,
            {
                "name TEXT": word,
                "region_id INTEGER": number(1, 8),
                "floor_area INTEGER": number(40, 3_000),
                "opening_date TEXT": date,
                "landmark TEXT": word,
            },
        ),
        good: (
            goods,
            {
                "name TEXT": word,
                "supplier_id INTEGER": number(1, 30),
                "material TEXT": one_of(7),
                "finish TEXT": one_of(5),
                "price REAL": lambda: rng.randint(200, 90_000) / 100,
                "weight_g INTEGER": number(50, 20_000),
            },
        ),
        "shipment": (
            rows,
            {
                f"{good}_id INTEGER": number(1, goods),
                "store_id INTEGER": number(1, 40),
                "carrier TEXT": one_of(6),
                "quantity INTEGER": number(1, 900),
                "cost REAL": lambda: rng.randint(500, 400_000) / 100,
                "shipping_date TEXT": date,
            },
        ),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rows", type=int, default=2_000)
    build(**vars(parser.parse_args()))
