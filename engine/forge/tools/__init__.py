"""Turns SQL into chains of tool calls and into endpoints."""
