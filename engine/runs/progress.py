"""Counts a run's results, and decides when it should end early."""

import time
from collections import Counter
from collections.abc import Mapping
from itertools import takewhile
from typing import Literal

from vakra_engine.data.records import TaskKey
from vakra_engine.data.rules import RULES
from vakra_engine.runs import schedule
from vakra_engine.runs.plan import Plan
from vakra_engine.runs.task_runner import TaskResult
from vakra_engine.store.records import Outcome
from vakra_engine.store.writer import StoredTrials

Stop = Literal["interval", "cost"]

# The agent never had its full try at these, so running them again cannot favour it.
_NEVER_TRIED = ("server_error", "not_run", "too_large")


def keeps_first_order(plan: Plan) -> bool:
    """Whether tasks go in the order of the first release: `official` runs do, and those that it began."""
    return plan.defaults == 1 or RULES[plan.settings.rules].upstream_loop


class TaskCounts:
    """Counts results and their cost, for work that goes on to its end."""

    def __init__(self, planned: int, pending: int, spent: float = 0.0) -> None:
        self.planned = planned
        self.pending = pending
        self.spent = spent
        self.added = 0
        self.needs_planned_order = False
        self.counts: Counter[Outcome] = Counter()

    @property
    def stop(self) -> Stop | None:
        return None

    def add(self, result: TaskResult, cost: float) -> None:
        self.counts[result.verdict.outcome] += 1
        self.pending -= 1
        self.spent += cost
        self.added += 1

    def can_afford(self, in_flight: int) -> bool:
        return True


class RunProgress(TaskCounts):
    """Also knows which trials are left, and when `--max-cost` or `--until-ci` ends the run."""

    def __init__(self, plan: Plan, stored: StoredTrials, spent: float) -> None:
        self._plan = plan
        self._trials = range(plan.settings.trials)
        retry = plan.options.retry_errors
        self._outcomes = {
            trial: outcome
            for trial, (ending, outcome) in stored.items()
            if outcome
            and ending not in _NEVER_TRIED
            and not (retry and (outcome == "error" or ending == "agent_error"))
        }
        in_plan = set(plan.order)
        planned = len(plan.order) * len(self._trials) + sum(key not in in_plan for key, _ in stored)
        super().__init__(planned, sum(len(self.pending_trials(key)) for key in plan.order), spent)
        self.counts.update(self._outcomes.values())
        self._stored = set(stored)
        may_stop = bool(plan.options.until_ci or plan.options.max_cost)
        # Short rounds let a run stop sooner, and cost nothing where no model has to read other tools.
        shares_nothing = plan.settings.is_baseline or len(set(map(schedule.tool_group, plan.order))) == 1
        self.has_short_rounds = keeps_first_order(plan) or (may_stop and shares_nothing)
        # Short rounds overlap, so quick domains must not go ahead of a run that has to be a fair sample.
        self.needs_planned_order = may_stop and self.has_short_rounds
        self._highest_cost = 0.0
        self._began, self._model_s = time.monotonic(), 0.0
        self._interval = _Interval(plan, self._outcomes) if plan.options.until_ci else None

    def pending_trials(self, key: TaskKey) -> list[int]:
        return [trial for trial in self._trials if (key, trial) not in self._outcomes]

    def add(self, result: TaskResult, cost: float) -> None:
        super().add(result, cost)
        self._highest_cost = max(self._highest_cost, cost)
        self._model_s += sum(turn.latency_s for turn in result.trajectory.turns if not turn.cached)
        self._stored.add(trial := (result.trajectory.key, result.trajectory.trial))
        if self._interval:
            self._outcomes[trial] = result.verdict.outcome
        if self.has_short_rounds:  # a long round is finished, or its last domain would be left short
            self.update_interval()

    def update_interval(self) -> None:
        if self._interval:
            self._interval.catch_up()

    @property
    def requests_at_once(self) -> float:
        """How many requests the model has been answering, on average over this attempt."""
        return self._model_s / (time.monotonic() - self._began)

    @property
    def fair_sample(self) -> int:
        """How many of the stored trials make up a prefix of the seeded order."""
        plan = self._plan
        order = plan.order
        if self.planned > len(order) * len(self._trials):  # an earlier attempt went past this one's sample
            in_order = schedule.random_order if plan.options.until_ci else schedule.stratified_order
            order = in_order(plan.keys, plan.settings.seed)
        planned = ((key, trial) for key in order for trial in self._trials)
        return sum(1 for _ in takewhile(self._stored.__contains__, planned))

    @property
    def stop(self) -> Stop | None:
        if self._interval and self._interval.is_narrow:
            return "interval"
        limit = self._plan.options.max_cost
        return "cost" if limit is not None and self.spent >= limit else None

    @property
    def reason(self) -> str | None:
        """Why tasks were left, in words."""
        if not self.pending or self.stop is None:
            return None
        if self._interval and self.stop == "interval":
            return str(self._interval)
        return f"the cost reached ${self.spent:,.4g}"

    def can_afford(self, in_flight: int) -> bool:
        """Whether one more task may start. Near the limit they go one by one, so as to pass it by little."""
        limit = self._plan.options.max_cost
        if limit is None or not in_flight:
            return True
        return in_flight < self.added and self.spent + in_flight * self._highest_cost < limit


class _Interval:
    """Bounds the accuracy from results in the planned order: as they finish, quick ones would lead."""

    def __init__(self, plan: Plan, outcomes: Mapping[tuple[TaskKey, int], Outcome]) -> None:
        from vakra_engine.runs.confidence import ConfidenceSequence

        self._plan = plan
        self._outcomes = outcomes
        self._width = plan.options.until_ci or 0.0
        self._sequence = ConfidenceSequence(len(plan.keys), self._width)
        self._read = 0
        self.catch_up()

    @property
    def is_narrow(self) -> bool:
        return self._sequence.high - self._sequence.low <= self._width

    def catch_up(self) -> None:
        trials = self._plan.settings.trials
        while self._read < len(self._plan.order) and not self.is_narrow:
            outcomes = [self._outcomes.get((self._plan.order[self._read], trial)) for trial in range(trials)]
            if None in outcomes:
                return
            self._sequence.add(outcomes.count("pass") / trials)
            self._read += 1

    def __str__(self) -> str:
        low, high = self._sequence.low, self._sequence.high
        return f"accuracy on all tasks is {low:.1%} to {high:.1%}, a 95% interval that allows for stopping"
