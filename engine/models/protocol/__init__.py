"""Requests, replies and errors as model servers spell them."""
