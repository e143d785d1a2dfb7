"""Agents: the protocol that all follow, and the three that are built in."""

from vakra_engine.agents.protocol import Agent, Episode, PromptMessage

__all__ = ["Agent", "Episode", "PromptMessage"]
