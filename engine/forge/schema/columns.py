"""Decides what a table's columns mean: which names a row, which can be asked about, and in what words."""

import re
from collections.abc import Set
from statistics import fmean

from vakra_engine.forge.schema.links import stem_of
from vakra_engine.forge.schema.records import Attribute, Kind
from vakra_engine.forge.schema.tables import ColumnProfile, TableProfile
from vakra_engine.forge.schema.vocabulary import (
    ACRONYMS,
    COMMON,
    CONTAINERS,
    KEYS,
    MEASURED_IN,
    METADATA_WORDS,
    MONEY,
    NOT_QUANTITIES,
    PEOPLE,
    PLACES,
    PREPOSITIONS,
    SECRETS,
    UNIT_COLUMNS,
    UNITS,
)
from vakra_engine.forge.schema.words import noun_of, plural, singular

_LONGEST_MEAN_TEXT = 45
_FLAGS = {"0", "1", "t", "f", "y", "n", "true", "false", "yes", "no"}
_JOINED_ITEMS = re.compile(r"\w[,;|] ?\w")
_NAMES = ("name", "title")
_STARTS_WITH_NUMBER = re.compile(r"\W*(US\$)?\d|.*\d{4}$")
_COMPLETIONS = {"phone": "number", "zip": "code", "email": "address", "performance": "rating"}
_TIMED = {"duration", "length", "runtime", "time", "wait"}
_DUE = {"estimated", "expected", "planned", "promised", "requested", "required"}  # not what happened
_OWN_TEXTS = {"name", "subject", "summary", "path", "url", "link", "file"}
_STORAGE_WORDS = {"decimal", "float", "int", "integer", "numeric", "str", "string", "varchar"}
_YEAR = re.compile(r"(?:19|20)\d\d")
_ROW_NOUNS = (PLACES | PEOPLE | PREPOSITIONS.keys()) - {"company"}
_OPEN_RANGES = {"ge": "{} and over", "gt": "over {}", "le": "{} and under", "lt": "under {}"}
_SUMS_OF_MONEY = {"earnings", "expenses", "costs", "fees", "proceeds", "sales", "savings", "taxes", "wages"}


def find_name_field(table: TableProfile, keys: Set[str]) -> Attribute | None:
    """Finds the column that holds each row's name. `keys` are the table's references to other tables."""
    texts = [c for c in table.columns.values() if c.name not in keys and _is_short_text(c)]
    by_words = {" ".join(column.words): column for column in texts}
    own = " ".join(table.words)
    names = [by_words.get(words) for words in (f"{own} name", f"{own} title", "name", "title")]
    first, last = (
        by_words.get(f"{own} {part}") or by_words.get(part) for part in ("first name", "last name")
    )
    if first and last and not (names[0] or names[2]):
        return Attribute("name", "name", table.name, (first.name, last.name))
    varied = [column for column in texts if column.distinct >= 0.7 * table.rows]
    wordy = [c for c in varied if c.words[-1] not in KEYS and not _STARTS_WITH_NUMBER.match(c.sample[0])]
    names += [by_words.get(own), *(c for c in varied if c.words[-1] in _NAMES and _is_about(c, table))]
    names += [column for column in wordy if table.primary_key == (column.name,)]
    names += [column for column in wordy if len(texts) == 1 or not column.name.isascii()]
    names += [column for column in wordy[:1] if column is texts[0] and column.unique]
    best = next((column for column in names if column and column in varied), None)
    if best is None:
        return None
    return Attribute("title" if best.words[-1] == "title" else "name", "name", table.name, (best.name,))


def _is_about(column: ColumnProfile, table: TableProfile) -> bool:
    """Whether a name is the row's own, unlike `street_name` in a table of addresses."""
    if len(column.words) == 1 or column.name in table.primary_key:
        return True
    first = column.words[0]
    return first in ("full", "display", "company") or any(first in word for word in table.words)


