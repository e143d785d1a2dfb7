"""The formats of requests, replies and errors that model servers use."""
