"""A LangGraph agent for `vakra run --agent-command ... --model ...`."""

import asyncio
import json
import os
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI
from langsmith import tracing_context


async def main() -> None:
    task = json.load(sys.stdin)
    server = {"transport": "streamable_http", "url": os.environ["VAKRA_MCP_URL"]}
    tools = await MultiServerMCPClient({"vakra": server}).get_tools()
    model = ChatOpenAI(model=os.environ["VAKRA_MODEL"], use_responses_api=False)
    agent = create_agent(model, tools)
    with tracing_context(enabled=False):  # or LangSmith may be sent the suite's text
        state = await agent.ainvoke({"messages": task["prompt"]}, {"recursion_limit": 10_000})
    print(state["messages"][-1].text)


asyncio.run(main())
