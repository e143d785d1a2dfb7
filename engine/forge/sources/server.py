"""Reads a database server through SQLAlchemy, in one read-only transaction."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, unquote

from vakra_engine.data.helpers.errors import VakraError, missing_extra
from vakra_engine.forge.sources.tables import BATCH_ROWS, InputTable, OpenSource, TableChoice

if TYPE_CHECKING:
    from sqlalchemy import Connection

CONNECT_TIMEOUT_S = 20
# One slash is enough, since `Path` turns two into one. People leave `@`, `/` and `#` unescaped in passwords.
_URL = re.compile(r"(?:jdbc:)?([a-z][\w+]+):/{1,2}(?:([^:]*?)(?::(.*))?@)?([^@]*)", re.I | re.S)
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
_DIALECTS = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql"}  # where sqlglot's name differs
_PARTITIONS = (
    "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relispartition"
)


class DatabaseUrl:
    """A server's address. As text it has neither its password nor its options, which may hold one."""

    def __init__(self, scheme: str, user: str, password: str, location: str, options: str) -> None:
        self.name = unquote(location.partition("/")[2])  # of the database
        self._shown = f"{scheme}://{user}{'@' * bool(user)}{location}"
        login = quote(unquote(user), safe="") + f":{quote(unquote(password), safe='')}" * bool(password)
        driver = _DRIVERS.get(scheme, scheme)
        query = f"?{options.replace('@', '%40')}" if options else ""
        self._whole = f"{driver}://{login}{'@' * bool(login)}{location}{query}"
        in_options = (
            value for key, value in parse_qsl(options) if re.search("pass|pwd|secret|token", key, re.I)
        )
        self._secrets = {*filter(None, (password, unquote(password), *in_options)), self._whole}

    def __repr__(self) -> str:
        return self._shown

    def error(self, problem: str, cause: Exception, next_step: str) -> VakraError:
        """An error that quotes the driver's message without any password."""
        message = " ".join(str(getattr(cause, "orig", None) or cause).split("\n")[0].split())
        for secret in sorted(self._secrets, key=len, reverse=True):
            message = message.replace(secret, "***")
        return VakraError(f"{problem} {self}: {message.rstrip('.')}.", next_step)

    def connect(self) -> "Connection":
        try:
            import sqlalchemy
        except ImportError:
            raise missing_extra("Reading a database server", "sql") from None
        try:
            url = sqlalchemy.make_url(self._whole)
            if url.get_backend_name() in _DRIVERS:
                url = url.update_query_dict({"connect_timeout": str(CONNECT_TIMEOUT_S), **url.query})
            return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect()
        except (ImportError, sqlalchemy.exc.NoSuchModuleError) as error:
            hint = (
                "The 'sql' extra reads postgresql:// and mysql://. For others, install SQLAlchemy's driver."
            )
            raise self.error("There is no driver for", error, hint) from None
        except (sqlalchemy.exc.SQLAlchemyError, ValueError, TypeError) as error:
            hint = "Check the URL and the password, and that the server is running."
            raise self.error("Cannot connect to", error, hint) from None


def path_or_url(given: Path | str) -> Path | DatabaseUrl:
    address, options = re.fullmatch(r"(.*?)(?:\?(\w+=.*))?", str(given), re.S).groups("")  # type: ignore[union-attr]
    found = _URL.fullmatch(address)
    if found and found[1].lower() in ("sqlite", "duckdb"):
        return Path(address.partition(":")[2].removeprefix("//").removeprefix("/"))
    if found:
        scheme, user, password, location = found.groups("")
        return DatabaseUrl(scheme.lower(), user, password, location, options)
    if re.search(r"(password|pwd) *=|:.+@", str(given), re.I) and not Path(given).exists():
        raise VakraError(
            "The source is neither a file nor a URL. It is not shown, as it may hold a password.",
            "Write a server as postgresql://USER:PASSWORD@HOST/DATABASE.",
        )
    return Path(given)


