"""Estimates what a run would take and lists its tools, without asking the model."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import accumulate
from operator import attrgetter

import anyio
from msgspec import Struct

from vakra_engine.agents.episode_factory import EpisodeFactory, open_episode_factory
from vakra_engine.agents.oracle import oracle
from vakra_engine.agents.shortening import MAX_HISTORY_CHARS
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import run_to_end, task_group
from vakra_engine.data.records import Task, TaskKey
from vakra_engine.data.rules import RULES
from vakra_engine.data.suite import Suite
from vakra_engine.models import (
    ModelSettings,
    estimate_tokens,
    fit_context,
    fits_context,
    load_environment,
    planned_context,
    price_of,
)
from vakra_engine.runs import schedule
from vakra_engine.runs.model_work import Opening, measured_speed, new_tokens, opening, tokens_of
from vakra_engine.runs.plan import Plan, label_of, make_plan
from vakra_engine.runs.progress import keeps_first_order
from vakra_engine.runs.settings import RunOptions, RunSettings, episode_settings
from vakra_engine.runs.task_loop import large_bytes
from vakra_engine.runs.task_runner import TOO_LARGE
from vakra_engine.tool_runtime.toolbox import Toolbox, ToolsUnavailable

REPLY_TOKENS = 100
_RESULTS_WITHOUT_GOLD = (300, 300, 300)
_AT_ONCE = 32
# For each capability: the domains to look at, and the tokens to allow for instructions, calls and results.
# Capability 1 has much the same tools everywhere, and listing them loads a table.
_CONTEXT_SAMPLE = {1: (2, 4_000), 2: (8, 1_000), 3: (4, 2_000), 4: (4, 6_000)}


class Estimate(Struct, frozen=True, kw_only=True):
    """What a run takes if its model makes just gold's calls, without reasoning. Real ones often use more."""

    label: str
    tasks: int
    trials: int
    requests: int
    input_tokens: int
    output_tokens: int
    context_needed: int  # by the longest conversation
    context_size: int | None
    tasks_over_context: int
    tasks_not_runnable: int
    cost: float | None  # US dollars; None where the price is not known
    new_input_tokens: int = 0  # of `input_tokens`, those that a server with one slot will not have cached
    first_context_size: int | None = None  # where the engine chooses it; it can grow to `context_size`
    seconds: float | None = None  # None where no earlier run has measured the model
    measured_in: str | None = None  # the folder of that run


class _TaskTokens(Struct, frozen=True):
    opening: Opening
    requests: list[int]  # the tokens of each
    results: int
    prefix_key: tuple[str, str, list[str]]


def estimate(settings: RunSettings, options: RunOptions | None = None) -> Estimate:
    """The whole run's tasks, tokens, context, cost and time. Nothing is stored and no server is asked."""
    load_environment()
    plan = make_plan(settings, options or RunOptions())
    model, trials, is_baseline = plan.settings.model, plan.settings.trials, plan.settings.is_baseline
    measured = {} if is_baseline else run_to_end(partial(_measure_all, plan))
    tasks = list(_in_order_of_work(plan, measured))
    requests = trials * sum(len(task.requests) for task in tasks)
    input_tokens, output_tokens = trials * sum(sum(task.requests) for task in tasks), requests * REPLY_TOKENS
    # A task's trials follow each other, and the server keeps what the model has just written.
    new = new_tokens(task.opening for task in tasks) + trials * sum(task.results for task in tasks)
    contexts = [task.requests[-1] + REPLY_TOKENS for task in tasks]
    context_size = model.context_size if model else None
    price, speed = (price_of(model), measured_speed(model)) if model else (None, None)
    fitted = fitted_model(plan)
    return Estimate(
        label=label_of(plan.settings),
        tasks=len(plan.order),
        trials=trials,
        requests=requests,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        context_needed=max(contexts, default=0),
        context_size=context_size,
        tasks_over_context=sum(needed > context_size for needed in contexts) if context_size else 0,
        tasks_not_runnable=0 if is_baseline else len(plan.order) - len(tasks),
        cost=price.cost(input_tokens, output_tokens) if price else 0.0 if is_baseline else None,
        new_input_tokens=new,
        first_context_size=planned_context(fitted) if fitted and fitted is not model else None,
        seconds=speed.seconds(new, requests) if speed else None,
        measured_in=speed.run if speed else None,
    )


def _in_order_of_work(plan: Plan, measured: dict[TaskKey, _TaskTokens]) -> Iterator[_TaskTokens]:
    size = plan.round_size if keeps_first_order(plan) else len(plan.order)
    for block in schedule.blocks(plan.order, size, plan.settings.seed):
        yield from sorted((measured[key] for key in block if key in measured), key=attrgetter("prefix_key"))