def find_number_field(table: TableProfile, keys: Set[str]) -> Attribute | None:
    """Finds the key by which people refer to rows that have no name, such as an order number."""
    for column in table.columns.values():
        stem = set(stem_of(column.words))
        is_key = column.words[-1] in KEYS and stem <= set(table.words) and column.name not in keys
        if is_key and column.unique and column.storage in ("integer", "text"):
            is_number = column.storage == "integer" and "id" not in column.words
            return Attribute("number" if is_number else "ID", "number", table.name, (column.name,))
    return None


def entity_noun(table: TableProfile, label: Attribute) -> str:
    """What one row is called: the table's noun, unless its name column gives a better one."""
    column = table.columns[label.columns[0]]
    stem = column.words[:-1] if column.words[-1] in (*_NAMES, *KEYS) else column.words
    is_natural_key = label.kind == "name" and column.name in table.primary_key
    # `book_language.language_name` names a language, but a shipping method is not just a method.
    is_qualified = stem == table.words[1:] and not table.words[0].endswith(("ing", "ion"))
    # A table of figures is named for what it measures, as `water_access` is, and its rows by their label.
    is_summary = stem[-1:] != table.words[-1:] and _is_summary(table, column)
    return noun_of(stem if stem and (is_natural_key or is_qualified or is_summary) else table.words)


def _is_summary(table: TableProfile, label: ColumnProfile) -> bool:
    has_own_id = any(column.words[-1] == "id" for column in table.columns.values())
    names_its_rows = table.words[-1] in _ROW_NOUNS and "by" not in table.words
    is_split = (
        "by" in table.words or table.words[-1] in CONTAINERS or any(map(_year_in, table.columns.values()))
    )
    is_a_kind = not _ROW_NOUNS.isdisjoint(label.words) or (is_split and label.words[0] not in _NAMES)
    return is_a_kind and not (has_own_id or names_its_rows)


def _year_in(column: ColumnProfile) -> str | None:
    """The year of a column of yearly figures, such as `2019` or `sales_2019`."""
    years = [word for word in column.words if _YEAR.fullmatch(word)]
    return years[0] if len(years) == 1 and column.storage in ("integer", "real") else None


def _unit_column(column: ColumnProfile, table: TableProfile) -> str:
    """The column that says which currency or unit each of a column's values is in, if they differ."""
    for other in table.columns.values():
        *stem, last = [word for word in other.words if word not in (*KEYS, "name", "of")] or [""]
        if other is column or other.distinct < 2 or other.storage == "real":
            continue
        if last == "currency" and not MONEY.isdisjoint(column.words):
            return other.name
        is_unit = last in UNIT_COLUMNS and (other.storage == "text" or other.words[-1] == "id")
        is_its_own = not stem or not {*column.words, "unit", "measurement"}.isdisjoint(stem)
        if is_unit and is_its_own and (stem or MONEY.isdisjoint(set(column.words) - {"value", "amount"})):
            return other.name
    return ""


def own_fields(table: TableProfile, taken: Set[str]) -> list[Attribute]:
    fields = []
    for column in table.columns.values():
        if column.name not in taken and (kind := _kind(column, table)):
            noun, unit = _noun_and_unit(column, table, kind)
            has_gaps = column.distinct > 20 and column.sample.count(0) > len(column.sample) / 10
            units = _unit_column(column, table) if kind == "measure" else ""
            fields.append(
                Attribute(
                    noun, kind, table.name, (column.name,), unit=unit, has_gaps=has_gaps, unit_column=units
                )
            )
    return fields


