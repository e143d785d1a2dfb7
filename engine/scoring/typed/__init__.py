"""Typed answers: reads their last line, and compares its value with gold."""
