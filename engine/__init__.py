"""Runs tool-calling agents on VAKRA-format suites, scores them by replay and explains their failures."""
