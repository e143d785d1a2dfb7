"""A database of awkward values, and seeded chains of calls that probe every chaining tool."""

import json
import math
import random
import sqlite3
from contextlib import closing

import yaml

from vakra_engine.data.starting_tables import MAPPING_FILE
from vakra_engine.tool_runtime.chaining.definitions import AGGREGATIONS, CONDITIONS

DOMAIN = "awkward"
INTEGERS = [0, 1, -1, 2, 3, 7, -40, 2020, 2**31, 2**53 + 1, 2**63 - 1, -(2**63) + 1]
FLOATS = [0.0, 1.0, 2.5, -2.5, 0.1, 1 / 3, 1e-5, 1e15, 1e16, 2.0**53, 2.0**63, 1e300, math.inf, -math.inf]
TEXTS = ["", "a", "A", "ab", "a.b", "a\nb", "ab\n", "1", "2.5", "é", "É", "İ", "ſ", "K", "英語", "🙂x"]
TEXTS += ['q"\\', "\\x", "50%", "a_b", "a*", "..", "\x7f\t", "a\0b", "[:a]", "a{e}", "straße", "Kiss"]
DATES = ["2020-01-02", "2020-02-29", "2021-02-29", "1999-12-31 23:59:59", "2020-01-02T03:04:05.678"]
DATES += ["20200102", "2020-W01-1", "2020W53", "0000-01-01", "2020-01-02 03:04:05+01:00", "2020-01-02 3"]
DATES += ["2020-01-02 03:61:00", "2020-01-02 03:04:05.", "2020", "2020-13-01"]
BLOBS = [b"", b"ab", b"\xff\0"]
PATTERNS = ["%", "_", "a%", "%b", "%a%b%", "_*", ".*", "\\%", "\\_", "\\\\%", "a.b", "__", "%\n", "a*", "%1%"]
PATTERNS += [
    "^a",
    "b$",
    "a|1",
    "[a-k]+",
    "(",
    "*",
    "\\d{2}",
    "(a)\\1",
    "[[:a]",
    "a{e}+",
    "s{2}",
    "k",
    "i",
    "S",
]
PATTERNS += [
    "(?<=a).",
    "\\bA",
    "É+",
    "\\w\\W*$",
    "a{,2}b",
    "(?s)a.b",
    "[^\\d]{3,}",
    "a{99999999999999999999}",
]
POOLS = {
    "whole": INTEGERS,
    "small": [1, 2, 3, -4],
    "real": FLOATS,
    "gappy int": [*INTEGERS[:6], None, None],
    "gappy/real": [*FLOATS[:6], None, None],
    "numbers (mixed)": [0, 0.0, 1, 1.0, 2.5, 3, 2**53 + 1],
    "text": TEXTS,
    "gappy-text": [*TEXTS[:6], None, None, None],
    "date": DATES,
    "mixed": [1, 1.0, 2.5, 2020, "1", "a", "2020-01-02", None],
    "nulls": [None],
    "nulls2": [None] * 8 + [1.5],
}
SCHEMA = """
    CREATE TABLE keyed (k TEXT PRIMARY KEY, small, note) WITHOUT ROWID;
    INSERT INTO keyed VALUES ('z', 1, 'last'), ('a', 2, NULL), ('m', 1, 3);
    CREATE VIEW seen AS SELECT small, text FROM cells WHERE small > 1;
    CREATE TABLE "order" (rowid, small, "twice" AS (small * 2));
    INSERT INTO "order" (oid, rowid, small) VALUES (-5, 'x', 3), (90, 'y', 1), (2, 'z', 1);
    CREATE TABLE nothing_here (small INTEGER, name TEXT);
    CREATE TABLE covered (small INTEGER, name VARCHAR(900), id INTEGER PRIMARY KEY);
    CREATE INDEX covering ON covered (name, small);
    INSERT INTO covered VALUES (1, 'c', 4), (2, 'a', 8), (1, 'b', 9);
"""


