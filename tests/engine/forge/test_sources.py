"""Tables from files of each format and from a real PostgreSQL."""

import json
import sqlite3
import sys
from contextlib import closing
from datetime import date, datetime

import duckdb
import openpyxl
import pandas
import pytest

from tests.support.command import vakra
from tests.support.forging import contents, records, score, write_database
from tests.support.postgres import PASSWORD, running_postgres
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.demo.run import SAMPLE
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.settings import Source
from vakra_engine.forge.sources import workbooks
from vakra_engine.forge.sources.database import import_data
from vakra_engine.forge.suites import forge_suite

STAFF = """
CREATE TABLE team (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE staff (
    id INTEGER PRIMARY KEY, name TEXT, unit INTEGER REFERENCES team (id), email TEXT,
    salary DECIMAL(8, 2), age INTEGER, hired DATE
);
INSERT INTO team VALUES (1, 'Deck'), (2, 'Engine');
INSERT INTO staff VALUES
    (1, 'Ada', 1, 'ada@ferry.example', 31001, 30, '2020-01-31'),
    (2, 'bo', 1, 'bo@ferry.example', 31002, 41, '2021-06-01'),
    (3, 'Bea', 2, 'bea@ferry.example', 47114, NULL, '2021-06-15');
CREATE VIEW contacts AS SELECT name, email FROM staff;
"""


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="module")
def staff_url(postgres):
    return postgres.create("staff", STAFF)


@pytest.fixture
def staff(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("staff_url")
    if request.param == "sqlite":
        return write_database(tmp_path / "staff.db", STAFF)
    with duckdb.connect(tmp_path / "staff.db") as connection:
        connection.execute(STAFF)
    return tmp_path / "staff.db"


@pytest.fixture
def copy_of(tmp_path):
    """Gives the tables that the suite would hold, each as its header and rows."""

    def copy(database, **choice):
        (target := tmp_path / "copy" / "copy.sqlite").unlink(missing_ok=True)
        with import_data(Source(database, **choice), target), closing(sqlite3.connect(target)) as connection:
            names = [
                name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            ]
            cursors = {name: connection.execute(f'SELECT * FROM "{name}"') for name in names}
            return {name: [tuple(c[0] for c in rows.description), *rows] for name, rows in cursors.items()}

    return copy


def write_company(folder, postgres):
    """The demo's tables, with real dates and decimals, in each format."""
    (folder / "parquet").mkdir()
    frames, script = {}, ""
    with duckdb.connect(folder / "company.duckdb") as connection:
        for path in sorted(SAMPLE.glob("*.csv")):
            connection.read_csv(str(path)).create(path.stem)
            table = connection.table(path.stem)
            table.write_parquet(str(folder / "parquet" / f"{path.stem}.parquet"))
            frames[path.stem] = pandas.DataFrame(table.fetchall(), columns=table.columns)
            types = (str(kind).replace("DOUBLE", "NUMERIC(9, 2)") for kind in table.types)
            columns = ", ".join(map(" ".join, zip(table.columns, types, strict=True)))
            script += f"CREATE TABLE {path.stem} ({columns});"
    url = postgres.create("company", script)
    with postgres.connect("company") as connection:
        for name in frames:
            with connection.cursor().copy(f"COPY {name} FROM STDIN (FORMAT csv, HEADER)") as copy:
                copy.write((SAMPLE / f"{name}.csv").read_bytes())
        connection.execute("ALTER TABLE ferries ADD PRIMARY KEY (ferry_id)")
        connection.execute("ALTER TABLE crossings ADD FOREIGN KEY (ferry_id) REFERENCES ferries")
    for suffix in ("xlsx", "ods"):
        with pandas.ExcelWriter(str(folder / f"company.{suffix}"), {"ods": "odf"}.get(suffix)) as workbook:
            for name, frame in frames.items():
                frame.to_excel(workbook, sheet_name=name, index=False)
    return [*(folder / name for name in ("company.xlsx", "company.ods", "parquet", "company.duckdb")), url]


def test_one_company_forges_the_same_tasks_from_every_format(postgres, tmp_path):
    def forge(database, name):
        source = Source(
            database, SAMPLE / "pairs.json", documents=SAMPLE / "handbook.md", domain="co", tasks=8
        )
        forge_suite(source, tmp_path / name)
        return records(tmp_path / name)

    (csv_folder := tmp_path / "csv").mkdir()
    for path in SAMPLE.glob("*.csv"):
        (csv_folder / path.name).write_bytes(path.read_bytes())
    expected = forge(csv_folder, "suite")
    assert {task.key.capability_id for task, _ in expected} == {1, 2, 3, 4}
    for number, database in enumerate(write_company(tmp_path, postgres)):
        assert forge(database, f"suite{number}") == expected, database
        overall = score(tmp_path / f"suite{number}", "oracle", tmp_path / f"run{number}")
        assert overall.passed == overall.tasks == len(expected)


@pytest.mark.parametrize("staff", ["postgres", "duckdb"], indirect=True)
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT count(*) FROM staff WHERE name ILIKE 'b%'", [(2,)]),
        ("SELECT name FROM staff WHERE EXTRACT(YEAR FROM hired) = 2020", [("Ada",)]),
        ("SELECT count(*) FROM staff WHERE date_trunc('month', hired) = DATE '2021-06-01'", [(2,)]),
        ("SELECT name FROM staff WHERE hired < '2020-01-01'::date + INTERVAL '60 days'", [("Ada",)]),
        ("SELECT sum(salary) / count(*) FROM staff WHERE unit = 1", [(31001.5,)]),
        ("SELECT round(avg(age)::numeric, 1) FROM staff", [(35.5,)]),
        ("SELECT name FROM staff ORDER BY age LIMIT 1", [("Ada",)]),  # SQLite would put the null first
        ("SELECT IIF(age > 35, 1, 0) FROM `staff` WHERE id = 2", [(1,)]),  # SQLite's own dialect
        ("SELECT count(*) FROM staff WHERE name LIKE 'b%'", "dialects_differ"),
        ("SELECT count(*) FROM staff WHERE hired < current_date", "not_repeatable"),
        ('SELECT "email" FROM staff', "left_out"),
        ("SELECT count(email) FROM staff", "left_out"),
        ("SELECT name FROM contacts", "left_out"),
        ("SELECT pg_sleep(600)", "sql_error"),
    ],
)
def test_sql_in_the_sources_dialect_gives_the_sources_answer(staff, sql, expected, tmp_path):
    with import_data(Source(staff, exclude=["*.email"]), tmp_path / "copy") as translate:
        if isinstance(expected, str):
            with pytest.raises(Rejected, match=expected):
                translate(sql)
        else:
            with closing(sqlite3.connect(tmp_path / "copy")) as copy:
                assert copy.execute(translate(sql)).fetchall() == expected


