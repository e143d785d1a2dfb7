"""The agent of `--agent-command`: a process for each task, whose stdout is the answer."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import anyio
import msgspec

from vakra_engine.agents.command.process import AgentProcess
from vakra_engine.agents.command.server import EpisodeServer, open_episode_server
from vakra_engine.agents.environment import EngineAgent
from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.agents.protocol import Episode
from vakra_engine.models import Model


@asynccontextmanager
async def open_command_agent(command: str, model: Model | None) -> AsyncIterator[EngineAgent]:
    model_name = model.settings.model if model else None
    async with open_episode_server(model_name) as server:
        yield EngineAgent(partial(_run, command, model_name, server))


async def _run(
    command: str, model_name: str | None, server: EpisodeServer, live: LiveEpisode, episode: Episode
) -> str:
    async with server.serving(episode, live.notes) as address:
        process = AgentProcess(command, _variables(address, model_name))
        try:
            return await process.answer(_task_json(episode))
        except anyio.get_cancelled_exc_class():
            if said := process.last_stderr:
                live.notes.append(f"The command was stopped. {said}")
            raise


def _variables(address: str, model_name: str | None) -> dict[str, str]:
    variables = {"VAKRA_MCP_URL": f"{address}/mcp"}
    if model_name:
        # OpenAI's clients read these by themselves, and refuse to start without some key.
        urls = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{address}/v1")
        variables |= {"VAKRA_MODEL": model_name, "OPENAI_API_KEY": "unused", **urls}
    # A proxy cannot reach this machine's loopback.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{direct},127.0.0.1" if direct else "127.0.0.1")
    return variables


def _task_json(episode: Episode) -> bytes:
    """The task on one line, in ASCII, which reads alike in any locale."""
    task = episode.task
    fields = {
        **msgspec.structs.asdict(task.key),
        "trial": episode.trial,
        "query": task.query,
        "history": task.history,
        "policy": task.policy,
        "table": episode.table,
        "prompt": episode.prompt,
    }
    plain = json.dumps(msgspec.to_builtins(fields, enc_hook=str))
    # A table's preview may hold NaN, which only Python reads as JSON.
    return json.dumps(json.loads(plain, parse_constant=lambda _: None)).encode() + b"\n"