@contextmanager
def open_server(url: DatabaseUrl, choice: TableChoice) -> Iterator[OpenSource]:
    """The transaction is never committed. PostgreSQL and MySQL are also told to refuse any write."""
    with url.connect() as connection:
        from sqlalchemy.exc import DBAPIError, SQLAlchemyError

        def query(sql: str) -> Sequence[Sequence[Any]] | None:
            try:
                with connection.begin_nested():  # an error would otherwise end the transaction
                    result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
                    return result.fetchmany(BATCH_ROWS + 1)
            except DBAPIError as error:
                if error.connection_invalidated:
                    raise
                return None

        kind = connection.dialect.name
        try:
            if kind == "postgresql":
                connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
                # Either could change the order of a table's rows from one forging to the next.
                connection.exec_driver_sql("SET synchronize_seqscans = off")
                connection.exec_driver_sql("SET max_parallel_workers_per_gather = 0")
            elif kind in ("mysql", "mariadb"):
                connection.exec_driver_sql("START TRANSACTION READ ONLY")
            yield OpenSource(_tables(connection, url, choice), _DIALECTS.get(kind, kind), query)
        except SQLAlchemyError as error:
            raise url.error("Cannot read", error, "Check the connection, and the user's rights.") from None


def _tables(connection: "Connection", url: DatabaseUrl, choice: TableChoice) -> Iterator[InputTable]:
    import sqlalchemy

    inspector = sqlalchemy.inspect(connection)
    schemas, partitions = [inspector.default_schema_name or ""], set()
    if is_postgresql := connection.dialect.name == "postgresql":
        schemas += sorted(set(inspector.get_schema_names()) - {"information_schema", *schemas})
        partitions = set(map(tuple, connection.exec_driver_sql(_PARTITIONS)))  # their parent has their rows
    elif not schemas[0]:
        raise VakraError(f"{url} names no database.", "Add /DATABASE to it.")
    for schema in filter(None, schemas):
        views = inspector.get_view_names(schema)
        if is_postgresql:
            views += inspector.get_materialized_view_names(schema)
            views += inspector.get_foreign_table_names(schema)  # type: ignore[attr-defined]
        for name in sorted({*inspector.get_table_names(schema), *views}):
            place = f"{url}, {'view' if name in views else 'table'} '{schema}.{name}'"
            if (schema, name) not in partitions and choice.has_table(
                name, schema, optional=place if name in views else ""
            ):
                types = {
                    each["name"]: type(each["type"]).__name__ for each in inspector.get_columns(name, schema)
                }
                references = {
                    key["constrained_columns"][0]: (key["referred_table"], key["referred_columns"][0])
                    for key in inspector.get_foreign_keys(name, schema)
                    if len(key["constrained_columns"]) == 1
                }
                read = partial(_read, connection, url, schema, name, types)
                yield InputTable(name, place, list(types), read, references, schema)


def _read(
    connection: "Connection",
    url: DatabaseUrl,
    schema: str,
    name: str,
    types: dict[str, str],
    columns: Sequence[str],
) -> Iterator[Sequence[Any]]:
    from sqlalchemy import Numeric, cast, column, exc, func, select, table

    def plain(name: str) -> Any:
        """Without the padding of fixed-length text, or the currency sign of PostgreSQL's money."""
        stored: Any = column(name)
        return {"CHAR": func.rtrim(stored), "MONEY": cast(stored, Numeric)}.get(types[name], stored)

    statement = select(*map(plain, columns)).select_from(table(name, schema=schema))
    try:
        yield from connection.execute(statement.execution_options(yield_per=BATCH_ROWS))
    except exc.SQLAlchemyError as error:
        hint = "Let the user read it, or leave it out with --exclude."
        raise url.error(f"Cannot read '{schema}.{name}' in", error, hint) from None
