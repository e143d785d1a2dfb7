"""Plays the gold calls through the live tools, to show the best possible score. No other agent sees gold."""

from collections.abc import Mapping
from typing import Any

from vakra_engine.agents.answers import REFUSAL, shown, state
from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import GoldTurn
from vakra_engine.scoring.gold import GoldReplay, prepare_gold, refuses
from vakra_engine.scoring.reference import read_records
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.toolbox import Toolbox


async def oracle(toolbox: Toolbox, episode: LiveEpisode) -> str:
    task, gold = await read_records(toolbox.suite, episode.task.key, episode.task)
    if gold is None:
        raise VakraError(
            f"The oracle has no gold for task {episode.task.key.uuid!r}.", "Use a split with gold."
        )
    if refuses(gold.last):
        return REFUSAL

    async def send(name: str, arguments: Mapping[str, Any]) -> Reply:
        step = await episode.call(name, arguments)
        return episode.replies[-1] or Reply(step.response, failed=True)

    replay = await prepare_gold(toolbox, task, gold.last, episode.opened).arun(send)
    return _answer(GoldReplay.of(replay, episode.opened), gold.last)


def _answer(played: GoldReplay, turn: GoldTurn) -> str:
    """State what the tools showed. A stale stored answer therefore fails, as it would for any agent."""
    if not played.needed or any(reply.failed for reply in played.replies):
        return ""
    if played.is_retrieval(played.needed[-1]):
        # Reading an answer out of passages takes a model, so here alone gold's words are used.
        return state([turn.answer])
    return state([shown(played.replies[index].text) for index in played.final])
