"""Sets a task up: its session, its starting table and the tools on offer."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec import Struct, structs

from vakra_engine.agents.episode import Conditions, LiveEpisode
from vakra_engine.agents.offers import Offers
from vakra_engine.agents.prompts import OwnPromptWording, Prompter
from vakra_engine.data.helpers.errors import InputChanged, TaskTooLarge, VakraError
from vakra_engine.data.helpers.open_files import sockets_allowed
from vakra_engine.data.records import Task
from vakra_engine.data.rules import RULES, RulesName
from vakra_engine.data.suite import Suite
from vakra_engine.store.info import PromptFile
from vakra_engine.tool_runtime.faults import FaultSettings
from vakra_engine.tool_runtime.toolbox import Toolbox, ToolsUnavailable

_OPEN_FILES = 4_096


class EpisodeSettings(Struct, frozen=True, kw_only=True):
    """The settings that shape what an agent is shown and allowed, with their defaults applied."""

    rules: RulesName
    tool_limit: int  # 0 offers every tool
    turn_limit: int
    timeout_s: float
    has_model: bool = True
    faults: FaultSettings | None = None
    attach: tuple[str, ...] = ()
    answers: str = "prose"
    tool_order: str = "ranked"
    system_prompt: PromptFile | None = None
    examples: PromptFile | None = None


class EpisodeFactory:
    def __init__(self, settings: EpisodeSettings, toolbox: Toolbox, offers: Offers) -> None:
        self.toolbox = toolbox
        self._offers = offers
        self._faults = settings.faults
        rules, upstream = toolbox.rules, toolbox.upstream
        prompter = Prompter(
            rules,
            upstream.agent_prompts if upstream else OwnPromptWording(),
            answers=settings.answers,
            tool_order=settings.tool_order,
            instructions=settings.system_prompt.text if settings.system_prompt else "",
            examples=settings.examples.text if settings.examples else "",
        )
        self._conditions = Conditions(
            rules,
            prompter,
            settings.turn_limit,
            settings.timeout_s,
            # Shortening protects a model's context. The baselines have none, and parse what they are shown.
            shortens_results=rules.shortens_long_text and settings.has_model,
        )

    async def set_up(self, task: Task, trial: int) -> LiveEpisode:
        """Start a try at a task. Raises `ToolsUnavailable` where this task cannot run but others may."""
        try:
            opened = await self.toolbox.aopen_task(task, self._faults, trial)
        except VakraError as error:
            if task.start is None or isinstance(error, TaskTooLarge | InputChanged):
                raise
            raise ToolsUnavailable(error.problem, error.next_step) from error
        if opened.opening and opened.opening.failed:
            raise ToolsUnavailable(f"The starting table cannot be opened: {opened.opening.text}")
        listing = opened
        if task.start and not self._conditions.rules.offers_getters:
            # Upstream lists a domain's tools once, before it has switched to any task.
            listing = await self.toolbox.aopen_task(structs.replace(task, start=None), self._faults, trial)
        offer = await self._offers.offer(listing.session.tools, task.query)
        return LiveEpisode(task, trial, self._conditions, opened, offer)


@contextmanager
def open_episode_factory(
    settings: EpisodeSettings, suite: Suite, most_tools: int | None = None
) -> Iterator[EpisodeFactory]:
    """Open a suite's tools for a run. `most_tools` is the provider's limit on one request."""
    # Each mapped column and index holds a descriptor, and a shell may start a process with room for 256.
    sockets_allowed(_OPEN_FILES)
    rules, attached = RULES[settings.rules], {}
    if settings.attach:
        from vakra_engine.tool_runtime.mcp import attach_servers

        attached = attach_servers(list(settings.attach))
    with (
        Toolbox(suite, rules, attached=attached) as toolbox,
        closing(Offers(rules, settings.tool_limit, most_tools or 0, settings.tool_order)) as offers,
    ):
        yield EpisodeFactory(settings, toolbox, offers)
