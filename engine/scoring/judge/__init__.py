"""Asks a model to decide the checks that the scoring rules leave undecided."""
