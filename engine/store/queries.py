"""Totals and listings from a run's narrow `results` table. None of them reads a trajectory."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec

from vakra_engine.data.records import TaskKey
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Outcome, Trajectory, Verdict
from vakra_engine.store.schema import ADDED_COLUMNS

# An unscored trajectory has no verdict to say that it ended in an error, but its ending does.
ERROR_ENDINGS = (
    "context_overflow",
    "timeout",
    "server_error",
    "agent_error",
    "missing",
    "not_run",
    "too_large",
)
_OUTCOME = f"coalesce(outcome, CASE WHEN ending IN {ERROR_ENDINGS} THEN 'error' ELSE 'undecided' END)"
# An outcome's first letter. Spelled out, since `substr` would double the time of a scan.
_MARK = f"CASE {_OUTCOME} WHEN 'pass' THEN 'p' WHEN 'fail' THEN 'f' WHEN 'error' THEN 'e' ELSE 'u' END"
LEAK_CAUSES = ("policy", "should_refuse")  # the agent did or said what it must not
_MARK_WITH_LEAKS = _MARK.replace("'f'", f"CASE WHEN cause IN {LEAK_CAUSES} THEN 'l' ELSE 'f' END")
# No column says that a task has no gold. Its verdict lacks the traits that are read from gold, and if the
# agent answered, its evidence says so.
_NO_TRAITS = "hops IS NULL AND chain_length IS NULL"
_ANSWERED_WITHOUT_GOLD = f"""outcome = 'undecided' AND {_NO_TRAITS}
    AND EXISTS (SELECT 1 FROM verdicts v WHERE v.id = results.id AND instr(v.body, 'has no gold'))"""
_WITHOUT_GOLD = f"""({_ANSWERED_WITHOUT_GOLD})
    OR ({_NO_TRAITS} AND outcome <> 'pass' AND ending NOT IN ('answered', 'missing', 'too_large'))"""
_DECIDED = "outcome <> 'undecided'"  # an undecided task's cause only says where it would fail
# Imported predictions state their own durations, which need not be finite.
_WAS_RUN = """(ending = 'answered' OR ending NOT IN ('missing', 'not_run', 'too_large'))
    AND duration_s BETWEEN 0 AND 1e12"""
_TASK = "capability_id, domain, uuid"
_TASK_ID = f"json_array({_TASK})"
_IN_ORDER_STORED = "results NOT INDEXED"  # several times faster to read than in the order of an index
TRAITS = ("hops", "chain_length", "family", "source_mix", "policy_form", "should_refuse")
_KINDS = ("domain", *TRAITS)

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
    """Counts and sums over the stored results. A figure that the server did not give is 0."""

    scored: int
    not_run: int
    awaiting_judge: int
    calls: int
    input_tokens: int
    cached_tokens: int  # of `input_tokens`
    output_tokens: int
    reasoning_tokens: int  # of `output_tokens`
    judge_input_tokens: int
    judge_output_tokens: int
    load_s: float
    prompt_s: float
    timed_prompt_tokens: int  # those that `prompt_s` was spent on: not cached, and in timed trajectories
    generation_s: float
    timed_output_tokens: int
    priced: int  # the trajectories whose cost is known
    answer_forms: Counter[str]
    cost: float | None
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

    @property
    def decided_cause(self) -> str | None:
        """The cause, unless it only says where an undecided task would fail."""
        return None if self.outcome == "undecided" else self.cause


class ResultPage(NamedTuple):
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
    if reader.info.trials == 1 and shared_with is None:
        marks, [kinds] = _scan(reader, kind)
        counts = Counter(zip(kinds, marks, strict=True))
    else:
        # A task's kind is read from its first trial alone, unless some task lacks that so far.
        for kind_text in (f"iif(trial, '-', {kind})", kind):
            marks, [tasks, kinds] = _scan(reader, _TASK_ID, kind_text)
            kind_of = {task: each for task, each in zip(tasks, kinds, strict=True) if each != "-"}
            if len(kind_of) == len(marks_of := _joined(tasks, marks)):
                break
        wanted = marks_of.keys() & trial_marks(shared_with).keys() if shared_with else marks_of
        counts = Counter((kind_of[task], marks_of[task]) for task in wanted)
    fields = msgspec.json.decode(f"[{','.join(kind for kind, _ in counts)}]")
    return [
        TaskGroup(*values, *_verdict_counts(trials, count))
        for values, ((_, trials), count) in zip(fields, counts.items(), strict=True)
    ]


def merged(groups: Iterable[TaskGroup], by: Collection[str]) -> list[TaskGroup]:
    """What `task_groups` would give for fewer fields, without another scan."""
    names = ("capability", *by, "trials", "passed", "undecided", "errors")
    values_of = attrgetter(*names)
    counts: dict[tuple[Any, ...], int] = defaultdict(int)
    for group in groups:
        counts[values_of(group)] += group.tasks
    unset: dict[str, Any] = dict.fromkeys(_KINDS)
    return [
        TaskGroup(**unset | dict(zip(names, values, strict=True)), tasks=count)
        for values, count in counts.items()
    ]


def trial_marks(reader: RunReader) -> dict[TaskId, str]:
    """For each task, the first letter of each trial's outcome, or `l` for a leak, in the order of trials."""
    if reader.info.trials == 1:
        marks, [tasks] = _scan(reader, _TASK_ID, mark=_MARK_WITH_LEAKS)
        return dict(zip(tasks, marks, strict=True))
    by_trial = f"(SELECT {_TASK}, outcome, cause, ending FROM {_IN_ORDER_STORED} ORDER BY trial)"
    marks, [tasks] = _scan(reader, _TASK_ID, source=by_trial, mark=_MARK_WITH_LEAKS)
    return _joined(tasks, marks)


