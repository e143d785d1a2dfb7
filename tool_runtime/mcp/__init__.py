"""MCP both ways. The SDK is slow to import, so it loads only when a server is attached or run."""

from vakra_engine.tool_runtime.mcp.attached import attach_servers

__all__ = ["attach_servers"]
