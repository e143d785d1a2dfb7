"""A source's tables in one form, whatever holds them, and the user's choice among them."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from vakra_engine.data.helpers.errors import VakraError, suggest

BATCH_ROWS = 10_000
Value = int | float | str | bytes | None
_log = logging.getLogger(__name__)


class InputTable(NamedTuple):
    name: str
    place: str  # where it is, for messages
    columns: Sequence[str]
    read: Callable[[Sequence[str]], Iterable[Sequence[Any]]]  # gives the rows of the columns named
    references: Mapping[str, tuple[str, str]] = {}  # declared keys, by column: the other table and its column
    qualifier: str = ""  # its schema or workbook, which goes into its name if another table has that
    # Only a SQLite table has these two. Its values are copied as they are.
    declared_types: Mapping[str, str] | None = None
    primary_key: Sequence[str] = ()


class OpenSource(NamedTuple):
    tables: Iterable[InputTable]
    dialect: str = "sqlite"  # as sqlglot names it
    # Runs a query in the source's own database. It gives None if the database refuses it.
    query: Callable[[str], Sequence[Sequence[Any]] | None] | None = None


class TableChoice:
    """Applies `--include` and `--exclude`, and remembers what they left out."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self._include, self._exclude = _Patterns("--include", include), _Patterns("--exclude", exclude)
        self.is_everything = not (include or exclude)
        self.tables_left_out: set[str] = set()  # these two are in lower case
        self.columns_left_out: dict[str, set[str]] = {}

    def has_file(self, name: str) -> bool:
        return not self._exclude.match([name], literal=name)

    def has_table(self, name: str, qualifier: str = "", *, optional: str = "") -> bool:
        """Whether to read a table. `optional` describes one, such as a view, that `--include` must name."""
        is_included, is_excluded = (
            each.match([name])
            | bool(qualifier and each.match([f"{qualifier}.{name}"], literal=f"{qualifier}."))
            for each in (self._include, self._exclude)
        )
        if not self._include.patterns:
            is_included = not optional
            if optional and not is_excluded:
                _log.warning(f"{optional} was left out. To read it with the rest, give --include '*'.")
        if is_excluded or not is_included:
            self.tables_left_out.add(name.lower())
        return is_included and not is_excluded

    def columns_of(self, table: InputTable) -> list[str]:
        names = [table.name, f"{table.qualifier}.{table.name}"]
        left_out = {c for c in table.columns if self._exclude.match([f"{name}.{c}" for name in names])}
        self.columns_left_out.setdefault(table.name.lower(), set()).update(map(str.lower, left_out))
        return [column for column in table.columns if column not in left_out]

    def check_all_matched(self, source: object) -> None:
        """Refuse a name that matched nothing: a misspelt one would put in the suite what was to stay out."""
        self._include.check_all_matched(source)
        self._exclude.check_all_matched(source)


class _Patterns:
    """Names in any letter case, with `*` and `?` as wildcards. Only a pattern with a dot fits a column."""

    def __init__(self, flag: str, patterns: Sequence[str]) -> None:
        self._flag, self.patterns = flag, [pattern.strip().lower() for pattern in patterns]
        self._matched: set[str] = set()
        self._seen: set[str] = set()

    def match(self, names: Sequence[str], literal: str = "") -> bool:
        """Whether a pattern that starts with `literal` fits any of one thing's names."""
        self._seen.add(names[0].lower())
        found = {
            pattern
            for pattern in self.patterns
            if pattern.startswith(literal.lower())
            for name in map(str.lower, names)
            if name == pattern or (("." in name) == ("." in pattern) and fnmatchcase(name, pattern))
        }
        self._matched |= found
        return bool(found)

    def check_all_matched(self, source: object) -> None:
        for pattern in self.patterns:
            if pattern not in self._matched:
                hint = suggest(pattern, self._seen)
                if any(name.endswith(f".{pattern}") for name in self._seen):
                    hint = f"Write a column as TABLE.{pattern}, or as '*.{pattern}' for every table."
                raise VakraError(f"{self._flag} {pattern!r} names nothing in {source}.", hint)


def plain_value(value: Any) -> Value:
    """A driver's value as SQLite holds it. Times with a zone become UTC, and lists and objects JSON."""
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**63 else str(value)
    if value is None or isinstance(value, float | str | bytes):
        return value
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=plain_value, ensure_ascii=False, skipkeys=True)
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return bytes(value) if isinstance(value, memoryview) else str(value)
