"""Estimates what a run would take and lists its tools, without asking the model."""

from contextlib import nullcontext
from functools import partial

import anyio
from msgspec import Struct

from vakra_engine.agents.episode_factory import EpisodeFactory, open_episode_factory
from vakra_engine.agents.oracle import oracle
from vakra_engine.data.helpers.event_loop import run_to_end, task_group
from vakra_engine.data.records import TaskKey
from vakra_engine.data.suite import Suite
from vakra_engine.models import estimate_tokens, load_environment, price_of
from vakra_engine.runs.plan import Plan, label_of, make_plan
from vakra_engine.runs.settings import RunOptions, RunSettings, episode_settings
from vakra_engine.runs.task_loop import large_bytes
from vakra_engine.runs.task_runner import TOO_LARGE
from vakra_engine.tool_runtime.toolbox import ToolsUnavailable

REPLY_TOKENS = 100
_RESULTS_WITHOUT_GOLD = (300, 300, 300)
_AT_ONCE = 32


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


def estimate(settings: RunSettings, options: RunOptions | None = None) -> Estimate:
    """The tasks, tokens, context and cost of the whole run. Nothing is stored and no server is contacted."""
    load_environment()
    return run_to_end(partial(_estimate, make_plan(settings, options or RunOptions())))


async def _estimate(plan: Plan) -> Estimate:
    model, trials = plan.settings.model, plan.settings.trials
    measured = [] if plan.settings.is_baseline else await _measure_all(plan)
    prompts = [sizes for sizes in measured if sizes]
    requests = trials * sum(map(len, prompts))
    input_tokens, output_tokens = trials * sum(map(sum, prompts)), requests * REPLY_TOKENS
    contexts = [sizes[-1] + REPLY_TOKENS for sizes in prompts]
    context_size = model.context_size if model else None
    price = price_of(model) if model else None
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
        tasks_not_runnable=len(measured) - len(prompts),
        cost=price.cost(input_tokens, output_tokens) if price else 0.0 if plan.settings.is_baseline else None,
    )


async def _measure_all(plan: Plan) -> list[list[int]]:
    keys, measured = iter(sorted(plan.order)), []
    one_large_task = anyio.Lock()

    async def measure_rest() -> None:
        for key in keys:
            async with one_large_task if large_bytes(plan.suite, key) else nullcontext():
                try:
                    measured.append(await _prompt_sizes(episodes, key))
                except (*TOO_LARGE, ToolsUnavailable):
                    measured.append([])

    with open_episode_factory(episode_settings(plan.settings), plan.suite) as episodes:
        async with task_group() as group:
            for _ in range(_AT_ONCE):
                group.start_soon(measure_rest)
    return measured


async def _prompt_sizes(episodes: EpisodeFactory, key: TaskKey) -> list[int]:
    """The tokens of each request of a task."""
    suite = episodes.toolbox.suite
    episode = await episodes.set_up(suite.task(key), 0)
    sizes = [estimate_tokens(episode.tools, *(message.content for message in episode.prompt))]
    results = list(_RESULTS_WITHOUT_GOLD)
    # An attached server's tools may have effects, so a dry run leaves them alone.
    if suite.has_gold(key) and all(tool.kind != "external" for tool in episode.tools):
        with episode.step_limit:
            await oracle(episodes.toolbox, episode)
        results = [estimate_tokens((), step.response) for step in episode.steps]
    for tokens in results:
        sizes.append(sizes[-1] + REPLY_TOKENS + tokens)
    return sizes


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
