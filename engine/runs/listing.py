"""Lists the tools that a run's domains have, for upstream's `--list-tools`."""

from msgspec import Struct

from vakra_engine.agents.episode_factory import open_episode_factory
from vakra_engine.data.suite import Suite
from vakra_engine.runs.settings import RunSettings, episode_settings
from vakra_engine.runs.task_runner import TOO_LARGE
from vakra_engine.tool_runtime.toolbox import ToolsUnavailable


class DomainTools(Struct, frozen=True):
    capability_id: int
    domain: str
    tools: list[str]


def tool_names(settings: RunSettings) -> list[DomainTools]:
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
