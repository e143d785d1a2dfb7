"""A Pydantic AI agent for `vakra run --agent-command ... --model ...`. It sends no traces unless told to."""

import json
import os
import sys

from pydantic_ai import Agent, ModelRequest, ModelResponse, TextPart, UsageLimits, UserPromptPart
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel

*earlier, question = json.load(sys.stdin)["prompt"]
history = [
    ModelRequest([UserPromptPart(each["content"])])
    if each["role"] == "user"
    else ModelResponse([TextPart(each["content"])])
    for each in earlier
    if each["role"] != "system"
]
agent = Agent(
    OpenAIChatModel(os.environ["VAKRA_MODEL"]),
    instructions=[each["content"] for each in earlier if each["role"] == "system"],
    toolsets=[MCPToolset(os.environ["VAKRA_MCP_URL"], tool_error_behavior="failed", init_timeout=None)],
    retries=10_000,
)
# The engine limits time and turns, so the framework's own limits are lifted.
result = agent.run_sync(
    question["content"], message_history=history, usage_limits=UsageLimits(request_limit=None)
)
print(result.output)
