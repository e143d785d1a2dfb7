"""Decides when and where a request is sent: servers, limits, retries and timeouts."""
