"""Names a run's agent, and digests its code so that an edited agent is not taken for the same one."""

from vakra_engine.models.credentials import Scrubber, keys_in_environment
from vakra_engine.runs.settings import RunSettings


def agent_name(settings: RunSettings) -> str:
    """A built-in agent's name, `module:name`, or the agent's command without any key in it."""
    agent = settings.agent
    if settings.agent_command:
        return Scrubber(keys_in_environment()).error(settings.agent_command)
    if isinstance(agent, str):
        return agent
    named = getattr(agent, "func", agent)  # of a `partial`
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}:{named.__qualname__}"