def write_awkward_suite(root, rows=40):
    """Returns the ids of its universes."""
    rng = random.Random(0)
    path = root / "databases" / DOMAIN / f"{DOMAIN}.sqlite"
    path.parent.mkdir(parents=True)
    binary = {"small": POOLS["small"], "some": [None, None, "a", *BLOBS], "all": [None, None, *BLOBS]}
    with closing(sqlite3.connect(path)) as database, database:
        for table, pools in (("cells", POOLS), ("binary", binary)):
            database.execute(f"CREATE TABLE {table} ({', '.join(map(json.dumps, pools))})")
            cells = [[rng.choice(pool) for pool in pools.values()] for _ in range(rows)]
            if table == "binary":
                cells[:3] = [[1, "a", None]] * 3
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(pools))})", cells)
        database.executescript(SCHEMA)
    singles = ["cells", "binary", "keyed", "seen", "order", "nothing_here", "covered"]
    starts = [[table] for table in singles] + [["cells", table] for table in singles[2:]]
    starts += [["covered", "covered"], ["order", "covered", "keyed"], ["order", "covered", "order"]]
    mapping = {
        f"{'+'.join(tables)}:{family}": universe(tables, family)
        for tables in starts
        for family in ("slot_filling", "selection")
    }
    (root / MAPPING_FILE).write_text(yaml.safe_dump(mapping, sort_keys=False), encoding="utf-8")
    return list(mapping)


def universe(tables, family, column="small", domain=DOMAIN):
    aliases = [f"T{number}" for number in range(len(tables))] if len(tables) > 1 else [""]
    named = [{"original_table_name": table, "modified_table_name": table} for table in tables]
    init_args = {
        "alias_to_table_dict": dict(zip(aliases, named, strict=True)),
        "condition_sequence": [[f"T0.{column}", f"{alias}.{column}", "INNER"] for alias in aliases[1:]],
        "database_path": "unused",
    }
    return {"domain": domain, "query": "?", "server_type": family, "init_args": init_args}


def play_chain(rng, session, universe_ids, length):
    """Yields each call, as a name and arguments, with its reply. Later calls use earlier handles."""
    tables = {}
    call = ("get_data", {"tool_universe_id": rng.choice(universe_ids)})
    for _ in range(length):
        reply = session.call(*call)
        yield call, reply
        if reply.handle:
            tables[reply.handle] = reply.value
        selects = any(tool.name == "truncate" for tool in session.tools)
        if not tables or rng.random() < 0.02:
            call = ("get_data", {"tool_universe_id": rng.choice([None, "unknown", *universe_ids[:3]])})
        else:
            call = _spoiled(rng, *_next_call(rng, tables, selects))


def _next_call(rng, tables, selects):
    handles = list(tables)
    handle = rng.choice([handles[0], handles[-1], handles[-1], rng.choice(handles)])
    table = tables[handle]
    key = rng.choice(table.names or ["none"])
    cells = [table.column(key)[rng.randrange(len(table))] for _ in range(3)] if table else []
    keyed = {"data_label": handle, "key_name": key}
    match rng.choices(
        ["filter", "sort", "aggregate", "transform", "fetch", "append", "list"], [7, 2, 4, 3, 3, 3, 1]
    )[0]:
        case "filter":
            return _filter(rng, keyed, cells, selects)
        case "sort":
            if rng.random() < 0.3 and len(table) < 2000:
                pool = rng.choice([INTEGERS, FLOATS[:-2], [1, 2.0, 2], [2**64, -(2**70), 1]])
                keyed = {"data_label": handle, "ranking_array": rng.choices(pool, k=len(table))}
            up = rng.random() < 0.5
            name = "sort_data_ascending" if up else "sort_data_descending"
            return (name, keyed) if selects else ("sort_data", keyed | {"ascending": up})
        case "aggregate":
            operation = rng.choice(AGGREGATIONS)
            keyed = ({"data_label": handle} if rng.random() < 0.1 else keyed) | {
                "distinct": rng.random() < 0.4
            }
            if selects:
                return f"compute_data_{operation}", keyed
            return "aggregate_data", keyed | {"aggregation_operation": operation, "limit": _limit(rng)}
        case "transform":
            return _transform(rng, keyed, selects)
        case "fetch" if selects:
            return f"get_{key}s", {"data_label": handle}
        case "fetch":
            several = rng.choices(table.names or ["none"], k=rng.randrange(4))
            shuffled = rng.sample(table.names, len(table.names))
            keyed["key_name"] = rng.choice([key, key, several, shuffled])
            return "retrieve_data", keyed | {"distinct": rng.random() < 0.5, "limit": _limit(rng)}
        case "append":
            return "concatenate_data", {"data_label_1": handle, "data_label_2": rng.choice(handles)}
    return _list_call(rng)


