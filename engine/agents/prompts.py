"""The messages that open a task."""

import json
from collections.abc import Mapping
from typing import Any, Protocol

from msgspec import Struct

from vakra_engine.agents.protocol import PromptMessage
from vakra_engine.agents.shortening import shorten_history
from vakra_engine.data.records import Task
from vakra_engine.data.rules import Rules

_PREVIEWED_COLUMNS = 5
_CHAINING = """\
Answer the user's question by working on a table with the tools.

Tables stay on the server. A tool that makes a table returns its handle, its number of rows and the first \
three values of each column. To go on working with that table, give its handle to the next tool as \
`data_label`.

Make one call at a time. If a call fails, read the error and correct the call. Once you know the answer, \
reply with it and make no further call.

Starting table: {handle}, with {rows} rows.
Columns: {columns}
First values: {values}"""


class PromptWording(Protocol):
    def chaining(self, preview: Mapping[str, Any]) -> str: ...

    def policy(self, policy: str) -> str: ...


class OwnPromptWording:
    """The project's own prompts, for when there is no copy of upstream to take them from."""

    def chaining(self, preview: Mapping[str, Any]) -> str:
        columns = preview["key_details"]
        return _CHAINING.format(
            handle=preview["handle"],
            rows=preview["num_records"],
            columns=", ".join(column["name"] for column in columns),
            values=json.dumps({c["name"]: c["first_3_values"] for c in columns[:_PREVIEWED_COLUMNS]}),
        )

    def policy(self, policy: str) -> str:
        return f"Answer the user's questions with the tools, and keep to this policy on their use:\n{policy}"


class Prompt(Struct, frozen=True):
    messages: tuple[PromptMessage, ...]
    notes: tuple[str, ...] = ()


class Prompter:
    def __init__(self, rules: Rules, wording: PromptWording) -> None:
        self._rules = rules
        self._wording = wording
        self._shared_length = _shared_length(wording)

    def prompt(self, task: Task, table: Mapping[str, Any] | None) -> Prompt:
        """A task's opening messages. `table` is the preview of capability 1's starting table."""
        system, question = [], task.query
        if table is not None:
            instructions = self._wording.chaining(table)
            if self._rules.shared_prefix_first:
                # Chat templates put tools after the system prompt, so anything that varies there
                # would cost the server its cache of them.
                question = f"{instructions[self._shared_length :].strip()}\n\n{question}"
                instructions = instructions[: self._shared_length]
            system.append(instructions)
        is_dialogue = task.key.capability_id == 4 and bool(task.history)
        if task.policy.strip() and (is_dialogue or self._rules.policy_on_single_turn):
            system.append(self._wording.policy(task.policy))
        history = self._history(task) if is_dialogue else Prompt(())
        opening = [PromptMessage("system", "\n\n".join(system))] if system else []
        return Prompt((*opening, *history.messages, PromptMessage("user", question)), history.notes)

    def _history(self, task: Task) -> Prompt:
        whole = [(turn.query, str(turn.answer) if turn.answer else "") for turn in task.history]
        kept = shorten_history(whole) if self._rules.shortens_long_text else whole
        messages = []
        for query, answer in kept:
            messages.append(PromptMessage("user", query))
            if answer:
                messages.append(PromptMessage("assistant", answer))
        if kept == whole:
            return Prompt(tuple(messages))
        before, after = (sum(len(query) + len(answer) for query, answer in turns) for turns in (whole, kept))
        return Prompt(
            tuple(messages), (f"The history was shortened from {before:,} to {after:,} characters.",)
        )


def _shared_length(wording: PromptWording) -> int:
    """The length of the whole paragraphs that open capability 1's instructions for every table."""
    before_table = wording.chaining({"handle": "\0", "num_records": 0, "key_details": []}).partition("\0")[0]
    return max(0, before_table.rfind("\n\n"))
