"""The results of a trajectory that trace back to data, and so can match gold or ground an answer."""

from collections.abc import Iterator, Sequence
from typing import Any

from vakra_engine._core.matching import same_result
from vakra_engine._core.replay import MAX_LIST_PASSED, items_read
from vakra_engine._core.table import Table
from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.scoring.answers.expected import value_of
from vakra_engine.scoring.answers.figures import states
from vakra_engine.scoring.answers.tokens import tokenize
from vakra_engine.scoring.executed_calls import ExecutedCall
from vakra_engine.scoring.gold import is_retriever
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import (
    MAX_ROWS_READ,
    Cell,
    Field,
    LongList,
    cells_of,
    count_rows,
    fields_of,
    passages_of,
    table_of,
)
from vakra_engine.tool_runtime.chaining import handles_used
from vakra_engine.tool_runtime.protocol import PREVIEW_ROWS

_LIST_ARGUMENTS = {"select_unique_values": "unique_array", "truncate": "truncate_array"}
_PINNING = ("equal_to", "like", "contains")
_FACTORS = frozenset([2, 7, 10, 12, 24, 60, 100, 365, 1_000, 1_000_000])
_MAX_ROUNDED = 8
_RECENT = 50  # how far back the input of a call is looked for


class TracedResult:
    """One result. `guessed` names the columns that only repeat a value which the agent made up."""

    def __init__(
        self, played: ExecutedCall, *, is_retrieval: bool = False, guessed: frozenset[str] = frozenset()
    ):
        self.played = played
        self.value: Any = played.reply.value
        self.is_retrieval = is_retrieval
        self.guessed = guessed
        # Filters and sorts show the start of every column, whether or not it was wanted.
        self.is_incidental = isinstance(self.value, Table) and played.call.name != "retrieve_data"

    @lazy
    def table(self) -> Table:
        return table_of(self.value)

    @lazy
    def fields(self) -> list[Field]:
        if self.is_retrieval:
            return [Field("text", passages_of(self.value))]
        fields = fields_of(self.value, PREVIEW_ROWS if self.is_incidental else MAX_ROWS_READ)
        return [field for field in fields if field.name not in self.guessed]

    @property
    def row_count(self) -> int | None:
        """The number of rows, or None where the agent's own limit set it."""
        is_held = isinstance(self.value, Table | LongList)
        count = count_rows(self.played.reply) if is_held else len(self.fields[0].cells)
        arguments = self.played.call.arguments
        return None if self.is_retrieval or count in (arguments.get("limit"), arguments.get("n")) else count


def trace(played: Sequence[ExecutedCall], reference: Reference) -> list[TracedResult]:
    sources: list[TracedResult] = []
    guessed: dict[str, frozenset[str]] = {}
    for step in played:
        if step.reply.failed:
            continue
        if not reference.replay.is_chain:
            sources.append(TracedResult(step, is_retrieval=is_retriever(step.call.name, reference.tools)))
            continue
        columns = frozenset().union(*(guessed.get(each, ()) for each in handles_used(step.call.arguments)))
        if _pins_a_guess(step, sources, reference):
            columns |= {step.call.arguments["key_name"]}
        if step.reply.handle:
            guessed[step.reply.handle] = columns
        if _comes_from_data(step, columns, sources[-_RECENT:], reference):
            sources.append(TracedResult(step, guessed=columns))
    return sources


def _pins_a_guess(step: ExecutedCall, earlier: Sequence[TracedResult], reference: Reference) -> bool:
    """Whether a filter keeps only a value that came from nowhere, which a fetch would then hand back."""
    arguments = step.call.arguments
    if arguments.get("condition", step.call.name.removeprefix("select_data_")) not in _PINNING:
        return False
    value = arguments.get("value")
    if value in reference.literals or reference.question.places_of(value_of(value)):
        return False
    return not any(value in field.cells for source in earlier[-_RECENT:] for field in source.fields)


def _comes_from_data(
    step: ExecutedCall, guessed: frozenset[str], earlier: Sequence[TracedResult], reference: Reference
) -> bool:
    name, arguments, value = step.call.name, step.call.arguments, step.reply.value
    if name in _LIST_ARGUMENTS:
        given = table_of(arguments.get(_LIST_ARGUMENTS[name]))
        return any(_stands_for(given, table, step) for table in _lists_shown(earlier))
    if name == "Calculator":
        return _calculates_from_data(arguments, earlier, reference)
    if isinstance(value, Table):
        return not guessed.issuperset(value.names)
    if isinstance(value, list | LongList):
        return not any(name == f"get_{column}s" for column in guessed)
    if "count" in (name.rpartition("_")[2], arguments.get("aggregation_operation")):
        return value != arguments.get("limit") or value in reference.literals
    return arguments.get("key_name") not in guessed


def _stands_for(given: Table, shown: Table, step: ExecutedCall) -> bool:
    """Whether a list argument is a list that was shown or, if that is long, the items of it that count."""
    if same_result(given, shown):
        return True
    if len(shown) <= MAX_LIST_PASSED or len(shown.columns) != 1:
        return False
    items = items_read(shown.columns[0], _LIST_ARGUMENTS[step.call.name], step.call.arguments.get("n"))
    return same_result(given, Table(("",), (items,)))


def _lists_shown(sources: Sequence[TracedResult]) -> Iterator[Table]:
    for source in reversed(sources):
        if not source.is_incidental:
            yield source.table
        if isinstance(source.value, Table) and (
            not source.is_incidental or len(source.value) <= PREVIEW_ROWS
        ):
            yield from (table_of(list(field.cells[:PREVIEW_ROWS])) for field in source.fields)


def _calculates_from_data(
    arguments: dict[str, Any], earlier: Sequence[TracedResult], reference: Reference
) -> bool:
    """Whether some operand is data, and the others data, the question's numbers or a conversion factor."""
    data: set[Cell] = {reference.starting_rows, *(source.row_count for source in earlier)}
    for source in earlier:
        if not source.is_incidental or len(source.value) == 1:
            data.update(cell for field in source.fields for cell in field.cells)
    constants: set[Cell] = {*reference.question.keys, *reference.literals}
    constants |= _FACTORS if arguments.get("operation") in ("multiply", "divide") else {1}
    operands = {*cells_of(arguments.get("input_1")), *cells_of(arguments.get("input_2"))} - {None}
    unexplained = operands - data - constants
    if len(unexplained) > _MAX_ROUNDED or not all(_rounds_one_of(each, data) for each in unexplained):
        return False
    return bool(unexplained or operands & data)


def _rounds_one_of(operand: Cell, data: set[Cell]) -> bool:
    """Whether the operand is a result, rounded as models often round it."""
    tokens = tokenize(repr(operand)) if isinstance(operand, float) else ()
    return len(tokens) == 1 and any(isinstance(cell, float) and states(tokens[0], cell) for cell in data)
