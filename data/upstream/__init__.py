"""Upstream's definitions, read from the user's own copy by parsing it."""

from vakra_engine.data.upstream.chaining import ChainingWording
from vakra_engine.data.upstream.copy import LeaderboardEntry, Upstream, find_upstream
from vakra_engine.data.upstream.prompts import AgentPrompts, JudgePrompts

__all__ = ["AgentPrompts", "ChainingWording", "JudgePrompts", "LeaderboardEntry", "Upstream", "find_upstream"]
