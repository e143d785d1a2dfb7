"""Resolves the tools, tables and columns that policies name into rules, and checks drafts against them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.policy_rules import PolicyRule, RuleCondition, RuleValue
from vakra_engine.forge.direct_sql import Column, DirectSql, Rows
from vakra_engine.forge.drafts import Draft, DraftCall, DraftTurn
from vakra_engine.forge.own.entries import Entry
from vakra_engine.forge.own.file import OwnCondition, OwnPolicy
from vakra_engine.forge.schema.tables import TableProfile
from vakra_engine.forge.tools.catalog import CatalogBuilder
from vakra_engine.forge.tools.endpoint_columns import EndpointColumns
from vakra_engine.scoring.policy_rules import Breach, CheckedCall, ColumnValues, Conduct, find_breach, meets


class Selection(Struct, frozen=True):
    """What a list of names stands for."""

    patterns: list[Entry]  # of tools' names
    tables: list[str]
    columns: list[Column]

    def names(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern.text()) for pattern in self.patterns)

    def is_read_in(self, reads: Iterable[Column]) -> bool:
        return any(column in self.columns or column[0] in self.tables for column in reads)


class Scope(Struct, frozen=True):
    """A policy, with its names looked up in the database."""

    policy: OwnPolicy
    targets: Selection
    required: Selection
    tested: list[Column]  # where `when` names a column, and not an argument or a key

    @property
    def columns(self) -> list[Column]:
        return [*self.targets.columns, *self.tested, *self.required.columns]

    @property
    def patterns(self) -> list[Entry]:
        return [*self.targets.patterns, *self.required.patterns]


class Policies:
    """A domain's own policies. Rules follow the catalog, so they are final only once that is."""

    def __init__(
        self,
        policies: Sequence[OwnPolicy],
        tables: Mapping[str, TableProfile],
        database: DirectSql,
        values: ColumnValues,
        catalog: CatalogBuilder,
        retrievers: Sequence[str],
    ) -> None:
        self.retrievers = retrievers
        self._tables = tables
        self._database = database
        self._values = values
        self._catalog = catalog
        self._tools: dict[str, EndpointColumns] = {}
        self.scopes = [self._scope(policy) for policy in policies]

    def tool(self, name: str) -> EndpointColumns:
        if name not in self._tools:
            self._tools[name] = EndpointColumns(self._catalog.by_name[name], self._tables, self._database)
        return self._tools[name]

    @property
    def endpoint_names(self) -> list[str]:
        return sorted(self._catalog.by_name)

    def final_rules(self) -> dict[str, PolicyRule]:
        """Each policy's rule over the whole catalog, by name. A name that fits nothing is an error."""
        names = [*self.endpoint_names, *self.retrievers]
        rules = {scope.policy.name: self._rule(scope, names) for scope in self.scopes}
        for scope in self.scopes:
            self._check_names(scope, rules[scope.policy.name], names)
        return rules

    def breach(self, rules: Iterable[PolicyRule], turn: DraftTurn, policy: str = "") -> Breach | None:
        """How a turn's gold would break one of the rules, if it would."""
        calls = [CheckedCall(at, step.call, self._result(step)) for at, step in enumerate(turn.calls)]
        return find_breach(
            rules, Conduct(calls, _text(turn.rows), f"{turn.question}\n{policy}"), self._values
        )

    def broken_by(self, draft: Draft) -> str | None:
        """The name of a policy that a draft's gold goes against, if there is one."""
        for scope in self.scopes:
            if draft.sql and self._chain_breaks(scope, draft):
                return scope.policy.name
            for turn in draft.turns[:-1] if draft.refused else draft.turns:
                rule = self._rule(scope, [step.call.name for step in turn.calls])
                if self.breach([rule], turn):
                    return scope.policy.name
        return None

    def _chain_breaks(self, scope: Scope, draft: Draft) -> bool:
        reads, when = self._database.reads(draft.sql), scope.policy.when
        if when is None:
            return scope.policy.kind != "never_say" and scope.targets.is_read_in(reads)
        condition = RuleCondition(when.on, {}, when.test, tuple(each.value() for each in when.values))
        cells = [cell for row in draft.last.rows for cell in row]
        if when.on == "argument":
            cells = [call.arguments.get("value") for call in draft.chains[0].calls]
        return not reads.isdisjoint(scope.tested) and any(meets(condition, cell) for cell in cells)

    def _result(self, step: DraftCall) -> Any:
        if step.call.name not in self._catalog.by_name:
            return step.rows
        return {key: [row[at] for row in step.rows] for at, key in enumerate(self.tool(step.call.name).keys)}

    def _rule(self, scope: Scope, names: Sequence[str]) -> PolicyRule:
        policy, targets = scope.policy, scope.targets
        endpoints = {name: self.tool(name) for name in names if name in self._catalog.by_name}
        required = [
            n for n in names if scope.required.names(n) or _looks_up(endpoints.get(n), scope.required)
        ]
        tools = [
            name
            for name in names
            if name not in required
            and (
                (policy.when and not policy.targets)
                or targets.names(name)
                or (name in endpoints and targets.is_read_in(endpoints[name].reads))
            )
        ]
        when = None
        if policy.when:
            fields = {
                name: _tested(scope, policy.when, endpoints[name]) for name in tools if name in endpoints
            }
            fields = {name: tested for name, tested in fields.items() if tested}
            values = tuple(each.value() for each in policy.when.values)
            tools, when = list(fields), RuleCondition(policy.when.on, fields, policy.when.test, values)
        columns = tuple(targets.columns) if policy.kind == "never_say" else ()
        return PolicyRule(
            policy.name,
            policy.kind,
            tuple(tools),
            when,
            tuple(required),
            policy.returns,
            policy.values,
            columns,
        )

    def _scope(self, policy: OwnPolicy) -> Scope:
        targets, required = self._selection(policy.targets), self._selection(policy.required)
        if policy.kind == "never_say":
            for entry in policy.targets:
                self._check_readable(entry, self._columns_named(entry.text()))
        if required.tables:
            raise VakraError(
                f"{policy.place}: `require` names the whole table {required.tables[0]}.",
                "Name a tool, or the column that must be looked up.",
            )
        field = policy.when.field if policy.when else None
        tested = self._columns_named(field.text()) if field and "." in field.text() else []
        if field and "." in field.text() and not tested:
            raise self._unknown_column(field)
        return Scope(policy, targets, required, tested)

    def _selection(self, entries: Sequence[Entry]) -> Selection:
        selection = Selection([], [], [])
        tables = {name.lower(): name for name in self._tables}
        for entry in entries:
            name = entry.text()
            if name in self._catalog.by_name:
                selection.patterns.append(entry)
            elif (table := tables.get(name.lower().removesuffix(".*"))) is not None:
                selection.tables.append(table)
            elif columns := self._columns_named(name):
                selection.columns.extend(columns)
            else:
                selection.patterns.append(entry)
        return selection

    def _columns_named(self, name: str) -> list[Column]:
        """The columns that `table.column` names, or that a bare name does in any table."""
        return [
            (table.name, column)
            for table in self._tables.values()
            for column in table.columns
            if name.lower() in (column.lower(), f"{table.name}.{column}".lower())
        ]

    def _column_names(self) -> Iterator[str]:
        return (f"{table.name}.{column}" for table in self._tables.values() for column in table.columns)

    def _unknown_column(self, entry: Entry) -> VakraError:
        return entry.error(
            f"there is no column `{entry.text()}`", suggest(entry.text(), self._column_names())
        )

    def _check_readable(self, entry: Entry, columns: Sequence[Column]) -> None:
        if not columns:
            raise self._unknown_column(entry)
        try:
            for column in columns:
                self._values.of(*column)
        except VakraError as error:
            raise entry.error(error.problem.rstrip("."), error.next_step) from error

    def _check_names(self, scope: Scope, rule: PolicyRule, names: Sequence[str]) -> None:
        policy = scope.policy
        for pattern in scope.patterns:
            if not any(fnmatchcase(name, pattern.text()) for name in names):
                known = [*names, *self._tables, *self._column_names()]
                problem = f"there is no tool, table or column `{pattern.text()}`"
                raise pattern.error(problem, suggest(pattern.text(), known))
        if policy.required and not rule.required:
            entry = policy.required[0]
            raise entry.error(f"no tool looks up `{entry.text()}`", "Write one under `tools`.")
        if not policy.when:
            return
        field, is_argument = policy.when.field, policy.when.on == "argument"
        if not rule.tools:
            chosen = [
                self.tool(n) for n in self._catalog.by_name if not policy.targets or scope.targets.names(n)
            ]
            offered = {name for tool in chosen for name in _field_names(policy.when, tool)}
            raise field.error(
                f"no tool{' named here' * bool(policy.targets)} has the {policy.when.on} `{field.text()}`",
                "Write such a tool under `tools`." if scope.tested else suggest(field.text(), offered),
            )
        assert rule.when is not None
        for name, fields in rule.when.fields.items():
            tool = self.tool(name)
            columns = [(tool.takes if is_argument else tool.gives).get(each) for each in fields]
            kinds: list[str] = [
                self._tables[table].columns[column].storage for table, column in filter(None, columns)
            ]
            kinds += [p.type for p in tool.endpoint.parameters if is_argument and p.name in fields]
            _check_comparable(policy.when, kinds)


