"""SQL endpoints, run in process on read-only SQLite."""

from vakra_engine.tool_runtime.endpoints.source import EndpointTools

__all__ = ["EndpointTools"]
