"""Seeded fuzzing of the readers. VAKRA_FUZZ_SECONDS makes each test run for that long."""

import shutil

import pytest

from tests.support.columns import seeds
from tests.support.forging import score, write_garden, write_pairs
from vakra_engine import Source, VakraError, forge_suite
from vakra_engine.forge.questions.facts import find_descriptions, find_facts
from vakra_engine.forge.schema.records import Entity
from vakra_engine.forge.sources.database import import_data
from vakra_engine.forge.sources.passages import MAX_PASSAGE_CHARACTERS, read_passages

CSV = [*',;\t\n\n"-.( )€%e\0٣²', "1", "23", "000", "a", "Total", "date", "2024-02-30", "1/2/2024", "1e+99",
       "9" * 19, "3 May 2024", "sep=", "n/a", "\r", "\ufeff", "−", "45322"]  # fmt: skip
PROSE = [*"#*-=:.,[](){}`\n\n\n   ", "\n---\n", "```", "title:", "Dill", "Dill ", "It ", "Its ", "The ",
         " of ", " is ", " was built ", "in 1811", "by ", "Elm", " grows tall beside the old wall", "。",
         "x" * 950]  # fmt: skip
NAMES = ["name", "id", "date", "year", "number", "of", "the", "in", "total", "min", "kg", "at", "hired",
         "items", "city", "gender", "customer", "count", "sales", "last", "é", "数", "%", "#", "{}", "[x]",
         '"', "1", "."]  # fmt: skip
SQL = {
    "query": ["SELECT {list} FROM {from} {where} {tail}"] * 6
    + [
        "SELECT DISTINCT {value} FROM {from} {where}",
        "SELECT {value}",
        "SELECT ({one}) - ({one})",
        "SELECT name FROM bed {set} SELECT name FROM plant {limit}",
        "WITH w AS ({query}) SELECT * FROM w {limit}",
        "SELECT count(*) FROM ({query})",
    ],
    "one": ["SELECT {aggregate} FROM {from} {where}", "SELECT height FROM plant p ORDER BY {column} {limit}"],
    "list": [
        "{value}",
        "{value}",
        "{aggregate}",
        "{aggregate}",
        "{value}, {list}",
        "{value} AS x",
        "*",
        "p.*",
    ],
    "from": ["plant p"] * 4
    + ["plant p {join} bed b ON p.bed_id = b.id", "plant p, bed b", "plant p JOIN bed USING (id)"],
    "join": ["JOIN", "LEFT JOIN", "CROSS JOIN"],
    "set": ["UNION", "UNION ALL", "EXCEPT", "INTERSECT"],
    "where": ["", "WHERE {test}", "WHERE {test}"],
    "tail": [
        "",
        "",
        "ORDER BY {value} DESC {limit}",
        "GROUP BY {column} HAVING {aggregate} > {literal}",
        "{limit}",
    ],
    "limit": [
        "",
        "LIMIT 1",
        "LIMIT 3",
        "LIMIT -1",
        "LIMIT 1, 2",
        "LIMIT 1 + 1",
        "LIMIT '2'",
        "LIMIT 2 OFFSET 1",
    ],
    "test": [
        "{value} {sign} {value}",
        "{column} {sign} {literal}",
        "{column} {sign} {literal}",
        "{test} AND {test}",
        "({test} OR {test})",
        "NOT {test}",
        "{value} BETWEEN {literal} AND {value}",
        "{column} IS NULL",
        "{column} IN ({literal}, {value})",
        "{column} IN ()",
        "{column} IN ({one})",
        "EXISTS ({one})",
        "1",
    ],
    "sign": ["=", "<>", ">", "<=", "LIKE", "NOT LIKE", "GLOB", "IS NOT"],
    "aggregate": [
        "count(*)",
        "count()",
        "count(DISTINCT {value})",
        "sum({value})",
        "avg({value})",
        "max({value})",
        "sum({test})",
        "min({value}, {value})",
        "group_concat({value})",
        "sum(height) OVER ()",
    ],
    "value": ["{column}"] * 9
    + ["{literal}"] * 3
    + [
        "{value} / {value}",
        "{value} || {value}",
        "-{value}",
        "({one})",
        "CAST({value} AS REAL)",
        "round({value}, 1)",
        "substr({value}, 2, 2)",
        "substr({value}, -2)",
        "strftime('%Y', {value})",
        "strftime({literal}, sown)",
        "iif({test}, {value}, 0)",
        "CASE WHEN {test} THEN {value} END",
        "CASE {value} WHEN 1 THEN 2 END",
    ],
    "column": ["p.name", "height", "sown", "bed_id", "p.id", '"height"', "[sown]", "p.rowid"],
    "literal": [
        "1",
        "60",
        "2.5",
        "-3",
        "1e999",
        "0x10",
        "x'41'",
        "9" * 20,
        "NULL",
        "TRUE",
        "'Dill'",
        '"Dill"',
        "'%i%'",
        "''",
        "'2022'",
        "'?'",
        "':a'",
        "'$x$'",
        "'٣'",
        "'²'",
        "'('",
    ],
}