async def _measure_all(plan: Plan) -> dict[TaskKey, _TaskTokens]:
    """Measure every task that can run."""
    keys = iter(sorted(plan.order))
    measured: dict[TaskKey, _TaskTokens] = {}
    one_large_task = anyio.Lock()

    async def measure_rest() -> None:
        for key in keys:
            async with one_large_task if large_bytes(plan.suite, key) else nullcontext():
                with suppress(*TOO_LARGE, ToolsUnavailable):
                    measured[key] = await _measure(episodes, key)

    with open_episode_factory(episode_settings(plan.settings), plan.suite) as episodes:
        async with task_group() as group:
            for _ in range(_AT_ONCE):
                group.start_soon(measure_rest)
    return measured


async def _measure(episodes: EpisodeFactory, key: TaskKey) -> _TaskTokens:
    suite = episodes.toolbox.suite
    episode = await episodes.set_up(suite.task(key), 0)
    parts, shown_at_most = opening(episode.tools, episode.prompt), episode.shortens_above
    results = list(_RESULTS_WITHOUT_GOLD)
    # An attached server's tools may have effects, so a dry run leaves them alone.
    if suite.has_gold(key) and all(tool.kind != "external" for tool in episode.tools):
        with episode.scope:
            await oracle(episodes.toolbox, episode)
        results = [estimate_tokens((), step.response[:shown_at_most]) for step in episode.steps]
    requests = list(accumulate((REPLY_TOKENS + tokens for tokens in results), initial=tokens_of(parts)))
    return _TaskTokens(parts, requests, sum(results), schedule.prefix_key(episode.task))


def fitted_model(plan: Plan) -> ModelSettings | None:
    """The plan's model, with a context for its tasks if that is the engine's to choose. This blocks."""
    model, options = plan.settings.model, plan.options
    # Workers would each grow the context by themselves, and Ollama would load the model again for each.
    if model is None or not fits_context(model) or options.workers or options.executor != "local":
        return model
    return fit_context(model, needed) if (needed := context_needed(plan)) else model


def context_needed(plan: Plan) -> int | None:
    """Roughly the tokens of the longest conversation, or None if no task's tools can be listed.

    A run waits for this, so only a few tasks are read, and none is shortlisted or played.
    """
    firsts: dict[tuple[int, str], TaskKey] = {}
    for key in plan.order:
        if key.domain not in plan.settings.attached_domains and not large_bytes(plan.suite, key):
            firsts.setdefault((key.capability_id, key.domain), key)
    needs = []
    with Toolbox(plan.suite, RULES[plan.settings.rules]) as toolbox:
        for number, (tasks, results) in _CONTEXT_SAMPLE.items():
            for key in [key for key in firsts.values() if key.capability_id == number][:tasks]:
                with suppress(*TOO_LARGE, VakraError):  # the run meets the error again, and records it
                    needs.append(_opening_tokens(plan.settings, toolbox, plan.suite.task(key)) + results)
    return max(needs, default=None)


def _opening_tokens(settings: RunSettings, toolbox: Toolbox, task: Task) -> int:
    # Capability 4's retrievers add little, and listing them would build their indexes.
    tools = toolbox.session(min(task.key.capability_id, 2), task.key.domain, task.start).tools
    share_offered = min(1.0, settings.tool_limit / len(tools)) if settings.tool_limit and tools else 1.0
    history = "".join(f"{turn.query}{turn.answer}" for turn in task.history)[:MAX_HISTORY_CHARS]
    files = (file.text for file in (settings._system_prompt, settings._examples) if file)
    texts = estimate_tokens((), task.query, task.policy, history, *files)
    return round(estimate_tokens(tools) * share_offered) + texts


class DomainTools(Struct, frozen=True):
    capability_id: int
    domain: str
    tools: list[str]


def tool_names(settings: RunSettings) -> list[DomainTools]:
    """The tools that each of the run's domains has, for upstream's `--list-tools`."""
    suite = Suite(settings.suite, settings.split, settings.upstream)
    listed = []
    with open_episode_factory(episode_settings(settings), suite) as episodes:
        for key in suite.keys(settings.capabilities, settings.domains, 1):
            try:
                tools = episodes.toolbox.session(key.capability_id, key.domain).tools
            except (*TOO_LARGE, ToolsUnavailable):
                tools = ()
            listed.append(DomainTools(key.capability_id, key.domain, [tool.name for tool in tools]))
    return listed