def test_sql_keeps_its_meaning_where_a_column_is_stored_more_plainly(tmp_path):
    (tmp_path / "sale.csv").write_text("price,day\n3.00,2024-01-31 00:00:00\n4.00,2024-02-01 00:00:00\n")
    sql = "SELECT sum(price) / count(*) FROM sale WHERE day >= '2024-01-31 00:00:00'"
    target = tmp_path / "copy"
    with (
        import_data(Source(tmp_path / "sale.csv"), target) as translate,
        closing(sqlite3.connect(target)) as copy,
    ):
        assert copy.execute(translate(sql)).fetchall() == [(3.5,)]


def test_a_server_is_only_read_and_its_password_is_never_stored_or_shown(postgres, staff_url, tmp_path):
    statements = [
        "SELECT name FROM public.staff WHERE EXTRACT(YEAR FROM hired) = 2020",
        "DELETE FROM staff",
        "WITH gone AS (DELETE FROM staff RETURNING name) SELECT name FROM gone",
        "SELECT name INTO stolen FROM staff",
        "SELECT 1; DROP TABLE staff CASCADE",
    ]
    pairs = [
        {"question": f"Who joined in the {'very ' * n}first year?", "SQL": s}
        for n, s in enumerate(statements)
    ]
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))
    flags = ["--capability_id", 2, "--tasks", 0, "--questions", tmp_path / "pairs.json"]
    done = vakra("forge", staff_url, "--output", tmp_path / "suite", *flags)

    assert [gold.last.answer for _, gold in records(tmp_path / "suite")] == [[["Ada"]]]
    assert "--exclude staff.email" in " ".join(done.stderr.split())
    assert b"s3cr" not in b"".join(
        [*contents(tmp_path / "suite").values(), (done.stdout + done.stderr).encode()]
    )
    with postgres.connect("staff") as connection:
        assert connection.execute("SELECT count(*), to_regclass('stolen') FROM staff").fetchone() == (3, None)


