"""Runs the demo, which needs no key or model server."""
