"""The rehearsal at a small scale, without upstream. `python -m bench.rehearsal` runs it at full size."""

import json
import sqlite3
from contextlib import closing

import pytest

from bench.rehearsal.__main__ import main
from bench.rehearsal.databases import write_database
from bench.rehearsal.schemas import Keys, Schema, quote, read_schemas

SCALE = 0.0002


@pytest.fixture
def schemas_file(shared):
    return shared / "published" / "databases.json"


@pytest.fixture
def rehearse(schemas_file, tmp_path):
    def run(*options):
        return main(
            [
                "--schemas",
                str(schemas_file),
                "--work",
                str(tmp_path / "work"),
                "--scale",
                str(SCALE),
                *options,
            ]
        )

    return run


def test_every_database_has_its_rows_and_its_foreign_keys_join(schemas_file, tmp_path):
    for domain, tables in read_schemas(schemas_file).items():
        schema = Schema(domain, tables, SCALE)
        write_database(tmp_path / domain, schema, Keys(schema, []), seed=0)
        with closing(sqlite3.connect(tmp_path / domain)) as connection:
            for name, table in schema.tables.items():
                assert connection.execute(f"SELECT COUNT(*) FROM {quote(name)}").fetchone() == (table.rows,)
            for child, parent in schema.foreign_keys():
                join = f"{quote(child.table)} a JOIN {quote(parent.table)} b"
                found = connection.execute(
                    f"SELECT 1 FROM {join} ON a.{quote(child.name)} = b.{quote(parent.name)}"
                )
                assert found.fetchone() or not (schema.rows_of(child) and schema.rows_of(parent)), (
                    domain,
                    child,
                )


def test_the_oracle_passes_the_largest_domain_and_the_extremes(rehearse, tmp_path):
    work = tmp_path / "work"
    domains = ["language_corpus", "movie_platform", "bike_share_1", "sales_in_weather", "authors"]

    assert rehearse(*(f"--domain={domain}" for domain in domains)) == 0

    results = {path.stem: json.loads(path.read_text()) for path in work.glob("results/*.json")}
    assert sorted(results) == sorted(domains)
    assert all(result["cold"]["passed"] == result["tasks"] > 0 for result in results.values())
    assert results["language_corpus"]["warm"]["passed"] == results["language_corpus"]["tasks"]
    assert results["language_corpus"]["cache_bytes"] > 0
    assert not [*work.glob("suites/*"), *work.glob("runs/*")]


def test_a_wrong_answer_fails_the_rehearsal_until_it_is_run_again(rehearse, tmp_path, capsys):
    assert rehearse("--domain=craftbeer", "--generate-only") == 0
    originals = {path: path.read_text() for path in tmp_path.glob("work/suites/*/train/*/output/*.json")}
    for path, text in originals.items():
        records = json.loads(text)
        records[0]["output"][0]["answer"] = [[-12345]]
        path.write_text(json.dumps(records))

    assert rehearse("--domain=craftbeer", "--keep") == 1
    printed = capsys.readouterr().out
    assert "craftbeer: capability 1, craftbeer-0" in printed
    assert "craftbeer: capability 2, get_rows_" in printed

    for path, text in originals.items():
        path.write_text(text)
    assert rehearse("--domain=craftbeer", "--keep") == 1
    assert rehearse("--domain=craftbeer", "--again=failed") == 0


def test_a_folder_is_never_shared_with_other_settings_or_files(rehearse, tmp_path, capsys):
    assert rehearse("--domain=craftbeer", "--generate-only") == 0

    assert rehearse("--domain=craftbeer", "--seed=1") == 2
    assert "holds a rehearsal with" in capsys.readouterr().err
    assert rehearse("--domain=craftbeer", f"--work={tmp_path}") == 2
    assert "something other than a rehearsal" in capsys.readouterr().err
