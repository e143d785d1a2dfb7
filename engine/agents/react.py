"""The built-in agent: ask the model, run the calls it makes, and stop at a reply that makes none."""

from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.agents.loop_throttle import LoopThrottle
from vakra_engine.models import Conversation, Model, ModelFailure, ModelReply


async def react(model: Model, throttle: LoopThrottle, episode: LiveEpisode) -> str:
    conversation = _open(model, episode)
    as_upstream = episode.conditions.rules.upstream_loop
    answer = ""
    while True:
        if len(episode.turns) >= episode.conditions.turn_limit:
            await episode.end_at_step_limit()
        reply = await _ask(conversation, episode)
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


def _open(model: Model, episode: LiveEpisode) -> Conversation:
    key = episode.task.key
    conversation = model.conversation(
        episode.tools,
        trial=episode.trial,
        task=f"{key.capability_id}/{key.domain}/{key.uuid}",
        deadline=episode.deadline,
    )
    add = {
        "system": conversation.add_system,
        "user": conversation.add_user,
        "assistant": conversation.add_assistant,
    }
    for message in episode.prompt:
        add[message.role](message.content)
    return conversation


async def _ask(conversation: Conversation, episode: LiveEpisode) -> ModelReply:
    try:
        reply = await conversation.reply()
        episode.record(reply.turn)
        return reply
    except ModelFailure as failure:
        if failure.turn:
            episode.record(failure.turn)
        raise
    finally:
        episode.usage = conversation.usage  # which also counts the attempts that gave no turn


async def _run_written_call(reply: ModelReply, episode: LiveEpisode) -> str | None:
    """Upstream's fallback outside capability 1: a first call written as text is run, and is the answer."""
    if episode.steps or episode.task.start or not reply.text_calls:
        return None
    call = reply.text_calls[0]
    if call.malformed is not None or all(tool.name != call.name for tool in episode.tools):
        return None
    return (await episode.call(call.name, call.arguments)).response
