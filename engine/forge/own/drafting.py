"""Brings a tasks file into a domain: first the endpoints that it needs, and last its drafts."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from vakra_engine.data.database import quote
from vakra_engine.data.documents import Document
from vakra_engine.data.policy_rules import RuleValue
from vakra_engine.forge.direct_sql import Column, DirectSql
from vakra_engine.forge.drafts import Draft, DraftTurn
from vakra_engine.forge.own.file import OwnCall, OwnTool, TasksFile
from vakra_engine.forge.own.policies import Policies, Scope
from vakra_engine.forge.own.policy_tasks import MAX_VALUES_SOUGHT, PolicyTasks, holds_any
from vakra_engine.forge.own.tasks import OwnTasks
from vakra_engine.forge.own.tools import own_endpoint
from vakra_engine.forge.questions.query import Query, lookup, to_sql
from vakra_engine.forge.questions.sampler import Sampler
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.records import Attribute, Entity, Join, Schema
from vakra_engine.forge.schema.vocabulary import KEYS
from vakra_engine.forge.schema.words import noun_of, plain_words, singular
from vakra_engine.forge.sql_tasks import SqlDrafter
from vakra_engine.forge.tools.query_endpoints import QueryEndpoints, query_named
from vakra_engine.scoring.policy_rules import ColumnValues

_MOST_OTHER_TABLES = 6  # that get lookups, for the free side of a policy that forbids whole tables
_log = logging.getLogger(__name__)


class OwnDrafter:
    """Adds the team's tools to the catalog at once. The methods are in the order in which they are needed."""

    def __init__(
        self,
        file: TasksFile,
        schema: Schema,
        database: DirectSql,
        values: ColumnValues,
        endpoints: QueryEndpoints,
        retrievers: Sequence[str],
        to_sqlite: Callable[[str], str],
    ) -> None:
        self._file = file
        self._schema = schema
        self._database = database
        self._endpoints = endpoints
        self._to_sqlite = to_sqlite
        self._turned_away: dict[str, list[DraftTurn]] = defaultdict(list)
        self._holders: dict[tuple[RuleValue, ...], list[Column]] = {}
        self._tools = {tool.name: tool for tool in file.tools}
        for tool in file.tools:
            endpoints.catalog.add_named(own_endpoint(tool, tool.sql.text(), schema.tables, database))
        self._policies = Policies(
            file.policies, schema.tables, database, values, endpoints.catalog, retrievers
        )

    def check_allowed(self, draft: Draft) -> None:
        """Rejects a draft whose gold goes against a policy, which may then use it as a task of its own."""
        if name := self._policies.broken_by(draft):
            if len(draft.turns) == 1 and draft.last.calls and not draft.policy:
                self._turned_away[name].append(draft.last)
            raise Rejected("against_policy", name)

    def needed_columns(self) -> set[Column]:
        """The columns that must stay with the endpoints, and out of the passages that the forge writes."""
        file, scopes = self._file, self._policies.scopes
        statements = list(map(to_sql, self._named_queries))
        for sql in (task.sql for task in file.tasks if task.sql):
            with suppress(Rejected):  # reported when the task is drafted
                statements.append(self._to_sqlite(sql.text()))
        needed = {column for sql in statements for column in self._database.reads(sql)}
        needed.update(*(self._policies.tool(name).reads for name in self._tools))
        needed.update(*(self._columns_of(scope) for scope in scopes))
        said = {singular(w) for task in file.tasks if task.is_answer_only for w in plain_words(task.question)}
        for table in self._schema.tables.values():
            needed |= {
                (table.name, c.name) for c in table.columns.values() if said & set(map(singular, c.words))
            }
        return needed

    def replaced_columns(self) -> set[Column]:
        """What the team's tools in a policy return. A generated twin would be a way round the rule."""
        named = [
            name
            for name in self._tools
            for scope in self._policies.scopes
            if scope.targets.names(name) or scope.required.names(name)
        ]
        return {column for name in named for column in self._policies.tool(name).gives.values()}

    def add_endpoints(self, served: Schema) -> None:
        """Adds the generated tools that the file names, and lookups on both sides of each policy."""
        for query in self._named_queries:
            self._endpoints.call(replace(query, entity=served.entities[query.entity.table]))
        given = {column for name in self._tools for column in self._policies.tool(name).gives.values()}
        for scope in self._policies.scopes:
            columns = self._columns_of(scope)
            lookups = list(filter(None, (_lookup_of(each, served) for each in columns if each not in given)))
            tables = {table for table, _ in columns} | {query.entity.table for query in lookups}
            tables |= {
                t
                for name in self._tools
                if scope.targets.names(name)
                for t, _ in self._policies.tool(name).reads
            }
            for query in lookups:
                self._endpoints.call(query)
            others = [e for e in served.entities.values() if e.table not in scope.targets.tables]
            self._add_lookups([e for e in others if e.table in tables] or others[:_MOST_OTHER_TABLES], 2)
        is_open = any(task.is_answer_only for task in self._file.tasks)
        if is_open or (
            self._file.tasks and not any(task.sql for task in self._file.tasks) and not self._tools
        ):
            self._add_lookups(served.entities.values(), 1)

    def drafts(
        self, sql: SqlDrafter, sampler: Sampler, documents: Sequence[Document], capabilities: Collection[int]
    ) -> list[Draft]:
        """Drafts the team's tasks and its policies'. The catalog must not grow afterwards."""
        own = OwnTasks(self._policies, sql, self._to_sqlite, documents)
        tasks = [task for task in self._file.tasks if 4 in capabilities or not self._searches(task.calls)]
        written = [own.draft(task) for task in tasks]
        rules = self._policies.final_rules()
        drafts = [own.with_policies(draft, task, rules) for draft, task in zip(written, tasks, strict=True)]
        questions: dict[str, Query | OwnTool] = {**self._endpoints.by_name(), **self._tools}
        for_policies = PolicyTasks(self._policies, rules, sampler, questions, self._turned_away, documents)
        for scope in self._policies.scopes:
            drafts += for_policies.draft(scope, self._held(scope))
        placed = [_placed(draft, capabilities, has_documents=bool(documents)) for draft in drafts]
        kept = [draft for draft in placed if draft.capability_id in capabilities]
        if left_out := len(self._file.tasks) - sum(draft.origin == "own" for draft in kept):
            _log.warning(
                f"{left_out} of your own tasks were left out, as their capability is not being forged."
            )
        return kept

    def _searches(self, calls: Sequence[OwnCall]) -> bool:
        return any(call.tool.text() in self._policies.retrievers for call in calls)

    @cached_property
    def _named_queries(self) -> list[Query]:
        """The generated tools that the file names, which a forging might otherwise not happen to make."""
        entries = [call.tool for task in self._file.tasks for call in task.calls]
        entries += [pattern for scope in self._policies.scopes for pattern in scope.patterns]
        names = dict.fromkeys(entry.text() for entry in entries if entry.text() not in self._tools)
        return [query for name in names if (query := query_named(name, self._schema))]

    def _columns_of(self, scope: Scope) -> list[Column]:
        whole = [
            (name, column) for name in scope.targets.tables for column in self._schema.tables[name].columns
        ]
        return [*scope.columns, *whole, *self._held(scope)]

    def _held(self, scope: Scope) -> list[Column]:
        """The columns with values that a policy keeps out of answers."""
        if scope.policy.kind != "never_say":
            return []
        return [*scope.targets.columns, *self._holding(scope.policy.values)]

    def _holding(self, values: tuple[RuleValue, ...]) -> list[Column]:
        if values not in self._holders:
            self._holders[values] = list(self._find_holders(values[:MAX_VALUES_SOUGHT])) if values else []
        return self._holders[values]

    def _find_holders(self, values: Sequence[RuleValue]) -> Iterator[Column]:
        for table in self._schema.tables.values():
            for name in table.columns:
                sql = f"SELECT 1 FROM {quote(table.name)} WHERE {holds_any(quote(name), values)} LIMIT 1"
                with suppress(Rejected):
                    if self._database.rows(sql, values):
                        yield table.name, name

    def _add_lookups(self, entities: Collection[Entity], count: int) -> None:
        for entity in entities:
            if not entity.label and entity.noun:
                self._endpoints.call(Query(entity, "count", None))
            for field in entity.fields[: count + 1] if entity.label else ():
                self._endpoints.call(lookup(entity, field, ""))


