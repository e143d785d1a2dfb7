"""Reads DuckDB databases and Parquet files, both through DuckDB."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vakra_engine.data.database import quote
from vakra_engine.data.helpers.errors import VakraError, missing_extra
from vakra_engine.forge.sources.tables import BATCH_ROWS, InputTable, OpenSource, TableChoice

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# DuckDB would otherwise download an extension whenever a file or a query asks for one.
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_CASTS = {
    "FLOAT": "CAST(CAST({} AS VARCHAR) AS DOUBLE)",  # 0.1 and not 0.10000000149
    "TIMESTAMP WITH TIME ZONE": "make_timestamp(epoch_us({}))",  # in UTC
}
_TABLES = """SELECT table_schema, table_name, table_type = 'VIEW' FROM information_schema.tables
    WHERE table_catalog = current_database() ORDER BY table_schema <> 'main', 1, 2"""
_KEYS = """SELECT constraint_column_names[1], referenced_table, referenced_column_names[1]
    FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY' AND len(constraint_column_names) = 1
    AND schema_name = ? AND table_name = ?"""


@contextmanager
def open_duckdb(path: Path, choice: TableChoice) -> Iterator[OpenSource]:
    with _connected(path, "a DuckDB database", is_database=True) as connection:
        import duckdb

        def tables() -> Iterator[InputTable]:
            for schema, name, is_view in connection.execute(_TABLES).fetchall():
                place = f"{path}, {'view' if is_view else 'table'} {name!r}"
                if choice.has_table(name, schema, optional=place if is_view else ""):
                    keys = connection.execute(_KEYS, (schema, name)).fetchall()
                    table = _table(name, place, connection, f"{quote(schema)}.{quote(name)}")
                    references = {column: (other, key) for column, other, key in keys}
                    yield table._replace(references=references, qualifier=schema)

        def query(sql: str) -> list[tuple[Any, ...]] | None:
            try:
                return connection.execute(sql).fetchmany(BATCH_ROWS + 1)
            except duckdb.Error:
                return None

        yield OpenSource(tables(), "duckdb", query)


def parquet_tables(path: Path, parts: Sequence[Path], choice: TableChoice) -> Iterator[InputTable]:
    """Reads a Parquet file, or a folder of `parts`, as one table."""
    if choice.has_table(path.stem):
        with _connected(path, "Parquet", is_database=False) as connection:
            # DuckDB takes a file's name for a pattern, in which `[*]` is a star.
            names = ["".join(f"[{c}]" if c in "*?[" else c for c in str(part.resolve())) for part in parts]
            relation = connection.read_parquet(names, union_by_name=True, hive_partitioning=path.is_dir())
            relation.create_view("parquet_rows")
            yield _table(path.stem, str(path), connection, "parquet_rows")


@contextmanager
def _connected(path: Path, kind: str, *, is_database: bool) -> Iterator["DuckDBPyConnection"]:
    try:
        import duckdb
    except ImportError:
        raise missing_extra(f"Reading {path}", "duckdb") from None
    config: dict[str, Any] = _OFFLINE | {"enable_external_access": not is_database}
    try:
        with duckdb.connect(path if is_database else ":memory:", is_database, config) as connection:
            yield connection
    except duckdb.Error as error:
        raise _unreadable(
            str(path), error, f"Check that it is {kind}, and that no program is writing to it."
        ) from error


def _table(name: str, place: str, connection: "DuckDBPyConnection", sql_name: str) -> InputTable:
    import duckdb

    described = connection.execute(f"DESCRIBE {sql_name}").fetchall()
    casts = {column: _CASTS.get(kind, "{}") for column, kind, *_ in described}

    def read(columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        try:
            cells = ", ".join(casts[column].format(quote(column)) for column in columns)
            chosen = connection.execute(f"SELECT {cells} FROM {sql_name}")
            while rows := chosen.fetchmany(BATCH_ROWS):
                yield from rows
        except duckdb.Error as error:
            raise _unreadable(place, error, "Write it again, or leave it out with --exclude.") from error

    # pandas stores a frame's row numbers under this name.
    return InputTable(name, place, [column for column in casts if column != "__index_level_0__"], read)


def _unreadable(place: str, error: Exception, next_step: str) -> VakraError:
    return VakraError(f"Cannot read {place}: {str(error).splitlines()[0].rstrip('.')}.", next_step)