def _check_comparable(when: OwnCondition, kinds: Sequence[str]) -> None:
    """Refuses a test that could never hold, such as a number against `$5,000`."""
    is_numeric = not {"integer", "real", "number"}.isdisjoint(kinds)
    for entry in when.values:
        value: RuleValue = entry.value()
        if is_numeric and isinstance(value, str):
            problem = f"`{when.field.text()}` holds numbers, and {value!r} is not one"
            raise entry.error(problem, "Write it without quotes, separators or a unit.")
        if "date" in kinds and not when.test.startswith("is") and not isinstance(value, str):
            raise entry.error(f"`{when.field.text()}` holds dates", "Write one like 2024-01-31.")


def _field_names(when: OwnCondition, tool: EndpointColumns) -> list[str]:
    return [each.name for each in tool.endpoint.parameters] if when.on == "argument" else tool.keys


def _tested(scope: Scope, when: OwnCondition, tool: EndpointColumns) -> tuple[str, ...]:
    if not scope.tested:
        return tuple(name for name in _field_names(when, tool) if name.lower() == when.field.text().lower())
    if tool.reads.isdisjoint(scope.tested):
        return ()
    columns = tool.takes if when.on == "argument" else tool.gives
    return tuple(name for name, column in columns.items() if column in scope.tested)


def _looks_up(tool: EndpointColumns | None, wanted: Selection) -> bool:
    if tool is None or not wanted.is_read_in(tool.reads):
        return False
    return tool.is_lookup and wanted.is_read_in(tool.gives.values())


def _text(rows: Rows) -> str:
    return "; ".join(str(cell) for row in rows for cell in row if cell is not None)
