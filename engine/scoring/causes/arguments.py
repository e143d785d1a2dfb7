"""How a call's arguments differ from gold's, and what kind of mistake a wrong value is."""

import re
from typing import Any, Literal, NamedTuple

from vakra_engine._core.replay import coerce_arguments
from vakra_engine.data.records import Call
from vakra_engine.scoring.gold import excerpt
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import cells_of, passages_of

Tag = Literal["entity_disambiguation", "cross_source_grounding"]

# Their values are earlier results, so they differ whenever an earlier call does.
_CARRIED = frozenset(["data_label", "data_label_1", "data_label_2", "unique_array", "truncate_array"])
_OPERANDS = frozenset(["input_1", "input_2", "ranking_array"])
_NOT_ENTITIES = frozenset(["key_name", "condition", "aggregation_operation", "operation", "operation_type"])
_WORD = re.compile(r"[^\W_]+")
_NEAR = 80  # percent


class ArgumentDifference(NamedTuple):
    omitted: list[str]
    changed: list[str]

    @property
    def size(self) -> int:
        """How far the call is from gold's. Another column is further than another value."""
        return len(self.omitted) + len(self.changed) + ("key_name" in self.changed)


def difference(
    gold: Call, actual: Call, reference: Reference, *, carried: bool = False
) -> ArgumentDifference:
    """Compare a call with gold's. With `carried`, arguments that hold earlier results count too."""
    tool = reference.tools.get(gold.name)
    properties = tool.input_schema.get("properties", {}) if tool else {}
    omitted, changed = [], []
    for name in {**gold.arguments, **actual.arguments}:
        default = properties.get(name, {}).get("default", ...)
        wanted, given = gold.arguments.get(name, default), actual.arguments.get(name, default)
        is_carried = reference.replay.is_chain and name in _CARRIED | _OPERANDS
        if name not in actual.arguments and wanted != default:
            omitted.append(name)
        elif name not in properties and name not in gold.arguments and not reference.replay.is_chain:
            continue  # endpoints ignore unknown keys
        elif (carried or not is_carried) and not _same(wanted, given, properties.get(name)):
            changed.append(name)
    return ArgumentDifference(omitted, changed)


def _same(wanted: Any, given: Any, schema: Any) -> bool:
    converted = coerce_arguments({"": given}, {"properties": {"": schema}})[""]
    return bool(wanted in (given, converted) or [wanted] == given or str(wanted) == str(given))


def origin(reference: Reference, index: int, name: str) -> int | None:
    """The earlier gold call whose result or passage holds the value of this call's argument."""
    replay = reference.replay
    value = replay.calls[index].arguments.get(name)
    text = str(value).strip("%").casefold().removesuffix(".0")
    if name in _NOT_ENTITIES or not text or f" {text} " in _spaced(reference.task.query):
        return None
    for earlier in reversed(range(index)):
        reply = replay.replies[earlier]
        if replay.is_retrieval(earlier):
            holds = any(f" {_spaced(text).strip()} " in _spaced(each) for each in passages_of(reply.value))
        else:
            cells = () if reply.handle or reply.failed else cells_of(reply.value)
            holds = reply.value == value or any(
                str(cell).casefold().removesuffix(".0") == text for cell in cells
            )
        if holds:
            return earlier
    return None


def tag_of(reference: Reference, index: int, name: str, given: Any) -> Tag | None:
    wanted = reference.replay.calls[index].arguments.get(name)
    if isinstance(wanted, str) and isinstance(given, str) and name not in _NOT_ENTITIES | _CARRIED:
        if not reference.replay.is_retrieval(index) and _is_near_miss(wanted, given):
            return "entity_disambiguation"
        if _spaced(wanted) in _spaced(reference.history) and _spaced(wanted) not in _spaced(
            reference.task.query
        ):
            return "cross_source_grounding"
    return None if origin(reference, index, name) is None else "cross_source_grounding"


def _is_near_miss(wanted: str, given: str) -> bool:
    """Whether `given` is another case or spelling of the name, or a part of it."""
    from rapidfuzz import fuzz, utils

    if not any(letter.isalpha() for letter in wanted):
        return False
    scorers = (fuzz.ratio, fuzz.token_set_ratio)
    return any(
        score(wanted[:500], given[:500], processor=utils.default_process) >= _NEAR for score in scorers
    )


def _spaced(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.casefold()))} "


def spelled(value: Any) -> str:
    return excerpt(repr(value), 80)