def _kind(column: ColumnProfile, table: TableProfile) -> Kind | None:
    words = set(column.words)
    marks = [str(value).lower() for value in column.sample if value not in ("-", "?", "")]
    is_flag = sum(mark in _FLAGS for mark in marks) >= 0.8 * len(marks)
    is_sparse = len(column.sample) < len(table.sampled) / 3
    is_repeated = column.words[-1].isdigit() and not (_year_in(column) or _with_ranges(column.words))
    is_numbered = is_repeated or column.words[-1] in ("id", "by", "to", "in", "for", "of")
    is_cryptic = (
        len(words) == 1 and re.fullmatch("[a-z]{1,3}", column.words[0]) and not words & (COMMON | ACRONYMS)
    )
    is_initial = column.storage == "text" and column.distinct > 6 and set(map(len, column.sample)) == {1}
    if is_cryptic or is_initial:
        return None
    if is_flag or is_sparse or is_numbered or column.distinct < 2 or words & (SECRETS | METADATA_WORDS):
        return None
    if column.storage == "date":
        return "date"
    if _is_year(column):
        return "year" if column.storage != "text" else "detail"
    if column.storage in ("integer", "real"):
        # A number that only names, as a route's does, or that spells a date or a time of day.
        if column.words[-1] in (*_NAMES, "label", "designation", "date") or _is_time_of_day(column):
            return "detail"
        is_count = column.words[0] == "number" and len(column.words) > 1
        return "measure" if is_count or not (words & NOT_QUANTITIES or column.is_serial) else None
    if not _is_short_text(column):
        return None
    is_figure = (
        sum(bool(_STARTS_WITH_NUMBER.match(value)) for value in column.sample) > len(column.sample) / 2
    )
    repeats = column.distinct <= 0.6 * column.filled or column.words[-1] in PLACES
    is_own_text = column.words[-1] in _OWN_TEXTS and not _names_a_party(column.words)
    is_list = sum(bool(_JOINED_ITEMS.search(value)) for value in column.sample) > len(column.sample) / 4
    return "category" if repeats and not (is_figure or is_own_text or is_list) else "detail"


def _is_time_of_day(column: ColumnProfile) -> bool:
    is_valid = all(0 <= value <= 2400 and value % 100 < 60 for value in column.sample)
    return column.words[-1] == "time" and is_valid and max(column.sample) >= 1000


def _is_year(column: ColumnProfile) -> bool:
    is_named_so = bool({"year", "built", "born"} & set(column.words)) or column.words[-1].endswith("ed")
    years = sum(bool(re.fullmatch(r"(1\d|20)\d\d(\.0)?", str(value))) for value in column.sample)
    return is_named_so and years >= 0.9 * len(column.sample)


def _is_short_text(column: ColumnProfile) -> bool:
    if column.storage != "text" or not column.sample or set(column.words) & SECRETS:
        return False
    return fmean(map(len, column.sample)) <= _LONGEST_MEAN_TEXT


def _noun_and_unit(column: ColumnProfile, table: TableProfile, kind: Kind) -> tuple[str, str]:
    """What a person would call a column, and its unit."""
    words, own, unit = column.words, len(table.words), ""
    words = words[:-1] if len(words) > 1 and words[-1] in _STORAGE_WORDS else words
    if kind == "measure" and (noun := _figure_of_summary(column, table)):
        return noun, ""
    if kind == "measure":
        words, unit = _split_unit(words)
    # An order's `order_status` is its status, but its `order_number` is not just any number.
    if words[:own] == table.words and len(words) > own and words[own] not in KEYS:
        words = words[own:]
        if kind == "date" and len(words) == 1 and len(words[0]) <= 3 and words[0] not in COMMON:
            words = ["date"]  # such as `order_ts`
    if len(words) > 3 and words[-3:-1] == ["of", "the"] and words[-1] in table.words:
        words = words[:-3]
    if kind == "measure":
        is_whole = not any(value % 1 for value in column.sample)
        if words[0] == "number" and words[1:] and not is_whole:
            words = [word for word in words[1:] if word != "of"] or words  # fractions are no count
        return noun_of(_quantity_words(words, is_whole=is_whole and not unit)), unit
    return noun_of(_time_words(words, kind) if kind in ("date", "year") else _text_words(words, kind)), unit


