"""Gathers a domain's passages and the facts in them, and draws hops that lead to the facts' subjects."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from vakra_engine.data.database import quote
from vakra_engine.forge.direct_sql import Rows
from vakra_engine.forge.drafts import mentions, states_answer
from vakra_engine.forge.questions.facts import Description, Fact, Names, find_descriptions, find_facts
from vakra_engine.forge.questions.hops import Hop, onward_hop
from vakra_engine.forge.questions.query import Condition, Query, lookup, to_sql
from vakra_engine.forge.questions.sampler import Sampler, fields_for
from vakra_engine.forge.questions.single_queries import draw_conditions
from vakra_engine.forge.questions.withheld import Withheld, write_facts
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.records import Entity
from vakra_engine.forge.sources.passages import SourcePassage

_SUBJECTS_OF_EACH_KIND = 16
_MOST_NAMES = 5_000_000


class PassageFacts:
    """Holds the facts `found` in the user's passages, and those `written` from withheld columns."""

    def __init__(self, sampler: Sampler, passages: Sequence[SourcePassage], withheld: Withheld) -> None:
        self._sampler = sampler
        self._winners: dict[Entity, dict[str, Hop]] = {}
        self.found = find_facts(passages, self.names) if passages else []
        self.descriptions = find_descriptions(passages, self.names) if passages else []
        self.written: list[Fact] = []
        for table, fields in withheld.items():
            entity = sampler.schema.entities[table]
            self.written += write_facts(sampler, entity, fields, self._subjects(entity))
        self.documents = [passage.document for passage in passages]
        self.documents += dict.fromkeys(fact.passage for fact in self.written)

    @cached_property
    def names(self) -> Names:
        """Every name that picks out one row of the whole database."""
        names: dict[str, tuple[Entity, str] | None] = {}
        for entity in self._sampler.schema.named_entities:
            with suppress(Rejected):
                sql = to_sql(Query(entity, "names", None))
                for (name,) in self._sampler.database.rows(sql, limit=_MOST_NAMES):
                    if isinstance(name, str):
                        names[name.lower()] = None if name.lower() in names else (entity, name)
        return {name: meaning for name, meaning in names.items() if meaning}

    def draw_fact(self) -> Fact:
        """Picks a random fact: mostly from the user's own documents, if they hold enough."""
        rng = self._sampler.rng
        use_found = rng.random() < min(0.7, len(self.found) / 20) or not self.written
        if not (facts := self.found if use_found else self.written):
            raise Rejected("empty")
        return rng.choice(facts)

    @cached_property
    def naming_entities(self) -> list[Fact]:
        """The facts whose values name something in the database, so that an endpoint can be asked next."""
        return [fact for fact in self.found if fact.noun and str(fact.value).lower() in self.names]

    def facts_about(self, subject: str, entity: Entity | None) -> list[Fact]:
        return [f for f in (*self.found, *self.written) if (f.subject, f.entity) == (subject, entity)]

    def hop_to(self, entity: Entity, name: str) -> Hop:
        """Draws a hop whose answer is the named thing."""
        sampler = self._sampler
        ways = [
            (child, field)
            for child in sampler.schema.entities.values()
            for field in child.fields
            if child.label and not field.many and sampler.schema.named_by(field) is entity
        ]
        if (winner := self._winners_of(entity).get(name)) and (not ways or sampler.rng.random() < 0.4):
            return winner
        if not ways:
            raise Rejected("empty")
        child, field = sampler.rng.choice(ways)
        members = to_sql(Query(child, "names", None, (Condition(field, "is", (name,)),)))
        (member,) = sampler.rng.choice(sampler.database.answer(f"{members} ORDER BY 1 LIMIT 50"))
        assert child.label is not None
        if not sampler.is_clear(child.label, member):
            raise Rejected("tied")
        return onward_hop(sampler, lookup(child, field, member))

    def check_only_in_documents(self, fact: Fact) -> None:
        cells = self._cells_of(fact.entity, fact.subject, whole_row=not fact.is_withheld)
        if any(mentions(str(cell), fact.value) for cell in cells):
            raise Rejected("in_both_sources")

    def check_description(self, description: Description) -> None:
        """Rejects a description that quotes the database, since the endpoints could then answer it too."""
        cells = self._cells_of(description.entity, description.subject, whole_row=True)
        if any(mentions(description.clause, cell) for cell in cells):
            raise Rejected("in_both_sources")

    def check_only_in_endpoints(self, query: Query, rows: Rows) -> None:
        named = [value for condition in query.conditions for value in condition.values]
        for document in self.documents:
            if states_answer(document.text, rows) and all(mentions(document.text, value) for value in named):
                raise Rejected("in_both_sources")

    def _cells_of(self, entity: Entity | None, name: str, *, whole_row: bool) -> list[Any]:
        """The values that the database holds about a named thing."""
        if not (entity and entity.label):
            return []
        read = self._sampler.database.rows
        rows = [row for field in entity.fields for row in read(to_sql(lookup(entity, field, name)))]
        if whole_row:
            label = " || ' ' || ".join(map(quote, entity.label.columns))
            rows += read(f"SELECT * FROM {quote(entity.table)} WHERE {label} = ?", [name])
        return [cell for row in rows for cell in row if cell is not None]

    def _subjects(self, entity: Entity) -> list[str]:
        subjects = list(self._winners_of(entity))
        for _ in range(_SUBJECTS_OF_EACH_KIND):
            with suppress(Rejected):
                subjects.append(str(self._sampler.name(entity)))
        return sorted(set(subjects))

    def _winners_of(self, entity: Entity) -> dict[str, Hop]:
        """Draws things that rank first or last in some group, each with the hop that finds it."""
        if entity not in self._winners:
            sampler, winners = self._sampler, self._winners.setdefault(entity, {})
            for _ in range(_SUBJECTS_OF_EACH_KIND if (fields := fields_for(entity, "most")) else 0):
                field = sampler.rng.choice(fields)
                with suppress(Rejected):
                    conditions = draw_conditions(sampler, entity, field, 1)
                    query = Query(entity, sampler.rng.choice(("most", "least")), field, conditions)
                    hop = onward_hop(sampler, query)
                    winners[hop.value] = hop
        return self._winners[entity]
