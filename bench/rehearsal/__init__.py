"""Runs the oracle on a generated stand-in for the published dataset. See docs/published-benchmark.md."""
