"""Reads an answer's text and decides, where a program can, whether it states the gold values."""
