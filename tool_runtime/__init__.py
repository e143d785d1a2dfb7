"""Tool sessions: the one path for live runs, replay, the MCP server and the explorer."""
