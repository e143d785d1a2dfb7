"""Why a candidate task is left out of a suite."""

from typing import Literal

Reason = Literal[
    "empty", "tied", "given_away", "trivial", "mixed_units", "untidy_values", "too_many_rows", "duplicate",
    "echoes_tool", "skippable_hop", "against_policy", "no_question", "not_a_span", "in_both_sources",
    "not_retrieved", "not_read_only", "not_repeatable", "sql_error", "too_slow", "not_translatable",
    "too_many_calls", "tools_disagree", "left_out", "dialects_differ",
]  # fmt: skip

EXPLANATIONS: dict[Reason, str] = {
    "empty": "the answer is empty, or a value is missing or unclear",
    "tied": "the answer depends on how a tie is broken",
    "given_away": "the question states its own answer",
    "trivial": "the answer can be guessed, or a condition changes nothing",
    "mixed_units": "it compares or adds values in different units",
    "untidy_values": "the way that a column is stored makes the answer wrong",
    "too_many_rows": "the answer is too long",
    "duplicate": "another task asks the same",
    "echoes_tool": "the question repeats the tool's name",
    "skippable_hop": "a hop can be left out",
    "against_policy": "its gold would break one of your policies",
    "no_question": "the model wrote no question that stands alone",
    "not_a_span": "the model's answer is not a short span of the passage",
    "in_both_sources": "both the documents and the database hold the fact",
    "not_retrieved": "the retriever does not find the passage",
    "not_read_only": "the SQL does more than read",
    "not_repeatable": "the SQL depends on the clock or on chance",
    "sql_error": "the SQL fails on this database",
    "too_slow": "the SQL does not finish within its limit",
    "not_translatable": "the tools cannot express the SQL",
    "too_many_calls": "the chain needs more than 12 calls",
    "tools_disagree": "the tools do not give the SQL's answer",
    "left_out": "the SQL reads a table or column that is not in the suite",
    "dialects_differ": "SQLite does not give the answer that the source database gives",
}
_MENDS: dict[Reason, str] = {
    "empty": "Ask about something that the data holds.",
    "tied": "Add a further key to ORDER BY.",
    "untidy_values": "Mend the data, or convert the column in the SQL.",
    "too_many_rows": "Narrow the question.",
    "duplicate": "Remove one of them.",
    "not_retrieved": "Word the retriever's question more like the passage.",
    "not_read_only": "Write one SELECT statement.",
    "not_repeatable": "Write the date or the value out.",
    "sql_error": "Mend the SQL.",
    "left_out": "Keep that table or column in the suite, or remove what needs it.",
}


class Rejected(Exception):
    """`detail` says more than the reason, such as which column is at fault."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason)
        self.reason: Reason = reason
        self.detail = detail

    @property
    def explanation(self) -> str:
        return explain(self.reason, self.detail)

    @property
    def mend(self) -> str:
        """The next step for someone who wrote the task."""
        return _MENDS.get(self.reason, "Simplify the SQL, or give the task only its `answer`.")


def explain(reason: Reason, detail: str) -> str:
    return f"{EXPLANATIONS[reason]} ({detail})" if detail else EXPLANATIONS[reason]
