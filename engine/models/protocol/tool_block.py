"""Token counts before a server has given any."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.schemas import plain_schema, rename_keys, rename_properties
from vakra_engine.tool_runtime.protocol import Tool

_MAX_NAME = 64
_REFUSED_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")


class OfferedTool(Struct, frozen=True):
    tool: Tool
    alias: str
    originals: dict[str, str]  # the real name of each aliased property
    encoded: bytes
    digest: bytes

    def own_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        restored: dict[str, Any] = rename_keys(arguments, self.originals) if self.originals else arguments
        return restored


class ToolBlock(Struct, frozen=True):
    by_alias: dict[str, OfferedTool]
    size: int
    digest: bytes
    # Kept apart, not joined: ten thousand different shortlists then share the same bytes.
    parts: tuple[bytes, ...]


def safe_name(name: str) -> str:
    """A name that every provider takes. The hash keeps two long or odd names apart."""
    if 0 < len(name) <= _MAX_NAME and not _REFUSED_IN_NAMES.search(name):
        return name
    suffix = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{_REFUSED_IN_NAMES.sub('_', name)[: _MAX_NAME - 9]}_{suffix}"


@lru_cache(maxsize=256)
def tool_block(tools: tuple[Tool, ...], *, for_ollama: bool) -> ToolBlock:
    offered = [_offer(tool, for_ollama) for tool in tools]
    parts = [each.encoded for each in offered]
    if parts:
        parts[0] = b',"tools":[' + parts[0][1:]
        parts.append(b"]")
    digest = hashlib.sha256(b"".join([each.digest for each in offered])).digest()
    by_alias = {each.alias: each for each in offered}
    return ToolBlock(by_alias, sum(map(len, parts)), digest, tuple(parts))


@lru_cache(maxsize=16_384)
def _offer(tool: Tool, for_ollama: bool) -> OfferedTool:
    schema = {"type": "object", **tool.input_schema}
    schema["properties"] = schema.get("properties") or {}
    originals: dict[str, str] = {}

    def alias_property(name: str) -> str:
        if (alias := safe_name(name)) != name:
            originals[alias] = name
        return alias

    if for_ollama:
        alias, schema = tool.name, plain_schema(schema)
    else:
        alias, schema = safe_name(tool.name), rename_properties(schema, alias_property)
    function = {"name": alias, "description": tool.description, "parameters": schema}
    encoded = b"," + wire.encode({"type": "function", "function": function})
    return OfferedTool(tool, alias, originals, encoded, hashlib.sha256(encoded).digest())


# Schemas and tool results are JSON, which takes more tokens than prose.
_BYTES_PER_TOKEN = 3.5


def tokens_in(size: int) -> int:
    return round(size / _BYTES_PER_TOKEN)


def estimate_tokens(tools: Sequence[Tool], *texts: str) -> int:
    """Roughly the prompt tokens of a request with these tools and messages."""
    block = tool_block(tuple(tools), for_ollama=False)
    return tokens_in(block.size + sum(len(text.encode(errors="replace")) for text in texts))
