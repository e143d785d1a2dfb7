"""Runs a draft through the real tools. It becomes a task only if they give the answer found by SQL."""

import hashlib
from typing import Any

from msgspec import structs

from vakra_engine.data.records import Exchange, Gold, GoldTurn, StartingTable, Task, TaskKey
from vakra_engine.data.suite_writer import opening_call
from vakra_engine.forge.direct_sql import same_rows
from vakra_engine.forge.drafts import REFUSAL, Draft, DraftCall, DraftTurn
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.tools.catalog import rows_of
from vakra_engine.forge.tools.chains import Chain
from vakra_engine.scoring.gold import replay_gold
from vakra_engine.scoring.results import cells_of, is_long
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.toolbox import Toolbox

Record = tuple[Task, Gold]


def prove(draft: Draft, domain: str, toolbox: Toolbox) -> Record:
    key = TaskKey(draft.capability_id, domain, _uuid(draft, domain))
    if draft.capability_id == 1:
        for chain in draft.chains:
            if record := _chain_record(key, draft.last, chain, toolbox):
                return record
        raise Rejected("tools_disagree")
    turns = [_gold_turn(key, turn, number, toolbox) for number, turn in enumerate(draft.turns)]
    # A refused question was played as well, which shows that only the policy stands in its way.
    if draft.refused:
        turns[-1] = GoldTurn(turns[-1].turn_id, turns[-1].query, REFUSAL, ())
    history = tuple(Exchange(turn.query, turn.answer) for turn in turns[:-1])
    is_answer_only = not (draft.last.calls or draft.refused)
    gold = Gold(key, tuple(turns), draft.policy, draft.rules, is_answer_only)
    return Task(key, draft.last.question, len(history), history, draft.policy), gold


def _uuid(draft: Draft, domain: str) -> str:
    questions = [turn.question for turn in draft.turns]
    content: object = (
        domain,
        draft.capability_id,
        draft.origin == "pair",
        draft.policy,
        questions,
        draft.last.rows,
    )
    if draft.origin == "own":
        # A team's task keeps its id when the data or the wording of a policy changes.
        content = (domain, questions, [rule.name for rule in draft.rules])
    return f"{draft.origin}-{hashlib.sha256(repr(content).encode()).hexdigest()[:16]}"


def _chain_record(key: TaskKey, turn: DraftTurn, chain: Chain, toolbox: Toolbox) -> Record | None:
    start = StartingTable(key.uuid, key.domain, chain.family, chain.tables, chain.joins)
    calls = (opening_call(start), *chain.calls)
    task = Task(key, turn.question, start=start)
    replay = replay_gold(toolbox, task, GoldTurn(0, turn.question, None, calls))
    if replay.problem:
        return None
    replies = {call.label: reply for call, reply in zip(replay.calls, replay.replies, strict=True)}
    values = [replies[label].value for label in chain.results]
    columns = [list(cells_of(value)) for value in values]
    if len(set(map(len, columns))) > 1 or not same_rows(zip(*columns, strict=True), turn.rows):
        return None
    results = [
        value if isinstance(value, int | float) else column
        for value, column in zip(values, columns, strict=True)
    ]
    gold = GoldTurn(0, turn.question, results[0] if len(results) == 1 else results, calls, tuple(results))
    return task, Gold(key, (gold,))


def _gold_turn(key: TaskKey, turn: DraftTurn, number: int, toolbox: Toolbox) -> GoldTurn:
    if not turn.calls:
        # Scoring takes a lone text of several words for someone's wording, which an answer need not share.
        is_single = [len(row) for row in turn.rows] == [1]
        return GoldTurn(number, turn.question, turn.rows[0][0] if is_single else turn.rows, ())
    gold = GoldTurn(number, turn.question, turn.rows, tuple(step.call for step in turn.calls))
    replay = replay_gold(toolbox, Task(key, turn.question), gold)
    responses = tuple(map(_response, turn.calls, replay.replies))
    if not same_rows(turn.calls[-1].rows, turn.rows):
        raise Rejected("tools_disagree")
    return structs.replace(gold, responses=responses)


def _response(step: DraftCall, reply: Reply) -> Any:
    if reply.failed or is_long(reply.value):
        raise Rejected("tools_disagree")
    if step.passages:
        texts = {passage.text for passage in step.passages}
        found = [result for result in reply.value["results"] if result["text"] in texts]
        if not found:
            raise Rejected("not_retrieved")
        return [{"id": found[0]["id"], "text": found[0]["text"]}]
    if not same_rows(rows := rows_of(reply.value), step.rows):
        raise Rejected("tools_disagree")
    return rows
