"""Runs an agent that is a command. The server is slow to import, so it loads on use."""

from vakra_engine.agents.command.process import check_command

__all__ = ["check_command"]