def task_keys(tasks: Iterable[TaskId]) -> list[tuple[int, str, str]]:
    """The capability, domain and uuid of each."""
    return msgspec.json.decode(f"[{','.join(tasks)}]", type=list[tuple[int, str, str]])


def uuids_by_domain(reader: RunReader) -> dict[tuple[int, str], list[str]]:
    """The stored tasks of each capability and domain, in an order that is the same in any run."""
    query = "SELECT capability_id, domain, json_group_array(uuid) FROM results GROUP BY 1, 2 ORDER BY 1, 2"
    return {row[:2]: sorted(set(msgspec.json.decode(row[2]))) for row in reader.connection.execute(query)}


def tasks_with_causes(reader: RunReader, causes: Collection[str]) -> set[tuple[TaskId, str]]:
    """Each task with each of these causes that one of its trials has."""
    among = ", ".join("?" * len(causes))
    query = f"SELECT {_TASK_ID}, cause FROM results WHERE {_DECIDED} AND cause IN ({among})"
    return set(reader.connection.execute(query, list(causes)))


def is_scored(reader: RunReader) -> bool:
    """Whether the run has verdicts, and they were reached against gold."""

    def any_row(condition: str) -> bool:
        return bool(reader.connection.execute(f"SELECT 1 FROM results WHERE {condition} LIMIT 1").fetchone())

    # A task that was too large to read shows nothing either way.
    return any_row(f"outcome NOT NULL AND ending <> 'too_large' AND NOT ({_WITHOUT_GOLD})") or (
        any_row("outcome NOT NULL") and not any_row(_WITHOUT_GOLD)
    )


def answered_without_gold(reader: RunReader) -> int:
    """How many results are stored as undecided only because their task has no gold."""
    query = f"SELECT count(*) FROM results WHERE {_ANSWERED_WITHOUT_GOLD}"
    return int(reader.connection.execute(query).fetchone()[0])


def cause_counts(reader: RunReader) -> list[tuple[str, str | None, int, int]]:
    """Rows of cause, tag, capability and count."""
    return reader.connection.execute(
        f"""SELECT cause, tag, capability_id, count(*) FROM results
            WHERE cause IS NOT NULL AND {_DECIDED} GROUP BY 1, 2, 3"""
    ).fetchall()


def stored_totals(reader: RunReader) -> Totals:
    *sums, forms, cost, judge_cost = reader.connection.execute(
        f"""SELECT count(outcome), sum(ending = 'not_run'), sum(awaits_judge), sum(calls), sum(input_tokens),
            sum(cached_tokens), sum(output_tokens), sum(reasoning_tokens), sum(judge_input_tokens),
            sum(judge_output_tokens), sum(load_s), sum(prompt_s),
            sum(input_tokens - cached_tokens) FILTER (WHERE prompt_s > 0),
            sum(generation_s), sum(output_tokens) FILTER (WHERE generation_s > 0),
            count(cost), group_concat(answer_form), sum(cost), sum(judge_cost) FROM {_results(reader)}"""
    ).fetchone()
    answer_forms = Counter(forms.split(",") if forms else ())
    return Totals._make((*(each or 0 for each in sums), answer_forms, cost, judge_cost))