def test_a_view_that_writes_is_stopped_by_the_server(postgres, copy_of):
    url = postgres.create("counter", "CREATE SEQUENCE s; CREATE VIEW next AS SELECT nextval('s') AS n")
    with pytest.raises(VakraError, match="read-only transaction"):
        copy_of(url, include=["next"])


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgres://owner:s3cr-wrong@127.0.0.1:{port}/staff", "password authentication failed"),
        ("postgresql://owner@127.0.0.1:{port}/staff?password=s3cr@wrong", "password authentication failed"),
        (f"postgresql://owner:{PASSWORD}@127.0.0.1:{{port}}/nothing", "does not exist"),
        ("postgresql://owner:s3cr@127.0.0.1:port/staff", "Cannot connect"),
        ("nosuch://owner:s3cr@127.0.0.1:{port}/staff", "no driver"),
        ("host=127.0.0.1 port={port} password=s3cr", "neither a file nor a URL"),
    ],
)
def test_a_failed_connection_names_its_cause_without_the_password(postgres, copy_of, url, cause):
    with pytest.raises(VakraError, match=cause) as raised:
        copy_of(url.format(port=postgres.port))
    assert "s3cr" not in str(raised.value)


def test_a_servers_schemas_partitions_and_types_are_read(postgres, copy_of, caplog):
    url = postgres.create(
        "kinds",
        """CREATE SCHEMA hr; CREATE TABLE hr.thing (n INT); INSERT INTO hr.thing VALUES (1);
        CREATE TABLE log (n INT) PARTITION BY RANGE (n); CREATE TABLE log_low PARTITION OF log DEFAULT;
        INSERT INTO log VALUES (5); CREATE VIEW recent AS SELECT * FROM log;
        CREATE TABLE thing (c CHAR(5), m MONEY, t TIMESTAMPTZ, j JSONB, a INT[], b BOOL, "Odd %s :x" REAL);
        INSERT INTO thing VALUES ('ab', 1234.5, '2024-01-31 10:00+02', '{"k": 1}', '{1,2}', true, 0.1)""",
    )
    assert {name: rows[1:] for name, rows in copy_of(url).items()} == {
        "log": [(5,)],
        "thing": [("ab", 1234.5, "2024-01-31 08:00:00", '{"k": 1}', "[1, 2]", 1, 0.1)],
        "hr_thing": [(1,)],
    }
    assert "view 'public.recent' was left out" in caplog.text
    assert list(copy_of(url, include=["hr.*", "Recent"])) == ["recent", "thing"]


@pytest.mark.parametrize("staff", ["postgres", "duckdb", "sqlite"], indirect=True)
def test_what_is_excluded_is_nowhere_in_the_suite_and_keys_are_kept(staff, copy_of, tmp_path, caplog):
    tables = copy_of(staff, exclude=["Staff.Email", "*.sal*"])
    assert tables["staff"][:2] == [("id", "name", "unit", "age", "hired"), (1, "Ada", 1, 30, "2020-01-31")]
    stored = (tmp_path / "copy" / "copy.sqlite").read_bytes()
    assert b"ferry.example" not in stored and b"salary" not in stored
    assert b'FOREIGN KEY ("unit") REFERENCES "team" ("id")' in stored
    assert "personal identifiers" not in caplog.text
    assert list(copy_of(staff, exclude=["staff"])) == ["team"]
    for name, hint in (("staff.emial", "staff.email"), ("email", r"'\*.email'"), ("taem", "team")):
        with pytest.raises(VakraError, match=f"names nothing.*{hint}"):
            copy_of(staff, exclude=[name])


def test_a_search_index_does_not_keep_an_excluded_column(copy_of, tmp_path, caplog):
    script = (
        f"{STAFF} CREATE VIRTUAL TABLE found USING fts5(email); INSERT INTO found SELECT email FROM staff;"
    )
    assert list(copy_of(write_database(tmp_path / "a.db", script), exclude=["staff.email"])) == [
        "staff",
        "team",
    ]
    assert "'found' is a virtual table" in caplog.text


def test_personal_identifiers_are_found_by_name_or_by_value(copy_of, tmp_path, caplog):
    (tmp_path / "people.csv").write_text(
        "contact,DateOfBirth,has_phone,ref,town,account\n"
        "a@b.example,1980-01-02,yes,123-45-6789,Oslo,DE89 3704 0044 0532 0130 00\n"
        "c@d.example,1990-03-04,no,987-65-4321,Bergen,GB29NWBK60161331926819\n"
    )
    copy_of(tmp_path / "people.csv")
    flags = caplog.text.split("To leave them out:")[1].split()[1::2]
    assert flags == ["people.contact", "people.DateOfBirth", "people.ref", "people.account"]


