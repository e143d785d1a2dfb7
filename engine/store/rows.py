"""Turns trajectories and verdicts into the statements that store them."""

from typing import Any

from vakra_engine.data.records import TaskKey
from vakra_engine.store.codec import encode
from vakra_engine.store.records import Trajectory, Usage, Verdict
from vakra_engine.store.shown import PackedShown

SEARCHABLE_CHARACTERS = 2000

_ONE_TRIAL = "capability_id = ? AND domain = ? AND uuid = ? AND trial = ?"
_VERDICT_COLUMNS = (
    "outcome, matched, cause, tag, judged, hops, chain_length, family, source_mix, policy_form, "
    "should_refuse, judge_input_tokens, judge_output_tokens, judge_cost, answer_form, awaits_judge"
)
_RESULT_COLUMNS = (
    "id, capability_id, domain, uuid, trial, ending, calls, repairs, requests, input_tokens, output_tokens, "
    f"cost, duration_s, cached_tokens, reasoning_tokens, prompt_s, generation_s, load_s, {_VERDICT_COLUMNS}"
)
_UNSCORED = (None,) * len(_VERDICT_COLUMNS.split(","))

_REPLACE = f"DELETE FROM results WHERE {_ONE_TRIAL}"
_RESULT = f"INSERT INTO results ({_RESULT_COLUMNS}) VALUES (?{', ?' * _RESULT_COLUMNS.count(',')})"
_TEXT = "INSERT INTO texts VALUES (?, ?, ?)"
_TRAJECTORY = "INSERT INTO trajectories VALUES (?, ?)"
_VERDICT = "INSERT INTO verdicts VALUES (?, ?)"
_SHOWN = "INSERT INTO shown VALUES (?, ?)"
_PART = "INSERT OR IGNORE INTO parts VALUES (?, ?)"
_RESCORE = f"UPDATE results SET ({_VERDICT_COLUMNS}) = ({', '.join('?' * len(_UNSCORED))}) WHERE {_ONE_TRIAL}"
_NEW_VERDICT = f"INSERT OR REPLACE INTO verdicts SELECT id, ? FROM results WHERE {_ONE_TRIAL}"
_UNFINISHED = "INSERT INTO earlier_attempts VALUES (NULL, NULL, NULL, NULL, 'unfinished', ?, ?, ?, ?)"
WRITE_INFO = "INSERT OR REPLACE INTO run VALUES (1, ?)"


class RowBatch:
    """Rows for one transaction, grouped by statement in the order that they must run."""

    def __init__(self) -> None:
        added = (_REPLACE, _RESULT, _TEXT, _TRAJECTORY, _VERDICT, _SHOWN, _PART)
        statements = (*added, _RESCORE, _NEW_VERDICT, _UNFINISHED, WRITE_INFO)
        self.rows: dict[str, list[tuple[Any, ...]]] = {each: [] for each in statements}
        self.trials: set[tuple[TaskKey, int]] = set()
        self.size = 0  # bytes, roughly

    def add(self, row_id: int, trajectory: Trajectory, verdict: Verdict | None) -> None:
        key, usage = trajectory.key, trajectory.usage
        where = (key.capability_id, key.domain, key.uuid, trajectory.trial)
        body = encode(trajectory)
        counts = (len(trajectory.steps), sum(len(turn.repairs) for turn in trajectory.turns), usage.requests)
        spent = (usage.input_tokens, usage.output_tokens, usage.cost, trajectory.duration_s)
        served = (
            usage.cached_tokens,
            usage.reasoning_tokens,
            usage.prompt_s,
            usage.generation_s,
            usage.load_s,
        )
        scored = _verdict_columns(verdict) if verdict else _UNSCORED
        self.rows[_REPLACE].append(where)
        self.rows[_RESULT].append((row_id, *where, trajectory.ending, *counts, *spent, *served, *scored))
        self.rows[_TEXT].append((row_id, _searchable(trajectory.query), _searchable(trajectory.answer)))
        self.rows[_TRAJECTORY].append((row_id, body))
        if verdict:
            self.rows[_VERDICT].append((row_id, encode(verdict)))
        self.trials.add((key, trajectory.trial))
        self.size += len(body)

    def add_shown(self, row_id: int, shown: PackedShown, known: set[int]) -> None:
        """`known` has the digests of the parts that need not be sent again, and gains the others."""
        tools = () if shown.tool_list[0] in known else (shown.tool_list, *shown.tools)
        for part in (*shown.texts, *tools):
            if part[0] not in known:
                known.add(part[0])
                self.rows[_PART].append(part)
                self.size += len(part[1])
        self.rows[_SHOWN].append((row_id, shown.body))

    def add_unfinished(self, usage: Usage) -> None:
        self.rows[_UNFINISHED].append((usage.requests, usage.input_tokens, usage.output_tokens, usage.cost))

    def rescore(self, key: TaskKey, trial: int, verdict: Verdict) -> None:
        where = (key.capability_id, key.domain, key.uuid, trial)
        body = encode(verdict)
        self.rows[_RESCORE].append((*_verdict_columns(verdict), *where))
        self.rows[_NEW_VERDICT].append((body, *where))
        self.trials.add((key, trial))
        self.size += len(body)


def _verdict_columns(verdict: Verdict) -> tuple[Any, ...]:
    traits, judge = verdict.traits, verdict.judge_usage
    tag = verdict.evidence.tag if verdict.evidence else None
    judged = any(check.judged for check in verdict.checks)
    kind = (traits.hops, traits.chain_length, traits.family, traits.source_mix, traits.policy_form)
    spent = (judge.input_tokens, judge.output_tokens, judge.cost)
    decided = (verdict.outcome, verdict.matched, verdict.cause, tag, judged)
    return (*decided, *kind, traits.should_refuse, *spent, verdict.answer_form, verdict.awaits_judge)


def _searchable(text: str) -> str:
    return text[:SEARCHABLE_CHARACTERS].encode(errors="replace").decode()
