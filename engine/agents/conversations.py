"""Asks the run's model on behalf of a user's agent, which sends its whole history each time."""

from collections import Counter, deque
from itertools import takewhile

from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.agents.messages import Message, add_message, message_of
from vakra_engine.agents.react import open_conversation
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.models import Conversation, Model, ModelFailure, ModelReply
from vakra_engine.store.records import PromptMessage
from vakra_engine.tool_runtime.protocol import Tool

_MAX_KEPT = 16
_NOT_RECOVERABLE = ("server_error", "timeout")


class Conversations:
    """One episode's conversations.

    A history that goes on from an earlier one continues that conversation. This keeps it on its server, and
    keeps the fields that some providers add to a reply and require back.
    """

    def __init__(self, model: Model | None, episode: LiveEpisode) -> None:
        self.opening: tuple[PromptMessage, ...] | None = None  # of the first conversation
        self.last_failure: ModelFailure | None = None  # unless a reply has come since
        self._model = model
        self._episode = episode
        self._kept: deque[tuple[tuple[Message, ...], Conversation]] = deque(maxlen=_MAX_KEPT)
        self._starts: Counter[int] = Counter()  # by the hash of the messages that a conversation began with

    @property
    def count(self) -> int:
        return self._starts.total()

    async def ask(self, messages: tuple[Message, ...], tools: tuple[Tool, ...]) -> ModelReply:
        try:
            conversation = self._conversation(messages, tools)
            reply = await self._episode.ask(conversation, messages)
        except (ModelFailure, VakraError) as error:
            # An agent that went on without the server's reply would be blamed for the server's failure.
            if isinstance(error, VakraError) or error.ending in _NOT_RECOVERABLE:
                await self._episode.interrupt(error)
            self.last_failure = error
            raise
        self.last_failure = None
        self._kept.appendleft(((*messages, message_of(reply)), conversation))
        return reply

    def _conversation(self, messages: tuple[Message, ...], tools: tuple[Tool, ...]) -> Conversation:
        for place, (history, conversation) in enumerate(self._kept):
            if messages[: len(history)] == history:
                del self._kept[place]
                conversation.set_tools(tools)
                break
        else:
            history, conversation = (), self._new_conversation(messages, tools)
        for message in messages[len(history) :]:
            add_message(conversation, message)
        return conversation

    def _new_conversation(self, messages: tuple[Message, ...], tools: tuple[Tool, ...]) -> Conversation:
        if self._model is None:
            raise VakraError("The agent asked for a model's reply, and there is no model.", "Add --model.")
        start = hash(repr(messages))
        self._starts[start] += 1
        if self.opening is None:
            texts = takewhile(lambda message: not message.calls, messages)
            self.opening = tuple(PromptMessage(m.role, m.content) for m in texts if m.role != "tool")
        return open_conversation(self._model, self._episode, tools, self._starts[start] - 1)
