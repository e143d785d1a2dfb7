"""Token counts before a server has given any."""

from collections.abc import Sequence

from vakra_engine.models.tool_block import tool_block
from vakra_engine.tool_runtime.protocol import Tool

# Schemas and tool results are JSON, which takes more tokens than prose.
_BYTES_PER_TOKEN = 3.5


def tokens_in(size: int) -> int:
    return round(size / _BYTES_PER_TOKEN)


def estimate_tokens(tools: Sequence[Tool], *texts: str) -> int:
    """Roughly the prompt tokens of a request with these tools and messages."""
    block = tool_block(tuple(tools), for_ollama=False)
    return tokens_in(block.size + sum(len(text.encode(errors="replace")) for text in texts))
