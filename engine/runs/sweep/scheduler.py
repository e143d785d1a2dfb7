"""Plays parts of a sweep's runs: local models one at a time, and the others meanwhile."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.models import price_of
from vakra_engine.runs.agent_identity import agent_name
from vakra_engine.runs.display import Display
from vakra_engine.runs.plan import Plan
from vakra_engine.runs.runner import RunResult, execute_plan
from vakra_engine.runs.settings import RunSettings
from vakra_engine.runs.shared_models import SharedModels


class SweepEntry(Struct, eq=False):
    """One run of a sweep, and how far it has got."""

    label: str
    plan: Plan
    folder: Path
    result: RunResult | None = None
    error: VakraError | None = None


class SweepScheduler:
    def __init__(self, display: Display) -> None:
        self.display = display
        self.models = SharedModels()

    async def play(
        self, entries: Sequence[SweepEntry], parts_of: Callable[[Sequence[SweepEntry]], Sequence[slice]]
    ) -> None:
        """Play the runs. `parts_of` cuts up the order of tasks for runs that have to wait for each other."""
        queues: dict[Hashable, list[SweepEntry]] = defaultdict(list)
        for entry in entries:
            queues[_shared_resource(entry)].append(entry)
        async with task_group() as group:
            for queue in queues.values():
                group.start_soon(self._alternate, queue, parts_of(queue))
        for entry in entries:
            if entry.plan.settings.scoring.judge_model:
                await self._play_part(entry, slice(0), judges=True)

    async def _alternate(self, queue: Sequence[SweepEntry], parts: Sequence[slice]) -> None:
        for part in parts:
            for entry in queue:
                # A judge that is put off waits for every run, unless this one's stopping rule needs it.
                await self._play_part(entry, part, judges=entry.plan.options.until_ci is not None)

    async def _play_part(self, entry: SweepEntry, part: slice, *, judges: bool) -> None:
        if entry.error:
            return
        try:
            result = await execute_plan(
                entry.plan,
                entry.folder,
                self.display,
                self.models,
                label=entry.label,
                part=part,
                judges=judges,
            )
        except VakraError as error:
            entry.result, entry.error = None, error
            self.display.say(f"{entry.label} has stopped: {error.problem}")
        else:
            entry.result = result.after(entry.result)


def may_cost(settings: RunSettings) -> bool:
    if settings.scoring.judge_provider not in (None, "ollama"):
        return True
    if settings.model is None:
        return not settings.is_baseline
    price = price_of(settings.model)
    return price is None or price.cost(1, 1) > 0


def _shared_resource(entry: SweepEntry) -> Hashable:
    """What a run competes with others for: a machine's memory, or one model's rate limit."""
    model = entry.plan.settings.model
    if model is None:
        return agent_name(entry.plan.settings)
    return None if model.is_local else (model.label, model.urls)