def _figure_of_summary(column: ColumnProfile, table: TableProfile) -> str:
    """Words a column that is named for a year or a range, by what the table measures."""
    subject = table.words[: table.words.index("by")] if "by" in table.words[1:] else table.words
    if year := _year_in(column):
        own = [word for word in column.words if word not in (year, "in", "for", "year", "y", "fy")]
        return f"{year} {noun_of(own or subject)} figure"
    ranges = _with_ranges(column.words)
    return f"{noun_of(subject)} figure for {ranges}" if ranges else ""


def _with_ranges(words: list[str]) -> str:
    """`age 0 17 yrs` as "age 0 to 17", and `age ge 65` as "age 65 and over". Empty without a range."""
    text = re.sub(r"(?<=\d) (?:yrs?|years?)$", "", " ".join(words))
    closed = re.sub(r"\b(\d+) (?:to )?(\d+)\b", r"\1 to \2", text)
    worded = re.sub(r"\b([gl][et]) (\d+)\b", lambda found: _OPEN_RANGES[found[1]].format(found[2]), closed)
    return worded if re.search(r"\d to \d|(?:over|under) \d|\d (?:and|plus)", worded) else ""


def _names_a_party(words: list[str]) -> bool:
    """Whether a column names a person or an organisation, like `customer_name` but not `street_name`."""
    return len(words) == 2 and words[1] == "name" and (words[0] in PREPOSITIONS or words[0] in PEOPLE)


def _is_participle(word: str) -> bool:
    return len(word) > 4 and word.endswith("ed") and not word.endswith("eed")


def _split_unit(words: list[str]) -> tuple[list[str], str]:
    *rest, last = words
    if not rest:
        return ([MEASURED_IN[last]], last) if last in MEASURED_IN else (words, "")
    if last == "minimum" and rest[-1] in _TIMED:
        return rest, "minutes"  # `min` has been spelled out as the wrong word
    if last not in UNITS or rest[0] in ("number", "total") or rest == ["in"]:
        return words, ""
    return rest[:-1] if rest[-1] == "in" else rest, UNITS[last]


def _quantity_words(words: list[str], *, is_whole: bool) -> list[str]:
    first, last = words[0], words[-1]
    if len(words) == 2 and first == "number" and _is_participle(last):
        return [last, "count"]
    if len(words) > 1 and first in ("number", "percentage"):
        return words if words[1] == "of" else [first, "of", *words[1:]]
    if len(words) > 1 and last == "each":
        return ["unit", first]
    if len(words) == 2 and last == "count":
        return ["number", "of", plural(first)]
    if last in _SUMS_OF_MONEY:
        return [*words, "figure"]
    if last == "experience" and first == "years":
        return ["number", "of", "years", "of", "experience"]
    head = words[words.index("of") - 1] if "of" in words[1:] else last
    if head != singular(head) and (head != last or not is_whole):
        return [*words, "figure"]  # tolls or perceptions are no count
    is_plural = last != singular(last)
    if is_plural or (len(words) == 2 and first != singular(first) and last.endswith(("ed", "sold"))):
        return ["number", "of", *words[first == "total" :]]
    return words[::-1] if len(words) == 2 and _is_participle(last) else words


def _time_words(words: list[str], kind: Kind) -> list[str]:
    if kind == "date" and words[-1] in ("at", "on"):
        return ["date", words[0]] if len(words) == 2 and words[0].endswith("ed") else [*words[:-1], "date"]
    if words[0].endswith(("ed", "built", "born")) and words[1:] in ([], [kind]) and words[0] not in _DUE:
        return [kind, words[0]]
    return words


def _text_words(words: list[str], kind: Kind) -> list[str]:
    if kind == "category" and _names_a_party(words):
        return words[:1]
    if len(words) == 2 and _is_participle(words[1]):
        return words[::-1]
    return [*words, _COMPLETIONS[words[-1]]] if words[-1] in _COMPLETIONS else words
