"""Builds a suite from a database of your own."""