def totals(reader: RunReader, stored: Totals | None = None) -> Totals:
    """`stored_totals`, with the tokens and cost of attempts that were replaced: they were paid for too."""
    stored = stored or stored_totals(reader)
    query = "SELECT total(input_tokens), total(output_tokens), sum(cost) FROM earlier_attempts"
    tokens_in, tokens_out, cost = reader.connection.execute(query).fetchone()
    return stored._replace(
        input_tokens=stored.input_tokens + int(tokens_in),
        output_tokens=stored.output_tokens + int(tokens_out),
        cost=stored.cost if cost is None else cost + (stored.cost or 0.0),
    )


def durations(reader: RunReader) -> list[float]:
    """Of the trajectories that were run, shortest first."""
    rows = reader.connection.execute(f"SELECT duration_s FROM results WHERE {_WAS_RUN}")
    return sorted(map(itemgetter(0), rows))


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
) -> ResultPage:
    """Trajectories that pass `filters` (named in `FILTERS`) and hold every word of `text`."""
    conditions = [f"{FILTERS[name]} = ?" for name in filters]
    values = list(filters.values())
    reader.connection.create_function("casefold", 1, str.casefold, deterministic=True)
    for word in text.casefold().split():
        # LIKE is much faster than a call into Python, but ignores case only in ASCII.
        columns = ("query", "answer", "uuid") if word.isascii() else ("casefold(query)", "casefold(answer)")
        conditions.append("(" + " OR ".join(f"{column} LIKE ? ESCAPE '!'" for column in columns) + ")")
        values += ["%" + word.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"] * len(columns)
    tables = f"{_IN_ORDER_STORED} CROSS JOIN texts USING (id)" if text else "results"
    source = f"{tables} WHERE {' AND '.join(conditions) or 1}"
    [total] = reader.connection.execute(f"SELECT count(*) FROM {source}", values).fetchone()
    if not total:
        return ResultPage(0, [])
    offset = size * min(max(page - 1, 0), (total - 1) // size)
    on_page = f"id IN (SELECT id FROM {source} ORDER BY {ORDERS[order]} LIMIT ? OFFSET ?)"
    return ResultPage(total, _listed(reader, on_page, [*values, size, offset], order))


def trials_of(reader: RunReader, key: TaskKey) -> list[Listed]:
    return _listed(reader, f"({_TASK}) = (?, ?, ?)", [key.capability_id, key.domain, key.uuid], "task")


def _results(reader: RunReader) -> str:
    """`results` with every column of the newest format."""
    if reader.format > 1:
        return "results"
    added = ", ".join(f"{value} AS {name}" for name, (_, value) in ADDED_COLUMNS.items())
    return f"(SELECT *, {added} FROM results)"


def _listed(reader: RunReader, condition: str, values: list[Any], order: str) -> list[Listed]:
    rows = reader.connection.execute(
        f"""SELECT {_TASK}, trial, {_OUTCOME}, cause, calls, input_tokens + output_tokens, duration_s,
            query, answer FROM results JOIN texts USING (id) WHERE {condition} ORDER BY {ORDERS[order]}""",
        values,
    )
    return list(map(Listed._make, rows))


def _scan(
    reader: RunReader, *expressions: str, source: str = _IN_ORDER_STORED, mark: str = _MARK
) -> tuple[str, list[list[str]]]:
    """For every row, its outcome's first letter and the text of each expression, which has no line break.

    One scan that returns one string a column is several times faster than fetching rows or GROUP BY.
    """
    joined = ", ".join(f"group_concat({expression}, char(10))" for expression in expressions)
    query = f"SELECT group_concat({mark}, ''), {joined} FROM {source}"
    marks, *columns = reader.connection.execute(query).fetchone()
    return marks or "", [text.split("\n") if text else [] for text in columns]


@lru_cache(maxsize=1024)
def _verdict_counts(marks: str, tasks: int) -> tuple[int, ...]:
    return len(marks), marks.count("p"), marks.count("u"), marks.count("e"), tasks


def _joined(tasks: list[TaskId], marks: str) -> dict[TaskId, str]:
    joined = dict.fromkeys(tasks, "")
    for task, mark in zip(tasks, marks, strict=True):
        joined[task] += mark
    return joined
