import json

import pytest

from tests.support.forging import contents, pair_yield, records, score, write_pairs
from vakra_engine.data.catalog import read_catalog
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.forge import direct_sql
from vakra_engine.forge.settings import Source
from vakra_engine.forge.sources.pairs import Pair, read_pairs
from vakra_engine.forge.suites import forge_suite

SOUND = "SELECT name FROM plant WHERE height = 25"
JOINED = "FROM plant AS p JOIN bed AS b ON p.bed_id = b.id"


def forge_pairs(garden, *statements):
    pairs, output = write_pairs(garden.with_name("pairs.json"), *statements), garden.with_name("suite")
    return forge_suite(Source(garden, pairs, tasks=0), output).domains[0].from_pairs, output


@pytest.mark.parametrize(
    ("sql", "answer"),
    [
        (f"SELECT COUNT(*) {JOINED} WHERE b.soil = 'clay' AND p.height > 40", 3),
        ("SELECT COUNT(height) FROM plant", 6),
        ("SELECT COUNT(*) FROM plant WHERE height <> 120", 4),
        ("SELECT COUNT(DISTINCT bed_id) FROM plant WHERE STRFTIME('%Y', sown) = '2022'", 2),
        ("SELECT SUM(height) FROM plant WHERE name IN ('Aster', 'Dill') OR 30 > height", 205),
        ("SELECT name FROM plant WHERE height BETWEEN 50 AND 80 ORDER BY height DESC", ["Borage", "Aster"]),
        ("SELECT name, sown FROM plant WHERE name LIKE '%NN%'", [["Fennel"], ["2021-04-30"]]),
        ("SELECT name FROM plant WHERE height = (SELECT MIN(height) FROM plant)", ["Endive"]),
        ("SELECT MAX(sown) FROM plant", ["2023-06-09"]),
        ("SELECT height * 2 FROM plant WHERE SUBSTR(sown, 6, 2) = '10'", [90]),
        (f"SELECT SUM(IIF(b.soil = 'sand', 1, 0)) * 100.0 / COUNT(*) {JOINED} WHERE height > 50", 50),
        ('SELECT b.name FROM plant p, bed b WHERE p.bed_id = b.id AND p.name = "Dill"', ["South"]),
    ],
)
def test_sql_becomes_a_chain_and_an_endpoint(garden, sql, answer):
    tallies, output = forge_pairs(garden, sql)
    assert [tallies[1].tasks, tallies[2].tasks] == [1, 1]
    assert records(output, 1)[0][1].last.answer == answer


def test_a_chain_that_differs_from_its_sql_is_left_out(garden):
    # SQLite divides whole numbers without a remainder, and the tools do not.
    tallies, _ = forge_pairs(garden, "SELECT SUM(height) / COUNT(height) FROM plant")
    assert (tallies[1].tasks, tallies[1].rejected, tallies[2].tasks) == (0, {"tools_disagree": 1}, 1)


def test_a_literal_sought_among_columns_becomes_a_parameter(garden):
    _, output = forge_pairs(garden, "SELECT name FROM plant WHERE 25 IN (height, id)")
    assert records(output, 2)[0][1].last.calls[0].arguments == {"height": 25}


def test_literals_become_parameters_and_duplicates_merge(garden):
    _, output = forge_pairs(
        garden,
        f"SELECT p.name {JOINED} WHERE b.soil = 'clay' AND p.height > 50",
        "select X.NAME from Plant X join Bed Y on X.bed_id = Y.id where Y.soil = 'sand' and X.height > 9",
    )
    (endpoint,) = read_catalog(output / "catalog/garden.json").endpoints
    assert endpoint.name == "get_plant_name_by_soil_and_min_height"
    assert [gold.last.calls[0].arguments for _, gold in records(output, 2)] == [
        {"soil": "clay", "min_height": 50},
        {"soil": "sand", "min_height": 9},
    ]


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT name FROM plant WHERE height > 999", "empty"),
        ("SELECT MAX(height) FROM plant WHERE height > 999", "empty"),
        ("SELECT name FROM plant ORDER BY height DESC LIMIT 1", "tied"),
        ("SELECT name FROM bed WHERE id = (SELECT bed_id FROM plant LIMIT 1)", "tied"),
        ("SELECT 'AAA' FROM bed LIMIT 1", "given_away"),
        ("SELECT date('now') FROM bed", "not_repeatable"),
        ("SELECT strftime('%Y') FROM bed", "not_repeatable"),
        ("SELECT colour FROM plant", "sql_error"),
        ("SELECT hex(zeroblob(4000000)) FROM plant", "too_many_rows"),
        ("SELECT name FROM plant WHERE id = 1" + " OR id = 2" * 900, "not_translatable"),
        ("SELECT name FROM plant WHERE height < 1e999", "not_translatable"),
        ("SELECT ':vakra_parameter_x' || name FROM plant WHERE id = 1", "not_translatable"),
        ("DELETE FROM plant", "not_read_only"),
        ("SELECT 1; DROP TABLE plant", "not_read_only"),
        ("PRAGMA query_only = OFF", "not_read_only"),
        ("ATTACH ':memory:' AS other", "not_read_only"),
        ("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n", "too_slow"),
        ("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n", "too_many_rows"),
    ],
)
def test_unfit_pairs_are_rejected_by_reason(garden, monkeypatch, sql, reason):
    monkeypatch.setattr(direct_sql, "MAX_STEPS", 1_000_000)
    before = contents(garden.parent)
    tallies, _ = forge_pairs(garden, sql, SOUND)
    assert (tallies[2].tasks, tallies[2].rejected) == (1, {reason: 1})
    assert before.items() <= contents(garden.parent).items()


def test_spider_files_are_read_and_other_databases_skipped(tmp_path, caplog):
    pairs = [
        {"db_id": name, "question": name, "query": "SELECT 1", "sql": {"from": {}}} for name in ("a", "B")
    ]
    (tmp_path / "dev.json").write_text(json.dumps(pairs), encoding="utf-16")
    assert read_pairs(tmp_path / "dev.json", "b") == [Pair("B", "SELECT 1")]
    assert "such as 'a', were left out: 1" in caplog.text
    with pytest.raises(VakraError, match="none has the db_id 'c'"):
        read_pairs(tmp_path / "dev.json", "c")


def test_a_pair_without_sql_is_refused_with_its_line(tmp_path):
    (tmp_path / "pairs.jsonl").write_text('{"question": "a", "SQL": "b"}\n{"question": "c"}\n')
    with pytest.raises(VakraError, match="line 2: pair 2 has no SQL"):
        read_pairs(tmp_path / "pairs.jsonl", "garden")


def test_real_pairs_become_tasks_that_the_oracle_passes(shared, tmp_path):
    """The smaller databases only: `bench/test_forge.py` measures all of them."""
    domains = [
        "book_publishing_company",
        "car_retails",
        "human_resources",
        "superhero",
        "university",
        "world",
    ]
    files = [(shared / f"suite/databases/{d}/{d}.sqlite", shared / f"questions/{d}.json") for d in domains]
    report = forge_suite([Source(*pair, tasks=0) for pair in files], tmp_path / "suite")
    chains, endpoints = pair_yield(dict(zip(files, report.domains, strict=True)))
    assert chains >= 0.5
    assert endpoints >= 0.9
    assert score(tmp_path / "suite", "oracle", tmp_path / "run").passed == report.tasks
