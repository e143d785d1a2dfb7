"""An agent on the OpenAI Agents SDK for `vakra run --agent-command ... --model ...`."""

import asyncio
import json
import os
import sys

from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI


async def main() -> None:
    set_tracing_disabled(True)  # or the SDK sends the suite's text to OpenAI
    task = json.load(sys.stdin)
    model = OpenAIChatCompletionsModel(os.environ["VAKRA_MODEL"], AsyncOpenAI())
    # The engine limits time and turns, so the SDK's own limits are lifted.
    tools = MCPServerStreamableHttp(
        {"url": os.environ["VAKRA_MCP_URL"]}, cache_tools_list=True, client_session_timeout_seconds=None
    )
    async with tools:
        agent = Agent("vakra", model=model, mcp_servers=[tools])
        settings = RunConfig(tool_not_found_behavior="return_error_to_model")
        result = await Runner.run(agent, task["prompt"], max_turns=10_000, run_config=settings)
    print(result.final_output)


asyncio.run(main())
