"""Finds columns that look like personal identifiers, by their names and their values."""

import logging
import re
import shlex
import sqlite3
from collections.abc import Sequence

from vakra_engine.data.database import quote
from vakra_engine.forge.schema.words import plain_words

_SAMPLE_ROWS = 200
_NAMES = re.compile(
    r"\b(e ?mail|(tele|cell)?phone|mobile|fax|ssn|nin|social security|national (id|insurance)|passport"
    r"|tax ?(id|number)|iban|bank account|(credit )?card (number|no|num)|credit card|drivers? licen[cs]e"
    r"|birth ?(date|day)|date of birth|dob|(home|street|ip|postal|billing|shipping) address|^address( line)?"
    r"|(first|last|full|given|family|maiden) ?name|surname|password|passwd)"
    r"( (address|number|no|num|hash|\d))?$"
)
_VALUES = re.compile(
    r"[^@\s]{1,64}@[\w-]{1,63}(\.[\w-]{1,63})+"  # an email address
    r"|\d{3}-\d\d-\d{4}"  # a US social security number
    r"|[A-Z]{2}\d\d( ?[A-Z\d]{4}){3,7}( ?[A-Z\d]{1,3})?"  # an IBAN
    r"|[3-6]\d{3}([ -]?\d{4}){3}"  # a payment card
    r"|\+\d[\d ().-]{7,18}\d|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}"  # a phone number
    r"|(\d{1,3}\.){3}\d{1,3}"  # an IP address
)
_log = logging.getLogger(__name__)


def warn_of_personal_data(connection: sqlite3.Connection) -> None:
    listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage ORDER BY name"
    for (table,) in connection.execute(listed).fetchall():
        names = [name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))]
        if found := [name for name in names if _is_personal(name, _sample(connection, table, name))]:
            flags = " ".join(f"--exclude {shlex.quote(f'{table}.{name}')}" for name in found)
            _log.warning(
                f"Table {table!r} seems to hold personal identifiers, which the suite will hold and its "
                f"tools can show to a model. To leave them out: {flags}"
            )


def _sample(connection: sqlite3.Connection, table: str, column: str) -> list[str]:
    query = f"""SELECT substr(CAST({quote(column)} AS BLOB), 1, 200) FROM {quote(table)}
        WHERE {quote(column)} <> '' LIMIT {_SAMPLE_ROWS}"""
    return [raw.decode(errors="replace").strip() for (raw,) in connection.execute(query) if raw]


def _is_personal(name: str, sample: Sequence[str]) -> bool:
    if len(set(sample)) <= 2 and all(len(value) <= 5 for value in sample):
        return False  # empty, or a flag such as `has_phone`
    alike = sum(bool(_VALUES.fullmatch(value)) for value in sample)
    return alike > len(sample) / 2 or bool(_NAMES.search(" ".join(plain_words(name))))
