"""Serves tools over MCP, and attaches outside MCP servers. The SDK is slow to import, so it loads on use."""

from vakra_engine.tool_runtime.mcp.attached import attach_servers

__all__ = ["attach_servers"]