def test_a_folder_gives_every_table_and_names_all_that_it_leaves_out(copy_of, tmp_path, caplog):
    (folder := tmp_path / "data").mkdir()
    (folder / "a.csv").write_text("n\n1\n")
    (folder / "b.TXT").write_text("n|s\r\n2|x\r\n3|y\r\n", encoding="utf-16")
    (folder / "README.txt").write_text("These are exports.\nAsk Ada, or Bo, for more.\nThanks.\n")
    (folder / "dump.sql").write_text("CREATE TABLE t (n);")
    (folder / "data.tasks.yaml").write_text("tasks: []")
    (folder / "old").mkdir()
    duckdb.sql("SELECT 0.1::FLOAT AS n, TIMESTAMP '2024-01-31' AS t").write_parquet(
        str(folder / "c[1].parquet")
    )
    duckdb.sql("SELECT 5 AS n, 2024 AS year").write_parquet(str(folder / "d"), partition_by=["year"])
    pandas.DataFrame({"n": [9]}).to_excel(folder / "a.xlsx", index=False)
    pandas.DataFrame({"n": [6]}).to_excel(folder / "e.xlsx", index=False)
    write_database(folder / "more.db", "CREATE TABLE f (n); INSERT INTO f VALUES (7);")

    assert {name: rows[1:] for name, rows in copy_of(folder).items()} == {
        "a": [(1,)],
        "b": [(2, "x"), (3, "y")],
        "c[1]": [(0.1, "2024-01-31")],
        "d": [(5, 2024)],
        "e": [(6,)],
        "f": [(7,)],
    }
    left_out = [message.split(str(folder))[1][1:].split()[0].strip(",") for message in caplog.messages]
    assert left_out == ["README.txt", "dump.sql", "old", "a.xlsx"]
    assert "e" not in copy_of(folder, exclude=["e.xlsx"])


def test_a_sheet_as_people_lay_it_out_reads_like_a_clean_one(copy_of, tmp_path, caplog):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("Sales")
    for row in (
        [None, "Sales of May"],
        [],
        [None, "region", "code", "weight", "price", "day", "seen", "double"],
        [None, "North", "007", 1.234, "1,5", date(2024, 5, 1), datetime(2024, 5, 1), "=D4*2"],
        [None, None, "010", 0.1 + 0.2, "2,5", date(2024, 5, 2), datetime(2024, 5, 2, 9, 30), "=D5*2"],
        [None, "Total", None, 1.534],
    ):
        sheet.append(row)
    sheet.merge_cells("B4:B5")
    workbook.create_sheet("Secret").sheet_state = "hidden"
    workbook.save(tmp_path / "may.xlsx")

    assert copy_of(tmp_path / "may.xlsx") == {
        "Sales": [
            ("region", "code", "weight", "price", "day", "seen", "double"),
            ("North", "007", 1.234, 1.5, "2024-05-01", "2024-05-01 00:00:00", None),
            ("North", "010", 0.3, 2.5, "2024-05-02", "2024-05-02 09:30:00", None),
        ]
    }
    for warning in ("'Sales', row 6: left out as a total", "If it holds formulas", "which is hidden"):
        assert warning in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", b"name,size\n", "cannot be read as a workbook"),
        ("a.parquet", b"PAR1\x15 cut short", "Check that it is Parquet"),
        ("a.duckdb", bytes(20_000), "Check that it is a DuckDB database"),
        ("a.db", bytes(range(256)), "neither a SQLite nor a DuckDB file"),
        ("a.csv.gz", b"\x1f\x8b", "Unpack it"),
        ("a.sql", b"CREATE TABLE t (n);", "Load it into its database"),
        ("a.accdb", b"\0\1\0\0Standard ACE DB", "export its tables"),
        ("a.json", b"[]", "export its tables"),
        ("a.txt", b"Only prose.\nMore of it.\nThe end.\n", "do not split"),
        ("a.sqlite", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_an_unreadable_file_is_refused_with_a_step_that_fits_it(copy_of, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(VakraError, match=cause) as raised:
        copy_of(tmp_path / name)
    assert name in str(raised.value)


def test_a_workbook_past_the_limit_is_refused_unread(copy_of, tmp_path, monkeypatch):
    pandas.DataFrame({"n": ["x" * 30_000]}).to_excel(tmp_path / "a.xlsx")
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 20_000)
    with pytest.raises(VakraError, match="unpacks to more than"):
        copy_of(tmp_path / "a.xlsx")


@pytest.mark.parametrize(("module", "extra"), [("duckdb", "duckdb"), ("sqlalchemy", "sql")])
def test_a_missing_extra_is_named(copy_of, tmp_path, monkeypatch, staff_url, module, extra):
    (tmp_path / "a.parquet").write_bytes(b"PAR1")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(VakraError, match=rf"pip install .*\[{extra}\]"):
        copy_of(staff_url if extra == "sql" else tmp_path / "a.parquet")
