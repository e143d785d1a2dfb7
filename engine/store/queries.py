"""Totals and listings from a run's narrow `results` table. None of them reads a trajectory."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from vakra_engine.data.records import TaskKey
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Outcome, Trajectory, Verdict

# An unscored trajectory has no verdict to say that it ended in an error, but its ending does.
ERROR_ENDINGS = ("context_overflow", "timeout", "server_error", "agent_error", "missing", "not_run")
_OUTCOME = f"coalesce(outcome, CASE WHEN ending IN {ERROR_ENDINGS} THEN 'error' ELSE 'undecided' END)"
_DECIDED = "outcome <> 'undecided'"  # an undecided task's cause only says where it would fail
_TASK = "capability_id, domain, uuid"
_TASK_ID = f"json_array({_TASK})"
_TRAITS = ("hops", "chain_length", "family", "source_mix", "policy_form", "should_refuse")
_KINDS = ("domain", *_TRAITS)

FILTERS = {
    "verdict": _OUTCOME,
    "cause": f"CASE WHEN {_DECIDED} THEN cause END",
    "tag": f"CASE WHEN {_DECIDED} THEN tag END",
    "capability": "capability_id",
    **{name: name for name in _KINDS},
}
ORDERS = {
    "task": f"{_TASK}, trial",
    "slowest": "duration_s DESC, id",
    "most tokens": "input_tokens + output_tokens DESC, id",
    "most calls": "calls DESC, id",
    "newest": "id DESC",
}


class TaskGroup(msgspec.Struct, frozen=True, gc=False):
    """Tasks of one kind and domain whose trials went the same way. The counts are for one of them."""

    capability: int
    domain: str | None
    hops: int | None
    chain_length: int | None
    family: str | None
    source_mix: str | None
    policy_form: str | None
    should_refuse: int | None
    trials: int
    passed: int
    undecided: int
    errors: int
    tasks: int


class Totals(NamedTuple):
    scored: int
    not_run: int
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    judge_input_tokens: int
    judge_output_tokens: int
    judge_cost: float | None


class Listed(NamedTuple):
    capability_id: int
    domain: str
    uuid: str
    trial: int
    outcome: Outcome
    cause: str | None
    calls: int
    tokens: int
    duration_s: float
    query: str
    answer: str

    @property
    def key(self) -> TaskKey:
        return TaskKey(self.capability_id, self.domain, self.uuid)


class Listing(NamedTuple):
    total: int
    rows: list[Listed]


TaskId = str  # a `TaskKey` as a JSON array, which is much cheaper by the thousand


def outcome_of(trajectory: Trajectory, verdict: Verdict | None) -> Outcome:
    if verdict:
        return verdict.outcome
    return "error" if trajectory.ending in ERROR_ENDINGS else "undecided"


def task_groups(
    reader: RunReader, by: Collection[str] = _KINDS, shared_with: RunReader | None = None
) -> list[TaskGroup]:
    """Grouped by capability and the fields in `by`; the others are None.

    With `shared_with`, only the tasks which that run has too.
    """
    kind = f"json_array(capability_id, {', '.join(name if name in by else 'NULL' for name in _KINDS)})"
    initial = f"substr({_OUTCOME}, 1, 1)"
    if reader.info.trials == 1 and shared_with is None:
        counts = Counter(zip(*_columns(reader, kind, initial), strict=True))
    else:
        tasks, kinds, initials = _columns(reader, _TASK_ID, kind, initial)
        kind_of, outcomes = dict(zip(tasks, kinds, strict=True)), _joined(tasks, initials)
        wanted = outcomes.keys() & _columns(shared_with, _TASK_ID)[0] if shared_with else outcomes
        counts = Counter((kind_of[task], outcomes[task]) for task in wanted)
    fields = msgspec.json.decode(f"[{','.join(kind for kind, _ in counts)}]")
    return [
        TaskGroup(*values, *_verdict_counts(trials, count))
        for values, ((_, trials), count) in zip(fields, counts.items(), strict=True)
    ]


def trial_marks(reader: RunReader) -> dict[TaskId, str]:
    """For each task, a character for each of its trials in order: "1" if it passed, else "0"."""
    if reader.info.trials == 1:
        return dict(zip(*_columns(reader, _TASK_ID, "outcome IS 'pass'"), strict=True))
    by_trial = "(SELECT capability_id, domain, uuid, outcome FROM results NOT INDEXED ORDER BY trial)"
    return _joined(*_columns(reader, _TASK_ID, "outcome IS 'pass'", source=by_trial))


def task_keys(tasks: Iterable[TaskId]) -> list[tuple[int, str, str]]:
    """The capability, domain and uuid of each."""
    return msgspec.json.decode(f"[{','.join(tasks)}]", type=list[tuple[int, str, str]])


def is_scored(reader: RunReader) -> bool:
    return bool(reader.connection.execute("SELECT 1 FROM results WHERE outcome NOT NULL LIMIT 1").fetchone())


def outcome_counts(reader: RunReader) -> dict[Outcome, int]:
    outcomes: tuple[Outcome, ...] = ("pass", "fail", "undecided", "error")
    counts = ", ".join(f"count(*) FILTER (WHERE {_OUTCOME} = ?)" for _ in outcomes)
    row = reader.connection.execute(f"SELECT {counts} FROM results", outcomes).fetchone()
    return dict(zip(outcomes, row, strict=True))


def cause_counts(reader: RunReader) -> list[tuple[str, str | None, int, int]]:
    """Rows of cause, tag, capability and count."""
    return reader.connection.execute(
        f"""SELECT cause, tag, capability_id, count(*) FROM results
            WHERE cause IS NOT NULL AND {_DECIDED} GROUP BY 1, 2, 3"""
    ).fetchall()


def totals(reader: RunReader) -> Totals:
    """Tokens and cost include attempts that were later replaced: they were paid for too."""
    spent = "coalesce(sum(input_tokens), 0), coalesce(sum(output_tokens), 0), sum(cost)"
    now = Totals._make(
        reader.connection.execute(
            f"""SELECT count(outcome), count(*) FILTER (WHERE ending = 'not_run'), coalesce(sum(calls), 0),
                {spent}, coalesce(sum(judge_input_tokens), 0), coalesce(sum(judge_output_tokens), 0),
                sum(judge_cost) FROM results"""
        ).fetchone()
    )
    tokens_in, tokens_out, cost = reader.connection.execute(
        f"SELECT {spent} FROM earlier_attempts"
    ).fetchone()
    return now._replace(
        input_tokens=now.input_tokens + tokens_in,
        output_tokens=now.output_tokens + tokens_out,
        cost=now.cost if cost is None else cost + (now.cost or 0.0),
    )


def durations(reader: RunReader) -> list[float]:
    """Of the trajectories that were played, shortest first."""
    # Imported predictions state their own durations, which need not be finite.
    query = """SELECT json_group_array(duration_s) FROM results
        WHERE ending NOT IN ('missing', 'not_run') AND duration_s BETWEEN 0 AND 1e12"""
    return sorted(msgspec.json.decode(reader.connection.execute(query).fetchone()[0], type=list[float]))


def domains(reader: RunReader) -> list[tuple[int, str]]:
    return reader.connection.execute("SELECT DISTINCT capability_id, domain FROM results").fetchall()


def list_results(
    reader: RunReader,
    filters: Mapping[str, str],
    *,
    text: str = "",
    order: str = "task",
    page: int = 1,
    size: int,
) -> Listing:
    """Trajectories that pass `filters` (named in `FILTERS`) and hold every word of `text`."""
    conditions = [f"{FILTERS[name]} = ?" for name in filters]
    values = list(filters.values())
    reader.connection.create_function("casefold", 1, str.casefold, deterministic=True)
    for word in text.casefold().split():
        # LIKE is much faster than a call into Python, but ignores case only in ASCII.
        columns = ("query", "answer", "uuid") if word.isascii() else ("casefold(query)", "casefold(answer)")
        conditions.append("(" + " OR ".join(f"{column} LIKE ? ESCAPE '!'" for column in columns) + ")")
        values += ["%" + word.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"] * len(columns)
    # Texts are read several times faster in the order stored than in the order of an index.
    tables = "results NOT INDEXED CROSS JOIN texts USING (id)" if text else "results"
    source = f"{tables} WHERE {' AND '.join(conditions) or 1}"
    [total] = reader.connection.execute(f"SELECT count(*) FROM {source}", values).fetchone()
    if not total:
        return Listing(0, [])
    offset = size * min(max(page - 1, 0), (total - 1) // size)
    on_page = f"id IN (SELECT id FROM {source} ORDER BY {ORDERS[order]} LIMIT ? OFFSET ?)"
    return Listing(total, _listed(reader, on_page, [*values, size, offset], order))


def trials_of(reader: RunReader, key: TaskKey) -> list[Listed]:
    return _listed(reader, f"({_TASK}) = (?, ?, ?)", [key.capability_id, key.domain, key.uuid], "task")


def _listed(reader: RunReader, condition: str, values: list[Any], order: str) -> list[Listed]:
    rows = reader.connection.execute(
        f"""SELECT {_TASK}, trial, {_OUTCOME}, cause, calls, input_tokens + output_tokens, duration_s,
            query, answer FROM results JOIN texts USING (id) WHERE {condition} ORDER BY {ORDERS[order]}""",
        values,
    )
    return list(map(Listed._make, rows))


def _columns(reader: RunReader, *expressions: str, source: str = "results NOT INDEXED") -> list[list[str]]:
    """The text of each expression, which must hold no line break, for every row.

    One scan that returns one string a column is several times faster than fetching rows or GROUP BY.
    """
    joined = ", ".join(f"group_concat({expression}, char(10))" for expression in expressions)
    row = reader.connection.execute(f"SELECT {joined} FROM {source}").fetchone()
    return [text.split("\n") if text else [] for text in row]


@lru_cache(maxsize=1024)
def _verdict_counts(initials: str, tasks: int) -> tuple[int, ...]:
    return len(initials), initials.count("p"), initials.count("u"), initials.count("e"), tasks


def _joined(tasks: list[TaskId], marks: list[str]) -> dict[TaskId, str]:
    joined = dict.fromkeys(tasks, "")
    for task, mark in zip(tasks, marks, strict=True):
        joined[task] += mark
    return joined
