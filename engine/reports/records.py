"""The records that reports and comparisons are made of.

Shares are between 0 and 1. One that a run does not have, such as its accuracy on a split without gold, is
NaN, which JSON shows as null.
"""

from typing import Literal

from msgspec import Struct


class Score(Struct, frozen=True):
    """Verdict counts. Each trial of a task counts once in `tasks`, as it does in a run's results."""

    tasks: int
    passed: int
    failed: int
    undecided: int
    errors: int
    accuracy: float
    low: float  # the 95% interval of `accuracy`
    high: float
    upper_bound: float  # the accuracy if every undecided task passed
    distinct_tasks: int = 0  # each counted once, however many trials it has


class Group(Struct, frozen=True):
    value: str
    label: str
    score: Score


class Breakdown(Struct, frozen=True):
    name: str
    title: str
    groups: tuple[Group, ...]


class DomainScore(Struct, frozen=True):
    capability_id: int
    domain: str
    score: Score


class CauseCount(Struct, frozen=True):
    cause: str
    whose: str
    tasks: int
    by_capability: dict[int, int]


class LeaderboardScore(Struct, frozen=True):
    """The mean of the capabilities' accuracies, with capability 4's multi-source tasks counted twice."""

    score: float  # over the capabilities that were run
    upper_bound: float
    by_capability: dict[int, float]
    missing_capabilities: tuple[int, ...]
    with_missing_as_zero: float  # what upstream's leaderboard would show


class Reliability(Struct, frozen=True):
    trials: int
    tasks: int  # those with every trial stored
    pass_at_k: dict[int, float]  # one or more of k trials passes
    pass_all_k: dict[int, float]  # pass^k: all k do
    flip_rate: float  # the share of tasks with both a trial that passes and one that does not


class Latency(Struct, frozen=True):
    """How many seconds the run's trajectories took."""

    mean: float
    median: float
    p95: float
    longest: float


class Spending(Struct, frozen=True):
    input_tokens: int
    output_tokens: int
    cost: float | None  # US dollars; None where no price is known
    judge_input_tokens: int
    judge_output_tokens: int
    judge_cost: float | None
    tool_calls: int
    latency: Latency


class Work(Struct, frozen=True):
    """What a run's tasks took, to weigh against its accuracy. Whatever the server did not say is None."""

    seconds_per_task: float | None = None
    cost_per_task: float | None = None  # US dollars, without the judge
    cached_tokens: int | None = None
    cached_share: float | None = None  # of the input tokens
    reasoning_tokens: int | None = None
    reasoning_share: float | None = None  # of the output tokens
    prompt_tokens_per_s: float | None = None  # of those that were not cached
    generation_tokens_per_s: float | None = None
    load_s: float | None = None  # over the whole run
    memory_bytes: int | None = None
    gpu_bytes: int | None = None  # of `memory_bytes`


class AnswerForms(Struct, frozen=True):
    """How many answers were judged by an `ANSWER:` line, and how many by their prose."""

    typed: int
    broken: int  # the line could not be read, so the prose was
    prose: int
    typed_share: float


class FaultFree(Struct, frozen=True):
    """The scores of the same tasks, run with and without faults."""

    run: str
    without_faults: Score
    with_faults: Score
    shared_tasks: int = 0
    tasks: int = 0  # of the run with faults


class FaultReport(Struct, frozen=True):
    profile: str
    struck: int  # distinct calls that a fault hit
    recovered: int  # of those, the ones whose whole result came in the end
    recovery_rate: float | None
    calls: int
    wasted_calls: int
    answers_from_partial_data: int
    answers_without_approval: int
    fault_free: FaultFree | None


class Standing(Struct, frozen=True, kw_only=True):
    """The part of a report that ranks a run."""

    run: str
    title: str
    agent: str
    model: str | None
    is_baseline: bool  # `oracle` or `lexical`, neither of which is a model
    rules: str
    suite: str
    split: str
    state: Literal["finished", "stopped", "unfinished"]
    trials: int
    planned: int  # tasks times trials
    scored: bool  # false on a split without gold
    complete: bool  # every planned trajectory is stored, and none ended in an error
    overall: Score
    leaderboard: LeaderboardScore | None
    capabilities: dict[int, Score]
    live: bool = False  # a process is writing to it now; an unfinished run that is not live has stopped
    failed_in: str | None = None  # the run whose failures were chosen as this one's tasks
    not_submitted: int = 0  # tasks that were left out of the score for want of a prediction
    task_set: str = ""  # equal for runs of the same tasks, suite contents, split and rules
    work: Work = Work()

    @property
    def has_accuracy(self) -> bool:
        """False without gold, and for tasks chosen by failure, whose share of passes measures no agent."""
        return self.scored and self.failed_in is None


class Report(Standing, frozen=True, kw_only=True):
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    breakdowns: tuple[Breakdown, ...]
    domains: tuple[DomainScore, ...]
    causes: tuple[CauseCount, ...]
    tags: dict[str, int]
    reliability: Reliability | None
    usage: Spending
    faults: FaultReport | None
    answers: AnswerForms | None = None
    official_policies: bool = False  # IBM's own policy judge gave the verdicts

    def groups(self, breakdown: str) -> tuple[Group, ...]:
        """The groups of one breakdown, such as "capability"; none if it applies to no task."""
        return next((found.groups for found in self.breakdowns if found.name == breakdown), ())


class Change(Struct, frozen=True, gc=False):
    """A task that went better or worse. `before` and `after` are the shares of its trials that passed.

    Where they are equal, it leaked in one run only. The verdicts are of the trials that show the change.
    """

    capability_id: int
    domain: str
    uuid: str
    before: float
    after: float
    worse: bool = False
    query: str = ""
    verdict_before: str = ""
    verdict_after: str = ""
    cause_before: str | None = None
    cause_after: str | None = None
    trial_before: int = 0
    trial_after: int = 0


class Difference(Struct, frozen=True, kw_only=True):
    """One run against the baseline, on the tasks that both hold. Every task weighs the same."""

    run: str
    title: str
    rules: str
    paired_tasks: int
    only_in_baseline: int
    only_in_run: int
    baseline_accuracy: float
    accuracy: float
    difference: float
    low: float
    high: float
    better: int
    worse: int
    p_value: float
    adjusted_p_value: float
    finding: str  # "better", "worse" or "no clear difference"
    changes: tuple[Change, ...]
    reason: str = ""  # why there is no clear difference
    new_leaks: int = 0  # of `worse`: the tasks that passed no less often, but now leak
    mended_leaks: int = 0  # of `better`, likewise
    newly_caused: tuple[Change, ...] = ()  # tasks with one of the causes asked for, which they did not have


class Comparison(Struct, frozen=True, kw_only=True):
    baseline: str
    baseline_title: str
    rules: str
    alpha: float
    warnings: tuple[str, ...]
    differences: tuple[Difference, ...]
    runs: tuple[Standing, ...] = ()  # the baseline first, each over all of its own tasks
