"""Turns the dataset's input, gold and prediction records, in each published shape, into typed ones."""

import json
import math
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.data.helpers.json_array import LARGE_BYTES, MAX_PARSED_BYTES, LargeValue, loaded
from vakra_engine.data.policy_rules import PolicyRule
from vakra_engine.data.records import Call, Exchange, Gold, GoldTurn, Prediction, Task, TaskKey

T = TypeVar("T")

MAX_CALLS = 10_000
# The fields that lead to the turns' answers and responses, and those that are of no use unless read whole.
_ENCLOSING_FIELDS = {"dialogue", "turns", "output", "ground_truth", "sequence", "gold_sequence"}
_WHOLE_FIELDS = {"query", "tool_call", "additional_instructions", "policy_rules", "error"}
_SEE_SHAPE = "Mend the record; docs/formats.md has its shape."


class _Call(Struct):
    name: str
    arguments: dict[str, Any] | None = None
    label: str | None = None


class _Sequence(Struct):
    tool_call: list[_Call] | None = None
    tool_response: list[Any] | None = None


class _Turn(Struct):
    query: str
    turn_id: int = 0
    answer: Any = None


class _TurnWithCalls(_Turn):
    sequence: _Sequence | list[_Sequence] | None = None
    gold_sequence: _Sequence | list[_Sequence] | None = None


class _Dialogue(Struct):
    turns: list[_Turn] = []


class _Input(Struct):
    dialogue: _Dialogue | None = None
    ground_truth: list[_Turn] = []
    additional_instructions: str | None = None


class _Output(Struct):
    output: list[_TurnWithCalls] | None = None
    ground_truth: list[_TurnWithCalls] | None = None
    additional_instructions: str | None = None
    status: str = "success"
    error: str | None = None
    duration_s: float | None = None
    ending: Any = None


class _GoldOutput(_Output):
    policy_rules: tuple[PolicyRule, ...] = ()
    answer_only: bool = False


class Identity(Struct):
    uuid: str
    domain: str | None = None


def convert(record: Any, shape: type[T], place: str, next_step: str = _SEE_SHAPE) -> T:
    """Give `record` the type `shape`, or raise an error that names `place` and the field at fault."""
    try:
        return msgspec.convert(record, shape, strict=False)
    # A record may hold half a surrogate pair, as a model's answer that was cut short does.
    except (msgspec.ValidationError, UnicodeError) as error:
        raise VakraError(f"{place}: {error}.", next_step) from error


def parse_task(record: Any, key: TaskKey, place: str) -> Task:
    """Read an input record as a task, without a starting table: that comes from other files."""
    parsed = convert(loaded(record), _Input, place)
    turns = (parsed.dialogue.turns if parsed.dialogue else []) or parsed.ground_truth[:1]
    if not turns or not turns[-1].query.strip():
        raise VakraError(f"{place}: the record has no question.", "Give it one in `dialogue.turns`.")
    history = tuple(Exchange(turn.query, turn.answer) for turn in turns[:-1])
    return Task(key, turns[-1].query, turns[-1].turn_id, history, parsed.additional_instructions or "")


def parse_gold(record: Any, key: TaskKey, place: str) -> Gold:
    parsed = convert(_with_turns_read(record), _GoldOutput, place)
    turns = parsed.output or parsed.ground_truth
    if not turns:
        raise VakraError(f"{place}: the gold record has no turns.", "Give it at least one in `output`.")
    played = tuple(_gold_turn(turn, place) for turn in turns)
    return Gold(key, played, parsed.additional_instructions or "", parsed.policy_rules, parsed.answer_only)


def parse_task_from_gold(record: Any, key: TaskKey, place: str) -> Task:
    """Read the task that a gold record answers, for scoring where there is no input file."""
    gold = parse_gold(record, key, place)
    history = tuple(Exchange(turn.query, loaded(turn.answer)) for turn in gold.turns[:-1])
    return Task(key, gold.last.query, gold.last.turn_id, history, gold.policy)


def parse_prediction(record: Any, key: TaskKey, place: str) -> Prediction:
    parsed = convert(_with_turns_read(record), _Output, place)
    failed = parsed.status.lower() == "error"
    if not failed and parsed.status.lower() != "success":
        raise VakraError(f"{place}: unknown status {parsed.status[:40]!r}.", "Use 'success' or 'error'.")
    turns = parsed.output or parsed.ground_truth
    if not turns and not failed:
        raise VakraError(f"{place}: the prediction has no turn.", "Give it one in `output`.")
    last = _gold_turn(turns[-1], place) if turns else GoldTurn(0, "", "", ())
    answer = "" if last.answer is None else loaded(last.answer)
    if not isinstance(answer, str):
        answer = json.dumps(answer, ensure_ascii=False)
    error, duration_s = parsed.error or "", parsed.duration_s or 0.0
    if not math.isfinite(duration_s):
        raise VakraError(f"{place}: `duration_s` is {duration_s}.", "Give it in seconds, or leave it out.")
    ending = parsed.ending if isinstance(parsed.ending, str) else ""
    return Prediction(
        key, last.turn_id, last.query, answer, last.calls, failed, error, duration_s, ending=ending
    )


def without_long_values(value: Any, field: str = "output") -> Any:
    """Parse a long record with None for its long answers and responses, so that its shape can be checked.

    Raises `TaskTooLarge` if even that would be slow.
    """
    if not isinstance(value, LargeValue):
        return value
    if field not in _ENCLOSING_FIELDS | _WHOLE_FIELDS:
        return None
    is_whole = field in _WHOLE_FIELDS or value.kind == "scalar"
    if (value.size if is_whole else value.own_size(0)) > LARGE_BYTES:
        raise TaskTooLarge(f"`{field}` is too long to be checked in advance.")
    if is_whole:
        return value.load()
    if value.kind == "array":
        return [without_long_values(item) for item in value.members(0)]
    return {name: without_long_values(member, name) for name, member in value.members(0).items()}


def _with_turns_read(value: Any, field: str = "output") -> Any:
    """Parse a large record as far as its answers and responses. Large ones of those stay on disk."""
    if not isinstance(value, LargeValue):
        return value
    if field in _WHOLE_FIELDS:
        return value.load()
    if field == "tool_response" and value.kind == "array":
        # Millions of items are the rows of one response, saved without a list around it.
        return value.members() if value.own_size() <= MAX_PARSED_BYTES else [value]
    if field not in _ENCLOSING_FIELDS or value.kind == "scalar":
        return value
    if value.kind == "array":
        return [_with_turns_read(item) for item in value.members()]
    return {name: _with_turns_read(member, name) for name, member in value.members().items()}


def _gold_turn(turn: _TurnWithCalls, place: str) -> GoldTurn:
    given = turn.sequence or turn.gold_sequence or []
    sequences = given if isinstance(given, list) else [given]
    calls = tuple(Call(c.name, c.arguments or {}, c.label) for s in sequences for c in s.tool_call or ())
    if len(calls) > MAX_CALLS:
        raise VakraError(f"{place}: {len(calls):,} calls in one turn.", f"The limit is {MAX_CALLS:,}.")
    responses = tuple(response for s in sequences for response in s.tool_response or ())
    return GoldTurn(turn.turn_id, turn.query, turn.answer, calls, responses)
