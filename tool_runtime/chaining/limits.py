"""What one table, call or session may cost. docs/chaining-tools.md lists these."""

MAX_ROWS = 20_000_000
MAX_STORED_CELLS = 250_000_000
MAX_QUERY_STEPS = 1_000_000_000  # of SQLite's virtual machine
MAX_SESSION_BYTES = 2 * 2**30
MAX_LIST_CHARACTERS = 256_000_000
MAX_PATTERN_LENGTH = 10_000
MAX_PATTERN_SETS = 128
MAX_PATTERN_REPEATS = 100_000
PATTERN_SECONDS = 1.0
PATTERN_SECONDS_PER_CHARACTER = 1e-6
LOADED_BYTES = 2**30  # counts a shared base table once for each starting table
LOADED_TABLES = 1024
