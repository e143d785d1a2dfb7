"""Why a candidate task is left out of a suite."""

from typing import Literal

Reason = Literal[
    "empty", "tied", "given_away", "trivial", "too_many_rows", "duplicate", "echoes_tool", "skippable_hop",
    "in_both_sources", "not_retrieved", "not_read_only", "not_repeatable", "sql_error", "too_slow",
    "not_translatable", "too_many_calls", "tools_disagree",
]  # fmt: skip

EXPLANATIONS: dict[Reason, str] = {
    "empty": "the answer is empty, or a value is missing or unclear",
    "tied": "the answer depends on how a tie is broken",
    "given_away": "the question states its own answer",
    "trivial": "the answer can be guessed, or a condition changes nothing",
    "too_many_rows": "the answer is too long",
    "duplicate": "another task asks the same",
    "echoes_tool": "the question repeats the tool's name",
    "skippable_hop": "a hop can be left out",
    "in_both_sources": "both the documents and the endpoints hold the fact",
    "not_retrieved": "the retriever does not find the passage",
    "not_read_only": "the SQL does more than read",
    "not_repeatable": "the SQL depends on the clock or on chance",
    "sql_error": "the SQL fails on this database",
    "too_slow": "the SQL does not finish within its limit",
    "not_translatable": "the tools cannot express the SQL",
    "too_many_calls": "the chain needs more than 12 calls",
    "tools_disagree": "the tools do not give the SQL's answer",
}


class Rejected(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason: Reason = reason
