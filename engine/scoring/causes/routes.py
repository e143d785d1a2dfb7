"""Recognises other routes to gold's result, so that an agent is not blamed for leaving gold's."""

from collections.abc import Iterator
from itertools import combinations, islice, permutations

from vakra_engine._core.matching import same_result
from vakra_engine._core.replay import Replay
from vakra_engine._core.table import Table
from vakra_engine.data.records import Call
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.causes.arguments import difference, spelled, tag_of
from vakra_engine.scoring.causes.calls import without_handle
from vakra_engine.scoring.causes.endings import Diagnosis
from vakra_engine.scoring.executed_calls import ExecutedCall
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import bounded, cells_of, count_rows, table_of
from vakra_engine.scoring.traced_results import TracedResult
from vakra_engine.store.records import Evidence
from vakra_engine.tool_runtime.protocol import PREVIEW_ROWS, Reply
from vakra_engine.tool_runtime.threads import in_thread_if_heavy
from vakra_engine.tool_runtime.toolbox import Toolbox

_RECENT = 8  # how many of the agent's last results or calls are looked at
_MAX_TRIES = 6  # calls made to find whether a tool is equivalent


def had_the_result(case: Case, *, calls_are_right: bool) -> bool:
    """Whether the agent's results hold all that the answer is read from, though they do not match gold's.

    With `calls_are_right`, its calls are the start of gold's, so what they show in passing counts too: the
    columns of a filtered table, the top of a sorted one, and the number of rows.
    """
    reference = case.reference
    sources = [
        source
        for source in case.sources[-_RECENT:]
        if not source.is_retrieval and (calls_are_right or not source.is_incidental)
    ]

    def is_held(at: int) -> bool:
        gold = reference.needed_tables.get(at)
        if gold is None or not gold.columns:
            return False
        if calls_are_right and _counts_rows(reference.replay.calls[at]):
            return any([source.row_count] == cells_of(gold) for source in sources[-1:])
        columns = [Table(("",), (column,), gold.is_sorted) for column in gold.columns]
        # A preview is as much as gold's own call shows, if that gives a handle too.
        is_previewed = len(gold) <= PREVIEW_ROWS or reference.replay.replies[at].handle is not None
        showing = [source for source in sources if is_previewed or not source.is_incidental]
        return all(any(_shows(source, column) for source in showing) for column in columns)

    return all(case.matches[at] or is_held(at) for at in reference.replay.final)


def _counts_rows(call: Call) -> bool:
    return call.name == "compute_data_count" or call.arguments.get("aggregation_operation") == "count"


def _shows(source: TracedResult, gold: Table) -> bool:
    table = source.table
    is_top = source.is_incidental and table.is_sorted and len(gold) <= PREVIEW_ROWS
    columns = (column.head(len(gold)) if is_top else column for column in table.columns)
    return any(
        len(column) == len(gold) and name not in source.guessed and same_result(gold, Table(("",), (column,)))
        for name, column in zip(table.names, columns, strict=True)
    )


async def wrong_argument(toolbox: Toolbox, case: Case, evidence: Evidence) -> Diagnosis | None:
    """Blame an argument in place of the tool, if the agent's tool gives gold's result with gold's values."""
    reference, index = case.reference, evidence.gold_step
    if index is None or evidence.step is None or reference.replay.is_retrieval(index):
        return None
    for step, given_by in islice(_corrections(case, index, evidence.step), _MAX_TRIES):
        gold = reference.replay.calls[index].arguments
        right = {name: gold[source] for name, source in given_by.items()}
        mended = Call(step.call.name, step.call.arguments | right)
        omitted, changed = difference(mended, step.call, reference)
        if not (omitted or changed) or not await _gives_gold_result(toolbox, reference, index, mended):
            continue
        name, given = (omitted or changed)[0], step.call.arguments.get((omitted or changed)[0])
        summary = (
            f"{mended.name} gives gold's result with {name}={spelled(mended.arguments[name])}, "
            f"but was given {'no value' if omitted else spelled(given)}."
        )
        tag = None if omitted else tag_of(reference, index, given_by[name], given)
        found = Evidence(summary, step.position, index, evidence.expected, step.call, tag=tag)
        return Diagnosis("argument_omission" if omitted else "argument_value", found)
    return None


def _corrections(case: Case, index: int, blamed: int) -> Iterator[tuple[ExecutedCall, dict[str, str]]]:
    """Calls that may stand for a gold call, each with a way to give its parameters gold's arguments."""
    reference = case.reference
    gold, replay = reference.replay.calls[index], reference.replay
    if any(
        step.call.name == gold.name and not difference(gold, step.call, reference).size
        for step in case.played
    ):
        return  # gold's call was made, and the blamed one is an extra
    matched = [source.played for source in case.matches.values() if source]
    steps = [step for step in case.played if step.position == blamed]
    if not replay.is_chain:
        steps += [step for step in reversed(case.played[-_RECENT:]) if step.position != blamed]
    for step in steps:
        tool, stopped = reference.tools.get(step.call.name), case.trajectory.steps[step.position].over_budget
        if not tool or tool.kind == "retriever" or step.is_malformed or stopped or step in matched:
            continue
        parameters = tool.input_schema.get("properties", {})
        shared = {name: name for name in parameters if name in gold.arguments}
        if replay.is_chain:
            if shared.keys() == gold.arguments.keys():
                yield step, shared
            continue
        # Endpoints that do one job often name their parameters differently.
        free = [name for name in parameters if name not in shared]
        left = [name for name in gold.arguments if name not in shared]
        size = min(len(free), len(left))
        for names in permutations(free, size):
            for sources in combinations(left, size):
                yield step, shared | dict(zip(names, sources, strict=True))


async def _gives_gold_result(toolbox: Toolbox, reference: Reference, index: int, call: Call) -> bool:
    replay, gold = reference.replay, reference.replay.replies[index]
    opened = await toolbox.aopen_task(reference.task)
    calls = [*(replay.calls[:index] if replay.is_chain else ()), call]
    replayed: Replay[Call, Reply] = Replay(calls, opened.tools)
    reply = (await replayed.arun(opened.session.acall)).replies[-1]

    def compare() -> bool:
        if reply.handle:
            return count_rows(reply) > 0 and without_handle(reply.text) == without_handle(gold.text)
        wanted = reference.needed_tables.get(index, table_of(gold.value))
        # Any tool can come back with nothing, so that shows no likeness.
        return any(cells_of(wanted)) and same_result(wanted, table_of(bounded(reply).value))

    weight = reply.weight() + gold.weight()
    return not reply.failed and await in_thread_if_heavy(reference.task.key.domain, weight, compare)
