"""The built-in agent: ask the model, run the calls it makes, and stop at a reply that makes none."""

from collections.abc import Sequence

from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.agents.loop_throttle import LoopThrottle
from vakra_engine.agents.messages import add_text
from vakra_engine.models import Conversation, Model, ModelReply
from vakra_engine.tool_runtime.protocol import Tool


async def react(model: Model, throttle: LoopThrottle, episode: LiveEpisode) -> str:
    conversation = open_conversation(model, episode, episode.tools)
    for message in episode.prompt:
        add_text(conversation, message.role, message.content)
    as_upstream = episode.conditions.rules.upstream_loop
    answer = ""
    while True:
        reply = await episode.ask(conversation)
        if turn := throttle.admit():
            with episode.deadline.paused():
                await turn
        # Upstream takes the last text for the answer, even if it came before the last result.
        answer = reply.text or (answer if as_upstream else "")
        if not reply.calls or (as_upstream and all(call.malformed is not None for call in reply.calls)):
            break
        for call in reply.calls:
            if call.malformed is None:
                step = await episode.call(call.name, call.arguments)
            else:
                step = await episode.reject_malformed(call.name, call.malformed)
            conversation.add_result(call, step.response)
    if as_upstream and (result := await _run_written_call(reply, episode)) is not None:
        return result
    return answer


def open_conversation(
    model: Model, episode: LiveEpisode, tools: Sequence[Tool], repeat: int = 0
) -> Conversation:
    """An empty conversation that is charged to the episode's deadline, and cached under its task and trial.

    Args:
        repeat: How often the episode has asked the same before. Each time has cached replies of its own.
    """
    key = episode.task.key
    return model.conversation(
        tools,
        trial=episode.trial,
        task=f"{key.capability_id}/{key.domain}/{key.uuid}" + (f"/{repeat}" if repeat else ""),
        deadline=episode.deadline,
    )


async def _run_written_call(reply: ModelReply, episode: LiveEpisode) -> str | None:
    """Upstream's fallback outside capability 1: a first call written as text is run, and is the answer."""
    if episode.steps or episode.task.start or not reply.text_calls:
        return None
    call = reply.text_calls[0]
    if call.malformed is not None or all(tool.name != call.name for tool in episode.tools):
        return None
    return (await episode.call(call.name, call.arguments)).response
