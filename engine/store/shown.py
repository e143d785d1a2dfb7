"""What an agent was shown of a task, packed so that a message or tool common to many tasks is stored once."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct

from vakra_engine.store.codec import decode, encode
from vakra_engine.store.records import PromptMessage
from vakra_engine.tool_runtime.protocol import Tool

MAX_PROMPT_CHARS = 4_000_000  # stored of one task's messages; past that, each keeps `MIN_MESSAGE_CHARS`
MIN_MESSAGE_CHARS = 10_000

Part = tuple[int, bytes]  # a digest, and the JSON that it was made from


class Shown(Struct, frozen=True):
    """A task as its agent was given it, whatever has become of the suite since."""

    policy: str  # the task's own sentence
    prompt: tuple[PromptMessage, ...]  # instructions, earlier turns and the question
    tools: tuple[Tool, ...]  # in the order offered

    @property
    def earlier_turns(self) -> tuple[PromptMessage, ...]:
        return tuple(message for message in self.prompt[:-1] if message.role != "system")


class PackedShown(Struct, frozen=True):
    """`Shown` as it is stored. Workers pack it, so that the one writer has nothing to encode."""

    body: bytes  # the digests of its parts
    texts: tuple[Part, ...]
    tool_list: Part  # the digests of `tools`
    tools: tuple[Part, ...]


class _Digests(Struct, frozen=True, array_like=True):
    policy: int
    prompt: tuple[int, ...]
    tool_list: int


class _ToolList(Struct, frozen=True, array_like=True):
    digests: tuple[int, ...]


def pack(shown: Shown) -> PackedShown:
    policy, *prompt = map(_part, (PromptMessage("system", shown.policy), *_bounded(shown.prompt)))
    tool_list, tools = _tool_parts(shown.tools)
    digests = _Digests(policy[0], tuple(digest for digest, _ in prompt), tool_list[0])
    return PackedShown(encode(digests), (policy, *prompt), tool_list, tools)


class Unpacker:
    """Reads packed records back. `read_part` gives the JSON that has a digest."""

    def __init__(self, read_part: Callable[[int], bytes]) -> None:
        self._read = read_part
        self._tool = lru_cache(maxsize=4_096)(lambda digest: decode(read_part(digest), Tool))

    def unpack(self, body: bytes) -> Shown:
        digests = decode(body, _Digests)
        policy, *prompt = (decode(self._read(d), PromptMessage) for d in (digests.policy, *digests.prompt))
        tools = decode(self._read(digests.tool_list), _ToolList).digests
        return Shown(policy.content, tuple(prompt), tuple(map(self._tool, tools)))


def _part(record: Struct) -> Part:
    body = encode(record)
    return int.from_bytes(blake2b(body, digest_size=8).digest(), signed=True), body


_tool_part = lru_cache(maxsize=4_096)(_part)


@lru_cache(maxsize=64)
def _tool_parts(tools: tuple[Tool, ...]) -> tuple[Part, tuple[Part, ...]]:
    parts = tuple(map(_tool_part, tools))
    return _part(_ToolList(tuple(digest for digest, _ in parts))), parts


def _bounded(prompt: Sequence[PromptMessage]) -> list[PromptMessage]:
    room, kept = MAX_PROMPT_CHARS, []
    for message in prompt:
        limit = max(MIN_MESSAGE_CHARS, room)
        room -= len(message.content)
        if (left_out := len(message.content) - limit) > 0:
            text = f"{message.content[:limit]} [{left_out:,} more characters not stored]"
            kept.append(PromptMessage(message.role, text))
        else:
            kept.append(message)
    return kept
