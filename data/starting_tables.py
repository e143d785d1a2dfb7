"""Where a capability 1 task starts: from the mapping file, or from its gold's opening call."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from vakra_engine.data.helpers.cache import cached_value, content_key, file_digest
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import MAX_NESTING, read_text
from vakra_engine.data.published import convert
from vakra_engine.data.records import OPENING_CALL, Family, Gold, SourceTable, StartingTable

MAPPING_FILE = "mcp_tool_universe_id_mapping.yaml"
MAX_MAPPING_BYTES = 32 * 2**20
MAX_JOINED_TABLES = 64  # SQLite's own limit
_CACHE_VERSION = 1

_SLOT_FILLING_ONLY = {"filter_data", "sort_data", "aggregate_data", "retrieve_data", "transform_data"}
_SHARED = {OPENING_CALL, "get_data", "Calculator", "concatenate_data", "select_unique_values"}
_SELECTION_PREFIXES = (
    "select_data_",
    "sort_data_",
    "compute_data_",
    "transform_data_to_",
    "get_",
    "truncate",
)

_Condition = Annotated[list[str], Meta(min_length=2, max_length=3)]


class _Names(Struct):
    original_table_name: str
    modified_table_name: str


class _Opening(Struct):
    alias_to_table_dict: Annotated[dict[str, _Names], Meta(min_length=1, max_length=MAX_JOINED_TABLES)]
    condition_sequence: Annotated[list[_Condition], Meta(max_length=4 * MAX_JOINED_TABLES)] = []


class _Universe(Struct):
    domain: str
    init_args: _Opening
    server_type: Family = "slot_filling"


def read_mapping(path: Path) -> dict[str, StartingTable]:
    key = content_key(_CACHE_VERSION, file_digest(path))
    return cached_value("mappings", key, dict[str, StartingTable], lambda: _parse_mapping(path))


def starting_table_of(gold: Gold, place: str) -> StartingTable | None:
    calls = gold.last.calls
    if not calls or calls[0].name != OPENING_CALL:
        return None
    opening = convert(calls[0].arguments, _Opening, f"{place}, {OPENING_CALL}")
    families = (_only_family_with(call.name) for call in calls)
    family = next(filter(None, families), None) or "slot_filling"
    return _starting_table(gold.key.uuid, gold.key.domain, family, opening)


def _only_family_with(tool: str) -> Family | None:
    if tool in _SLOT_FILLING_ONLY:
        return "slot_filling"
    return "selection" if tool not in _SHARED and tool.startswith(_SELECTION_PREFIXES) else None


def _starting_table(universe_id: str, domain: str, family: Family, opening: _Opening) -> StartingTable:
    tables = tuple(
        SourceTable(alias, names.original_table_name, names.modified_table_name)
        for alias, names in opening.alias_to_table_dict.items()
    )
    joins = tuple((condition[0], condition[1]) for condition in opening.condition_sequence)
    return StartingTable(universe_id, domain, family, tables, joins)


def _parse_mapping(path: Path) -> dict[str, StartingTable]:
    universes = {}
    for universe_id, entry in convert(_load_yaml(path) or {}, dict[str, Any], str(path)).items():
        parsed = convert(entry, _Universe, f"{path}, entry {universe_id!r}")
        universes[universe_id] = _starting_table(
            universe_id, parsed.domain, parsed.server_type, parsed.init_args
        )
    return universes


def _load_yaml(path: Path) -> Any:
    import yaml

    source = read_text(path, max_bytes=MAX_MAPPING_BYTES)
    # The base loader leaves every scalar as text, so an id such as 1e5 stays an id.
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(source)
    try:
        _check_outline(yaml.parse(source, Loader=type(loader)), path)
        return loader.get_single_data()
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = getattr(error, "problem", None) or getattr(error, "reason", "unreadable")
        raise VakraError(f"{path}{place}: broken YAML ({problem}).", "Mend the file there.") from error


def _check_outline(events: Any, path: Path) -> None:
    """Refuse what the loader would not: nesting that overflows its stack, and ids given twice."""
    import yaml

    depth = 0
    ids: set[str] = set()
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif depth == 1 and isinstance(event, yaml.ScalarEvent) and event.value:
            if event.value in ids:
                problem = f"{path}, line {event.start_mark.line + 1}: duplicate id {event.value!r}."  # type: ignore[union-attr]
                raise VakraError(problem, "Remove one of the two.")
            ids.add(event.value)
        if depth > MAX_NESTING:
            problem = f"{path}, line {event.start_mark.line + 1}: nested more than {MAX_NESTING} deep."
            raise VakraError(problem, "Flatten it.")
