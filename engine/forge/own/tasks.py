"""Drafts the tasks that a team wrote. A fault in one is an error that names its line, never a rejection."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from vakra_engine.data.catalog import Parameter
from vakra_engine.data.documents import Document
from vakra_engine.data.helpers.errors import suggest
from vakra_engine.data.policy_rules import PolicyRule
from vakra_engine.data.records import Call
from vakra_engine.forge.direct_sql import Rows, check_answer, same_rows
from vakra_engine.forge.drafts import Draft, DraftCall, DraftTurn, states_answer
from vakra_engine.forge.own.file import OwnCall, OwnTask
from vakra_engine.forge.own.policies import Policies
from vakra_engine.forge.own.tools import typed_argument
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.sql_tasks import SqlDrafter
from vakra_engine.scoring.gold import excerpt

_SEARCH = (Parameter("question"),)


class OwnTasks:
    def __init__(
        self,
        policies: Policies,
        sql: SqlDrafter,
        to_sqlite: Callable[[str], str],
        documents: Sequence[Document],
    ) -> None:
        self._policies = policies
        self._sql = sql
        self._to_sqlite = to_sqlite
        self._documents = tuple(documents)

    def draft(self, task: OwnTask) -> Draft:
        """Drafts a task without its policies. Its capability is 0 unless the file gives one."""
        draft = Draft(0, (DraftTurn(task.question, task.answer or []),))
        try:
            if task.sql:
                tree, rows = self._sql.run(self._to_sqlite(task.sql.text()))
                draft = self._sql.draft(task.question, task.capability or 0, tree, rows)
            elif task.calls:
                draft = Draft(0, (self._turn(task),))
        except Rejected as rejected:
            raise (task.sql or task.entry).error(rejected.explanation, rejected.mend) from rejected
        if task.answer and not same_rows(_loosely(task.answer), _loosely(draft.last.rows)):
            written, found = excerpt(repr(task.answer)), excerpt(repr(draft.last.rows))
            raise task.entry.error(
                f"`answer` is {written}, but the data gives {found}",
                "Mend one of them, or keep only one.",
            )
        capability = task.capability or 0
        return replace(
            draft, capability_id=capability, origin="own", refused=task.refuse, place=task.entry.place
        )

    def with_policies(self, draft: Draft, task: OwnTask, rules: Mapping[str, PolicyRule]) -> Draft:
        text, own = (
            "\n".join(each.text for each in task.policies),
            [rules[each.name] for each in task.policies],
        )
        if not task.refuse and (breach := self._policies.breach(own, draft.last, text)):
            raise task.entry.error(
                f"the task's gold breaks policy `{breach.rule.name}`: {breach.detail.rstrip('.')}",
                "Write `refuse: true`, give `calls` that keep the policy, or list the `policies` that apply.",
            )
        return replace(draft, policy=text, rules=tuple(own))

    def _turn(self, task: OwnTask) -> DraftTurn:
        steps: list[DraftCall] = []
        for written in reversed(task.calls):
            call = self._call(written)
            if call.name in self._policies.retrievers:
                steps.insert(0, self._search(task, written, call, steps))
            else:
                rows = self._policies.tool(call.name).rows(call.arguments)
                steps.insert(0, DraftCall(call, rows if steps else check_answer(rows)))
        return DraftTurn(task.question, steps[-1].rows, tuple(steps))

    def _call(self, written: OwnCall) -> Call:
        name, names = written.tool.text(), [*self._policies.endpoint_names, *self._policies.retrievers[:1]]
        if name not in names:
            raise written.tool.error(f"there is no tool `{name}`", suggest(name, names))
        is_search = name in self._policies.retrievers
        parameters = _SEARCH if is_search else self._policies.tool(name).endpoint.parameters
        known = [parameter.name for parameter in parameters]
        for argument, entry in written.arguments.items():
            if argument not in known:
                raise entry.error(f"{name} has no argument `{argument}`", suggest(argument, known))
        if missing := [each for each in known if each not in written.arguments]:
            raise written.tool.error(
                f"{name} needs `{missing[0]}`", f"Add `arguments: {{{missing[0]}: ...}}`."
            )
        return Call(
            name, {each.name: typed_argument(written.arguments[each.name], each) for each in parameters}
        )

    def _search(self, task: OwnTask, written: OwnCall, call: Call, later: Sequence[DraftCall]) -> DraftCall:
        """A search must find a passage with the answer or, where it can, with the next call's arguments."""
        if not self._documents:
            raise written.tool.error(f"{call.name} has no documents to search", "Give them with --documents.")
        if later or task.refuse:
            sought = [list(later[0].call.arguments.values())] if later else []
            holding = tuple(each for each in self._documents if states_answer(each.text, sought))
            return DraftCall(call, [], holding or self._documents)
        if task.answer is None:
            raise task.entry.error("the last call is a search, so the task needs its `answer`", "Add it.")
        if not (holding := tuple(each for each in self._documents if states_answer(each.text, task.answer))):
            raise task.entry.error(
                "no passage holds the task's `answer`", "Spell it as the document does, or remove `calls`."
            )
        return DraftCall(call, task.answer, holding)


def _loosely(rows: Rows) -> list[list[Any]]:
    """Rows in which a number and its text are the same, since YAML does not tell them apart."""
    return [[_number_or_text(cell) for cell in row] for row in rows]


def _number_or_text(cell: Any) -> Any:
    try:
        return float(cell) if str(cell)[-1:].isdecimal() else str(cell).strip()
    except ValueError:
        return str(cell).strip()
