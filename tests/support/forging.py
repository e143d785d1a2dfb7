"""Forges small suites and reads them back."""

import json
import sqlite3
from contextlib import closing

from vakra_engine.data.suite import Suite
from vakra_engine.reports.summary import build_report
from vakra_engine.runs import RunSettings, run


def write_database(path, script, **rows):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(script)
        for table, values in rows.items():
            connection.executemany(f'INSERT INTO "{table}" VALUES ({",".join("?" * len(values[0]))})', values)
    return path


def write_garden(folder):
    return write_database(
        folder / "garden.sqlite",
        """CREATE TABLE bed (id INTEGER PRIMARY KEY, name TEXT, soil TEXT);
        CREATE TABLE plant (id INTEGER PRIMARY KEY, name TEXT, bed_id INTEGER, height INTEGER, sown TEXT);""",
        bed=[(1, "North", "clay"), (2, "South", "sand"), (3, "East", "clay")],
        plant=[
            (1, "Aster", 1, 60, "2021-03-01"),
            (2, "Borage", 1, 75, "2022-04-11"),
            (3, "Chicory", 2, 120, "2022-05-02"),
            (4, "Dill", 2, 120, "2023-04-20"),
            (5, "Endive", 3, 25, "2023-06-09"),
            (6, "Fennel", 3, None, "2021-04-30"),
            (7, "Garlic", 1, 45, "2022-10-15"),
        ],
    )


def write_pairs(path, *statements):
    pairs = [
        {"question": f"Question {chr(65 + n % 26) * (3 + n // 26)}?", "SQL": sql}
        for n, sql in enumerate(statements)
    ]
    path.write_text(json.dumps(pairs))
    return path


def records(root, *capabilities):
    suite = Suite(root)
    return [(suite.task(key), suite.gold(key)) for key in suite.keys(capabilities or suite.capabilities())]


def score(root, agent, output):
    return build_report(run(RunSettings(suite=root, agent=agent), output).folder).overall


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def pair_yield(reports):
    """The shares that became chains and endpoint tasks, of the pairs whose SQL returns rows."""
    with_rows = 0
    for database, pairs in reports:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            with_rows += sum(_returns_rows(connection, pair["SQL"]) for pair in json.loads(pairs.read_text()))
    return [sum(report.from_pairs[c].tasks for report in reports.values()) / with_rows for c in (1, 2)]


def _returns_rows(connection, sql):
    try:
        return connection.execute(sql).fetchone() is not None
    except sqlite3.Error:
        return False
