"""The ceiling: plays the gold calls through the live tools. It is the only agent that sees gold."""

from vakra_engine.agents.answers import REFUSAL, shown, state
from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import GoldTurn
from vakra_engine.scoring.gold import GoldReplay, open_chain, refuses
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.toolbox import Toolbox


async def oracle(toolbox: Toolbox, episode: LiveEpisode) -> str:
    gold = toolbox.suite.gold(episode.task.key)
    if gold is None:
        raise VakraError(
            f"The oracle has no gold for task {episode.task.key.uuid!r}.", "Use a split with gold."
        )
    if refuses(gold.last):
        return REFUSAL
    chain = open_chain(toolbox, episode.task, gold, episode.session, episode.opening)
    for call in chain:
        step = await episode.call(call.name, call.arguments)
        chain.record(episode.replies[-1] or Reply(step.response, failed=True))
    return _answer(chain.finish(), gold.last)


def _answer(played: GoldReplay, turn: GoldTurn) -> str:
    """What the tools showed. A stale stored answer therefore fails, as it would for any agent."""
    if not played.needed or any(reply.failed for reply in played.replies):
        return ""
    if played.is_retrieval(played.needed[-1]):
        # Reading an answer out of passages takes a model, so here alone gold's words are used.
        return state([turn.answer])
    final = played.needed if played.is_chain else played.needed[-1:]
    return state([shown(played.replies[index].text) for index in final])
