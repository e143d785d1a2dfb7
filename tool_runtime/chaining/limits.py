"""Limits on what one table, call or session may cost. docs/chaining-tools.md lists these."""

MAX_ROWS = 500_000_000  # the largest published join has about 200 million
MAX_STORED_CELLS = 4_000_000_000
# Steps of SQLite's virtual machine. A query also gets one for each byte of its database.
MAX_QUERY_STEPS = 1_000_000_000
QUERY_STEPS_PER_ROW = 1_000
MAX_SESSION_BYTES = 64 * 2**30
MAX_PATTERN_LENGTH = 10_000
MAX_PATTERN_SETS = 128
MAX_PATTERN_REPEATS = 100_000
PATTERN_SECONDS = 1.0
PATTERN_SECONDS_PER_CHARACTER = 1e-6
LOADED_BYTES = 2**30  # counts a shared base table once for each starting table
LOADED_TABLES = 1024
