"""The records that reports and comparisons are made of. Shares are between 0 and 1."""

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


class FaultFree(Struct, frozen=True):
    """The scores of the same tasks, run with and without faults."""

    run: str
    without_faults: Score
    with_faults: Score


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

    def groups(self, breakdown: str) -> tuple[Group, ...]:
        """The groups of one breakdown, such as "capability"; none if it applies to no task."""
        return next((found.groups for found in self.breakdowns if found.name == breakdown), ())


class Change(Struct, frozen=True, gc=False):
    """A task that passed in a different share of its trials."""

    capability_id: int
    domain: str
    uuid: str
    before: float
    after: float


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


class Comparison(Struct, frozen=True, kw_only=True):
    baseline: str
    baseline_title: str
    rules: str
    alpha: float
    warnings: tuple[str, ...]
    differences: tuple[Difference, ...]
