"""Readers for what a suite is forged from."""