def _limit(rng):
    return rng.choice([-1, -1, -1, -1, -2, 0, 1, 2, 3.0, 9, 2**70, 1e30])


def _filter(rng, keyed, cells, selects):
    condition = rng.choice(CONDITIONS)
    usable = [
        cell for cell in cells if type(cell) in (int, str) or (type(cell) is float and math.isfinite(cell))
    ]
    pool = [*INTEGERS, *FLOATS[:-2], *TEXTS, None, None, None, " 2 ", "nan", "inf", "1_0", 2**70, 10**400]
    value = rng.choice(usable if usable and rng.random() < 0.6 else pool)
    if condition in ("contains", "like") and rng.random() < 0.7:
        value = "".join(rng.choices(PATTERNS, k=rng.choice([1, 1, 2])))
    if selects:
        return f"select_data_{condition}", keyed | {"value": value}
    return "filter_data", keyed | {"value": value, "condition": condition}


def _transform(rng, keyed, selects):
    kind = rng.choice(["substring", "abs", "datetime"])
    indexes = [0, 0, 1, 2, 4, -1, -2, 100, -100, 2**70, 1.0, None, True, "1"]
    span = {"start_index": rng.choice(indexes), "end_index": rng.choice(indexes)}
    pattern = rng.choice(["%Y", "%m", "%d", "%H", "%Y", None])
    if not selects:
        given = rng.choice([span | {"pattern": pattern}] * 4 + [None, {}])
        return "transform_data", keyed | {"operation_type": kind, "operation_args": given}
    if kind == "substring":
        return "transform_data_to_substring", keyed | span
    if kind == "abs":
        return "transform_data_to_absolute_value", keyed
    return "transform_data_to_datetime_part", keyed | {"datetime_pattern": pattern}


def _list_call(rng):
    numbers = [*INTEGERS, *FLOATS[:-2], 10**30, 10**400]
    items = rng.choices(
        [*numbers[:3], *TEXTS[:2], 1.0, True, None, "é", "é", [1], {"a": 1}], k=rng.randrange(5)
    )
    left, right = (
        rng.choice([rng.choice(numbers), rng.choices([*numbers, None], k=rng.randrange(4))]) for _ in range(2)
    )
    operation = rng.choice(["add", "subtract", "multiply", "divide"])
    return rng.choice(
        [
            *[("Calculator", {"input_1": left, "input_2": right, "operation": operation})] * 3,
            ("select_unique_values", {"unique_array": items}),
            ("truncate", {"truncate_array": rng.choice([items, items, {"a": items}, {}]), "n": _limit(rng)}),
        ]
    )


def _spoiled(rng, name, arguments):
    if rng.random() < 0.92:
        return name, arguments
    victim = rng.choice([*arguments, *arguments, "limit", "ascending", "condition", "extra"])
    if rng.random() < 0.2:
        return name, {key: value for key, value in arguments.items() if key != victim}
    wrong = [None, True, False, 1, -1, -1.0, 1.5, "", "x", "like", [], [1], ["x"], [True], {}, {"a": 1}]
    return name, arguments | {victim: rng.choice(wrong)}