def scrambled(rng, pieces, most):
    return "".join(rng.choices(pieces, k=rng.randint(0, most)))


def statement(rng):
    class Grammar(dict):
        def __missing__(self, rule):
            return rng.choice(SQL[rule]).format_map(self)

    return Grammar()["query"]


def csv_becomes_a_table_or_is_refused(rng, tmp_path):
    source, copied = tmp_path / "table.csv", 0
    for number in range(400):
        source.write_bytes(
            scrambled(rng, CSV, 25).encode(rng.choice(["utf-8", "utf-16", "cp1252"]), "ignore")
        )
        try:
            with import_data(Source(source), tmp_path / f"{number}.sqlite"):
                copied += 1
        except VakraError as error:
            assert error.problem.startswith(str(source))
        (tmp_path / f"{number}.sqlite").unlink()
    assert copied > 50


def text_becomes_short_passages_or_is_refused(rng, tmp_path):
    names, count = {"dill": (Entity("plant", "plant", None, ()), "Dill")}, 0
    for _ in range(600):
        (tmp_path / "notes.md").write_text(scrambled(rng, PROSE, 30), encoding="utf-8")
        try:
            passages = read_passages(tmp_path)
        except VakraError:
            continue
        count += len(passages)
        assert all(0 < len(passage.body) <= MAX_PASSAGE_CHARACTERS + 2 for passage in passages)
        assert all(fact.wording.count("{}") == 1 for fact in find_facts(passages, names))
        assert all(description.subject == "Dill" for description in find_descriptions(passages, names))
    assert count > 400


def sql_becomes_tasks_that_the_oracle_passes(rng, tmp_path):
    pairs = write_pairs(tmp_path / "pairs.json", *(statement(rng) for _ in range(200)))
    report = forge_suite(Source(write_garden(tmp_path), pairs, tasks=0), tmp_path / "suite")
    assert score(tmp_path / "suite", "oracle", tmp_path / "run").passed == report.tasks > 40


def names_give_tasks_that_the_oracle_passes(rng, tmp_path):
    kinds = [
        lambda row: f"Item {chr(65 + row)}",
        lambda row: rng.choice(["F", "M", "Oslo"]),
        lambda row: rng.randint(-5, 90),
        lambda row: rng.random() * 9,
        lambda row: rng.randint(1990, 2020),
        lambda row: f"20{rng.randint(10, 20)}-01-{row + 1:02}",
    ]

    def name():
        return " ".join(rng.choices(NAMES, k=rng.randint(1, 3)))

    sources = []
    for number in range(3):
        (folder := tmp_path / f"d{number}").mkdir()
        for table in ("customer", name().replace('"', "").strip(".") or "sheet"):
            header = ['"{}"'.format(name().replace('"', '""')) for _ in kinds]
            rows = [["name", *header[1:]], *([str(kind(row)) for kind in kinds] for row in range(20))]
            (folder / f"{table}.csv").write_text("\n".join(map(",".join, rows)), encoding="utf-8")
        sources.append(Source(folder, tasks=8, capabilities=(1, 2, 3)))
    report = forge_suite(sources, tmp_path / "suite")
    assert score(tmp_path / "suite", "oracle", tmp_path / "run").passed == report.tasks > 20


@pytest.mark.parametrize(
    "check",
    [
        csv_becomes_a_table_or_is_refused,
        text_becomes_short_passages_or_is_refused,
        sql_becomes_tasks_that_the_oracle_passes,
        names_give_tasks_that_the_oracle_passes,
    ],
)
def test_random_input(check, tmp_path):
    for rng in seeds(1):
        (folder := tmp_path / "round").mkdir()
        check(rng, folder)
        shutil.rmtree(folder)
