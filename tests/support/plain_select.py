"""The plain twin of a starting table's loader."""

from vakra_engine.data.database import quote
from vakra_engine.tool_runtime.chaining.start_sql import _from_clause, _qualified, column_name


def plain_select(connection, start):
    """The query whose rows, in order, are the starting table. Only a join renames its columns."""
    if not start.joins:
        return f"SELECT * FROM {quote(start.tables[-1].table)}"
    selected = (
        f"{_qualified(source.alias, column)} AS {quote(column_name(start, source, column))}"
        for source in start.tables
        for _, column, *_ in connection.execute(f"PRAGMA table_info({quote(source.table)})")
    )
    return f"SELECT {', '.join(selected)} {_from_clause(start)}"