def _placed(draft: Draft, capabilities: Collection[int], *, has_documents: bool) -> Draft:
    """Gives a draft the capability that suits it best, of those being forged."""
    if draft.capability_id:
        return draft
    calls = draft.last.calls
    suited = [3, 2, 4] if len(calls) > 1 else [2, 3, 4]
    if any(step.passages for step in calls):
        suited = [4]
    elif has_documents and (draft.policy or not calls):
        suited.insert(0, 4)
    return replace(draft, capability_id=next((c for c in suited if c in capabilities), 0))


def _lookup_of(column: Column, schema: Schema) -> Query | None:
    """A query for any column, even one that no generated question would ask about, such as a password."""
    table, name = schema.tables[column[0]], column[1]
    words = table.columns[name].words
    is_link = any((link.child, link.column) == column for link in schema.links)
    if is_link or table.columns[name].storage == "other":
        return None
    entity = schema.entities.get(table.name)
    known = [f for f in (entity.fields if entity else ()) if f.source == (table.name, (name,)) and not f.path]
    field = known[0] if known else Attribute(noun_of(words), "detail", table.name, (name,))
    if entity and entity.label and name not in entity.label.columns:
        return None if words[-1] == "id" and table.columns[name].unique else lookup(entity, field, "")
    for link in (link for link in schema.links if link.child == table.name and not (entity and entity.label)):
        if (parent := schema.entities.get(link.parent)) and parent.label:
            path, many = (Join(link.key, link.child, link.column),), not table.columns[link.column].unique
            noun = field.noun if len(words) > 1 or not many else noun_of([*table.words, *words])
            return lookup(parent, Attribute(noun, "detail", table.name, (name,), path, many), "")
    for key in table.columns.values():
        if key.unique and key.name != name and key.words[-1] in KEYS:
            label = Attribute("ID", "number", table.name, (key.name,))
            keyed = Entity(table.name, (entity and entity.noun) or noun_of(table.words), label, ())
            return lookup(keyed, field, "")
    return None
