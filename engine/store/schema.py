"""The layout of a run's SQLite file."""

from pathlib import Path

from vakra_engine.data.helpers.errors import VakraError, refuse_newer_format

STORE_FILE = "run.sqlite"
LOCK_FILE = ".lock"
STORE_FORMAT = 2
APPLICATION_ID = int.from_bytes(b"VAKR")

# `results` is kept narrow, so that a report scans it without touching a trajectory.
# Its verdict columns are null while a trajectory is unscored, as on a split without gold.
# An earlier attempt without a task is what the trajectories cut off by a stop had used.
_FORMAT_1 = f"""
PRAGMA application_id = {APPLICATION_ID};
CREATE TABLE run (id INTEGER PRIMARY KEY CHECK (id = 1), info BLOB NOT NULL);
CREATE TABLE results (
    id INTEGER PRIMARY KEY,
    capability_id INTEGER NOT NULL, domain TEXT NOT NULL, uuid TEXT NOT NULL, trial INTEGER NOT NULL,
    ending TEXT NOT NULL, calls INTEGER NOT NULL, repairs INTEGER NOT NULL, requests INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, cost REAL, duration_s REAL NOT NULL,
    outcome TEXT, matched INTEGER, cause TEXT, tag TEXT, judged INTEGER,
    hops INTEGER, chain_length INTEGER, family TEXT, source_mix TEXT, policy_form TEXT, should_refuse INTEGER,
    judge_input_tokens INTEGER, judge_output_tokens INTEGER, judge_cost REAL,
    UNIQUE (capability_id, domain, uuid, trial)
);
CREATE TABLE texts (id INTEGER PRIMARY KEY, query TEXT NOT NULL, answer TEXT NOT NULL);
CREATE TABLE trajectories (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE verdicts (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE earlier_attempts (
    capability_id INTEGER, domain TEXT, uuid TEXT, trial INTEGER,
    ending TEXT NOT NULL, requests INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, cost REAL
);
CREATE TRIGGER keep_what_was_spent BEFORE DELETE ON results BEGIN
    INSERT INTO earlier_attempts VALUES (old.capability_id, old.domain, old.uuid, old.trial,
        old.ending, old.requests, old.input_tokens, old.output_tokens, old.cost);
    DELETE FROM texts WHERE id = old.id;
    DELETE FROM trajectories WHERE id = old.id;
    DELETE FROM verdicts WHERE id = old.id;
END;
"""
# The columns that format 2 adds to `results`, each with its type and what older rows hold.
ADDED_COLUMNS = {
    "cached_tokens": ("INTEGER NOT NULL", "0"),
    "reasoning_tokens": ("INTEGER NOT NULL", "0"),
    "prompt_s": ("REAL NOT NULL", "0.0"),
    "generation_s": ("REAL NOT NULL", "0.0"),
    "load_s": ("REAL NOT NULL", "0.0"),
    "answer_form": ("TEXT", "NULL"),
    "awaits_judge": ("INTEGER", "NULL"),
}
_ADD_COLUMNS = "".join(
    f"ALTER TABLE results ADD COLUMN {name} {kind} DEFAULT {value};"
    for name, (kind, value) in ADDED_COLUMNS.items()
)
# `shown` has, for each result, the digests of its messages and tools. Each of those is once in `parts`.
_FORMAT_2 = f"""
{_ADD_COLUMNS}
CREATE TABLE shown (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE parts (digest INTEGER NOT NULL UNIQUE, body BLOB NOT NULL);
CREATE TRIGGER forget_what_was_shown BEFORE DELETE ON results BEGIN
    DELETE FROM shown WHERE id = old.id;
END;
"""


def migration(version: int) -> str:
    """The script that updates a store of that format, or with 0 an empty file. It does not commit."""
    steps = "".join((_FORMAT_1, _FORMAT_2)[version:])
    return f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {STORE_FORMAT};"


def check_format(path: Path, application_id: int, version: int) -> None:
    if application_id != APPLICATION_ID or version < 1:
        raise VakraError(f"{path} is not a vakra-engine run.", "Choose another folder.")
    refuse_newer_format(path, "run", version, STORE_FORMAT)
