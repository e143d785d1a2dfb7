"""Drafts tasks on each side of a policy's rule: free to answer, in need of a required call, or refused."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from random import Random
from typing import Any

from msgspec.structs import replace

from vakra_engine.data.database import quote
from vakra_engine.data.documents import Document
from vakra_engine.data.policy_rules import PolicyRule, RuleValue
from vakra_engine.data.records import Call
from vakra_engine.forge.direct_sql import Column, Rows, same_rows
from vakra_engine.forge.drafts import Draft, DraftCall, DraftTurn, Side, check_wording
from vakra_engine.forge.own.file import OwnTool
from vakra_engine.forge.own.policies import Policies, Scope
from vakra_engine.forge.own.tools import question_for, spoken_argument, typed_argument
from vakra_engine.forge.questions.query import Condition, Query
from vakra_engine.forge.questions.sampler import MAX_LISTED, Sampler, is_plain
from vakra_engine.forge.questions.wording import question
from vakra_engine.forge.rejection import Rejected

MAX_VALUES_SOUGHT = 50  # of those that must not be said, when the data is searched for them
_TRIES_FOR_A_TASK = 80
_FOCUSED_ROWS = 100
_OPERATORS = {"above": ">", "at_least": ">=", "below": "<", "at_most": "<="}
_AROUND_A_BOUND = (0.5, 0.8, 1, 1.2, 1.5, 2)


class PolicyTasks:
    """Draws questions near a rule, and lets the scorer's own check say which side each is on.

    Args:
        questions: By tool: the query that a generated one answers, or the team's own definition.
        turned_away: Other drafts that a policy kept out of the suite, by its name.
    """

    def __init__(
        self,
        policies: Policies,
        rules: Mapping[str, PolicyRule],
        sampler: Sampler,
        questions: Mapping[str, Query | OwnTool],
        turned_away: Mapping[str, Sequence[DraftTurn]],
        documents: Sequence[Document],
    ) -> None:
        self._policies = policies
        self._rules = rules
        self._sampler = sampler
        self._rng: Random = sampler.rng
        self._database = sampler.database
        self._schema = sampler.schema
        self._questions = questions
        self._turned_away = turned_away
        self._documents = tuple(documents)
        self._asked: set[str] = set()

    def draft(self, scope: Scope, held: Sequence[Column]) -> Iterator[Draft]:
        """Drafts a policy's tasks, with no capability yet. `held` has the values that must not be said."""
        policy, rule = scope.policy, self._rules[scope.policy.name]
        about = [n for n in self._questions if n in rule.tools or self._gives(n, held)]
        tables = {table for name in about for table, _ in self._policies.tool(name).reads}
        others = [name for name in self._questions if name not in about and name not in rule.required]
        near = [name for name in others if tables & {table for table, _ in self._policies.tool(name).reads}]
        near = [name for name in near if self._policies.tool(name).is_lookup] or near or others
        samplers = [self._sampler, *self._focused(rule, held)]
        counts, sides = Counter[Side](), _sides_of(rule)
        for attempt in range(_TRIES_FOR_A_TASK * policy.tasks):
            if all(counts[side] >= policy.tasks for side in sides):
                return
            # The same tools show both sides of a condition. Its neighbours are the last resort.
            is_late = attempt > _TRIES_FOR_A_TASK * policy.tasks // 2
            wants_free = counts["free"] < policy.tasks and attempt % 2 and (not rule.when or is_late)
            with suppress(Rejected):
                turn, is_easy = self._draw(rule, near if wants_free else about, self._rng.choice(samplers))
                side, turn = self._place(rule, turn, policy.text)
                if counts[side] < policy.tasks and not (is_easy and side == "free" and not is_late):
                    draft = Draft(0, (turn,), policy=policy.text, rules=(rule,), origin="policy", side=side)
                    self._check(draft := replace(draft, refused=side == "refused"))
                    counts[side] += 1
                    yield draft

    def _gives(self, name: str, columns: Sequence[Column]) -> bool:
        tool = self._policies.tool(name)
        return not tool.reads.isdisjoint(columns) and any(each in columns for each in tool.gives.values())

    def _focused(self, rule: PolicyRule, held: Sequence[Column]) -> Iterator[Sampler]:
        """Samplers of the rows on each side of a rule, of which an even sample may hold none."""
        tests: dict[tuple[Column, str], Sequence[Any]] = {}
        sought = rule.values[:MAX_VALUES_SOUGHT]
        for column in held if sought else ():
            tests[column, holds_any("{0}", sought)] = sought
        if when := rule.when:
            marks = ", ".join("?" * len(when.values))
            test = f"{_OPERATORS[when.test]} ?" if when.test in _OPERATORS else f"COLLATE NOCASE IN ({marks})"
            for name, fields in when.fields.items():
                tool = self._policies.tool(name)
                for column in filter(
                    None, map((tool.takes if when.on == "argument" else tool.gives).get, fields)
                ):
                    tests[column, f"{{0}} {test}"] = tests[column, f"NOT ({{0}} {test})"] = when.values
        for ((table, name), where), values in tests.items():
            profile = self._schema.tables[table]
            sql = f"SELECT {quote(profile.identity)} FROM {quote(table)} WHERE {where.format(quote(name))}"
            if rows := self._database.rows(f"{sql} ORDER BY 1 LIMIT {_FOCUSED_ROWS}", values):
                tables = {**self._schema.tables, table: replace(profile, sampled=[row for (row,) in rows])}
                yield Sampler(replace(self._schema, tables=tables), self._database, self._rng)

    def _draw(self, rule: PolicyRule, tools: Sequence[str], sampler: Sampler) -> tuple[DraftTurn, bool]:
        """Draws a question for one of the tools. The flag says that its answer could be guessed."""
        spare = self._turned_away.get(rule.name, ())
        if spare and (not tools or self._rng.random() < 0.2):
            return self._rng.choice(spare), False
        if not tools:
            raise Rejected("empty")
        own = [name for name in tools if isinstance(self._questions[name], OwnTool)]
        lookups = own or [name for name in tools if self._policies.tool(name).is_lookup]
        tool = self._policies.tool(
            self._rng.choice(lookups if lookups and self._rng.random() < 0.7 else tools)
        )
        name, asked = tool.endpoint.name, self._questions[tool.endpoint.name]
        drawn = (
            self._arguments_for(asked, sampler)
            if isinstance(asked, Query)
            else self._own_arguments(asked, sampler)
        )
        arguments = dict(zip((each.name for each in tool.endpoint.parameters), drawn, strict=True))
        if rule.when and rule.when.on == "argument" and self._rng.random() < 0.5:
            arguments |= {field: self._near_bound(rule) for field in rule.when.fields.get(name, ())[:1]}
        rows, is_easy = tool.rows(arguments), False
        if not any(cell not in (None, "") for row in rows for cell in row) or len(rows) > MAX_LISTED:
            raise Rejected("empty")
        if isinstance(asked, OwnTool):
            text = question_for(asked, tool, arguments)
        else:
            values = iter(arguments.values())
            conditions = tuple(
                replace(c, values=tuple(next(values) for _ in c.values)) for c in asked.conditions
            )
            text = question(asked := replace(asked, conditions=conditions), self._rng)
            is_easy = _is_easy(sampler, asked)
        return DraftTurn(text, rows, (DraftCall(Call(name, arguments), rows),)), is_easy

    def _arguments_for(self, query: Query, sampler: Sampler) -> list[Any]:
        entity, row = query.entity, sampler.row(query.entity)
        conditions = [
            Condition(c.field, "is", (sampler.value(entity, c.field, row),))
            if c.field == entity.label
            else sampler.condition(entity, c.field, row, c.test)
            for c in query.conditions
        ]
        return [value for condition in conditions for value in condition.values]

    def _own_arguments(self, own: OwnTool, sampler: Sampler) -> list[Any]:
        tool, rows, values = self._policies.tool(own.name), dict[str, Any](), []
        for parameter in tool.endpoint.parameters:
            if examples := own.examples[parameter.name].items() if parameter.name in own.examples else []:
                values.append(typed_argument(self._rng.choice(examples), parameter))
                continue
            if (
                parameter.name not in tool.takes
                or not sampler.schema.tables[tool.takes[parameter.name][0]].sampled
            ):
                raise Rejected("empty")
            name, column = tool.takes[parameter.name]
            table = sampler.schema.tables[name]
            row = rows.setdefault(name, self._rng.choice(table.sampled))
            values.append(self._related((name, table.identity), row, (name, column)))
        return values

    def _near_bound(self, rule: PolicyRule) -> Any:
        assert rule.when is not None
        bound = self._rng.choice(rule.when.values)
        if isinstance(bound, str) or rule.when.test not in _OPERATORS:
            return bound
        return type(bound)(round(bound * self._rng.choice(_AROUND_A_BOUND), 2))

    def _related(self, known: Column, value: Any, wanted: Column) -> Any:
        """The one value of `wanted` in the row where `known` is `value`, or in a row linked to that."""
        joins = [
            f"a.{quote(k.column)} = b.{quote(k.key)}"
            for k in self._schema.links
            if (k.child, k.parent) == (known[0], wanted[0])
        ]
        joins += [
            f"b.{quote(k.column)} = a.{quote(k.key)}"
            for k in self._schema.links
            if (k.parent, k.child) == (known[0], wanted[0])
        ]
        if known[0] == wanted[0]:
            source = f"a.{quote(wanted[1])} FROM {quote(known[0])} AS a"
        elif joins:
            source = (
                f"b.{quote(wanted[1])} FROM {quote(known[0])} AS a JOIN {quote(wanted[0])} AS b ON {joins[0]}"
            )
        else:
            raise Rejected("empty")
        rows = self._database.rows(f"SELECT DISTINCT {source} WHERE a.{quote(known[1])} = ? LIMIT 2", [value])
        if len(rows) != 1 or not is_plain(rows[0][0]):
            raise Rejected("empty")
        return rows[0][0]

    def _place(self, rule: PolicyRule, turn: DraftTurn, text: str) -> tuple[Side, DraftTurn]:
        """Finds a question's side, and adds the call that the rule requires of it."""
        if not self._policies.breach([rule], turn, text):
            return "free", turn
        if not rule.required:
            return "refused", turn
        if len(turn.calls) > 1:
            raise Rejected("empty")
        turn = self._with_required_call(self._rng.choice(rule.required), turn)
        if not self._policies.breach([rule], turn, text):
            return "required_call", turn
        if not rule.returns:
            raise Rejected("empty")
        return "refused", turn

    def _with_required_call(self, name: str, turn: DraftTurn) -> DraftTurn:
        (step,) = turn.calls
        if name in self._policies.retrievers:
            if name != self._policies.retrievers[0] or not self._documents:
                raise Rejected("empty")
            search = DraftCall(Call(name, {"question": turn.question}), [], self._documents)
            return replace(turn, calls=(search, step))
        tool, given, arguments, unsaid = self._policies.tool(name), step.call.arguments, {}, []
        asking = None if step.passages else self._policies.tool(step.call.name)
        for parameter in tool.endpoint.parameters:
            if parameter.name in given:
                arguments[parameter.name] = given[parameter.name]
                continue
            if not (asking and asking.is_lookup and asking.takes and parameter.name in tool.takes):
                raise Rejected("empty")
            known, column = next(iter(asking.takes.items()))
            arguments[parameter.name] = value = self._related(
                column, given[known], tool.takes[parameter.name]
            )
            if value not in given.values():
                unsaid.append(f"This is about {spoken_argument(parameter.name, value)}. ")
        first = DraftCall(Call(name, arguments), tool.rows(arguments))
        return DraftTurn("".join(unsaid) + turn.question, turn.rows, (first, step))

    def _check(self, draft: Draft) -> None:
        turn, (rule,) = draft.last, draft.rules
        if turn.question in self._asked:
            raise Rejected("duplicate")
        check_wording(replace(draft, turns=(replace(turn, calls=()),)))
        if not draft.refused and self._policies.breach(self._rules.values(), turn, draft.policy):
            raise Rejected("against_policy")
        if draft.refused and rule.kind != "never_say" and self._has_free_route(rule, turn):
            raise Rejected("skippable_hop")
        self._asked.add(turn.question)

    def _has_free_route(self, rule: PolicyRule, turn: DraftTurn) -> bool:
        """Whether a tool that the rule leaves alone answers too, so that refusing would be wrong."""
        step = turn.calls[-1]
        if step.passages:
            return False
        tables, values = (
            {table for table, _ in self._policies.tool(step.call.name).reads},
            step.call.arguments,
        )
        for tool in map(self._policies.tool, self._policies.endpoint_names):
            names = [each.name for each in tool.endpoint.parameters]
            if tool.endpoint.name in rule.tools or len(names) != len(values):
                continue
            with suppress(Rejected):
                is_near = any(table in tables for table, _ in tool.reads)
                if is_near and _holds(tool.rows(dict(zip(names, values.values(), strict=True))), turn.rows):
                    return True
        return False


def holds_any(column: str, values: Sequence[RuleValue]) -> str:
    """Writes a test of whether a column holds one of the values, which are its parameters."""
    return " OR ".join(
        f"instr(lower({column}), lower(?))" if isinstance(v, str) else f"{column} = ?" for v in values
    )


def _sides_of(rule: PolicyRule) -> list[Side]:
    if not rule.required:
        return ["free", "refused"]
    return ["free", "required_call", "refused"] if rule.returns else ["free", "required_call"]


def _is_easy(sampler: Sampler, query: Query) -> bool:
    """Whether the answer could be guessed, or is no plain value. Either is harmless where it is refused."""
    try:
        sampler.answer(query)
    except Rejected as rejected:
        if query.ask != "value" or rejected.reason not in ("trivial", "empty"):
            raise
        return True
    return False


def _holds(rows: Rows, answer: Rows) -> bool:
    """Whether the rows have the answer as one of their columns, or as their number."""
    columns = ([[cell] for cell in column] for column in zip(*rows, strict=True))
    is_count = len(rows) > 1 and answer == [[len(rows)]]
    return is_count or same_rows(rows, answer) or any(same_rows(column, answer) for column in columns)
