"""The messages that open a task."""

import json
from collections.abc import Mapping
from typing import Any, Protocol

from msgspec import Struct

from vakra_engine.agents.protocol import PromptMessage
from vakra_engine.agents.shortening import shorten_history
from vakra_engine.data.records import Task
from vakra_engine.data.rules import Rules
from vakra_engine.scoring.typed import line as typed_line

_PREVIEWED_COLUMNS = 5
_EXAMPLES_HEADING = "Here are worked examples."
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
    """Writes the opening messages of a run's tasks.

    Most chat templates put the tools after the system text, so anything that varies there makes the server
    read them again. What is the same for the whole run therefore goes in the system message, and with the
    `shared` tool order nothing else does.

    Args:
        answers: `typed` asks for an `ANSWER:` line.
        instructions: The text of `--system-prompt`, as `examples` is that of `--examples`.
    """

    def __init__(
        self,
        rules: Rules,
        wording: PromptWording,
        *,
        answers: str = "prose",
        tool_order: str = "ranked",
        instructions: str = "",
        examples: str = "",
    ) -> None:
        self._rules = rules
        self._wording = wording
        self._policy_after_tools = tool_order == "shared"
        self._table_after_tools = rules.shared_prefix_first or tool_order == "shared"
        self._shared_length = _shared_length(wording)
        for_every_task = (
            instructions,
            examples and f"{_EXAMPLES_HEADING}\n\n{examples}",
            typed_line.INSTRUCTION if answers == "typed" else "",
        )
        self._for_every_task = list(filter(None, for_every_task))

    def prompt(self, task: Task, table: Mapping[str, Any] | None) -> Prompt:
        """A task's opening messages. `table` is the preview of capability 1's starting table."""
        system, question = [], task.query
        if table is not None:
            instructions = self._wording.chaining(table)
            if self._table_after_tools:
                question = f"{instructions[self._shared_length :].strip()}\n\n{question}"
                instructions = instructions[: self._shared_length]
            system.append(instructions)
        is_dialogue = task.key.capability_id == 4 and bool(task.history)
        if task.policy.strip() and (is_dialogue or self._rules.policy_on_single_turn):
            policy = self._wording.policy(task.policy)
            if self._policy_after_tools:
                # Not as a second system message: Ollama moves it to the top, and some templates refuse it.
                question = f"{policy.strip()}\n\n{question}"
            else:
                system.append(policy)
        system += self._for_every_task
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
