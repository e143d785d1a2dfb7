"""Draws capability 3 walks: sequences of queries (hops), in which each answer is the next one's argument."""

import re
from collections.abc import Sequence
from itertools import pairwise
from random import Random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from vakra_engine.forge.direct_sql import Rows
from vakra_engine.forge.questions import phrases
from vakra_engine.forge.questions.phrases import DescribedValue
from vakra_engine.forge.questions.query import Ask, Condition, Query, lookup, to_sql
from vakra_engine.forge.questions.sampler import Sampler, fields_for
from vakra_engine.forge.questions.single_queries import draw_conditions, possible_fields
from vakra_engine.forge.questions.wording import question
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.records import Attribute, Entity

_ONWARD_ASKS: tuple[Ask, ...] = ("most", "least")
_FINAL_ASKS: tuple[Ask, ...] = ("count", "count", "average", "total", "highest", "most", "least", "names")
_TRIES_FOR_A_HOP = 4
_ENDS_IN_BRACKETS = re.compile(r" \(including that [^()]+\)([?.])$")
_HAS_A_CLAUSE = re.compile(r" (?:among|that has|that was) ")


class Hop(Struct, frozen=True):
    query: Query
    rows: Rows

    @property
    def value(self) -> Any:
        return self.rows[0][0]

    @property
    def noun(self) -> str:
        """The noun for the hop's answer, such as `publisher`."""
        return self.query.entity.noun if self.query.ask in _ONWARD_ASKS else self.query.subject.noun


def draw_walk(sampler: Sampler, length: int) -> list[Hop]:
    """Draws a walk of `length` hops, or as many as the keys allow, and at least two."""
    hops = [_first_hop(sampler)]
    while len(hops) < length - 1 and (hop := _next_hop(sampler, hops, final=False)):
        hops.append(hop)
    while hops:
        if last := _next_hop(sampler, hops, final=True):
            return [*hops, last]
        hops.pop()
    raise Rejected("empty")


def _first_hop(sampler: Sampler) -> Hop:
    starts: list[tuple[Entity, Ask, Attribute]] = []
    for entity in sampler.schema.entities.values():
        groups = [field for field in entity.fields if field.groups]
        starts += [(entity, "value", field) for field in groups if entity.label] * 2
        starts += [(entity, ask, field) for ask in _ONWARD_ASKS for field in fields_for(entity, ask)[:3]]
        starts += [(entity, "commonest", f) for f in groups if entity.noun and phrases.preposition(f)]
    if not starts:
        raise Rejected("empty")
    entity, ask, field = sampler.rng.choice(starts)
    if ask == "value":
        return onward_hop(sampler, lookup(entity, field, sampler.name(entity)))
    count = int(ask != "commonest" and sampler.rng.random() < 0.8)
    return onward_hop(sampler, Query(entity, ask, field, draw_conditions(sampler, entity, field, count)))


def onward_hop(sampler: Sampler, query: Query) -> Hop:
    """Answers a query that a further hop will build on, and so must name exactly one thing or group."""
    field = query.result
    assert field is not None
    # One of two or three values can be guessed, so such hops are kept rare.
    is_easy = sampler.schema.column_of(field).distinct <= 3
    if is_easy and sampler.rng.random() < 0.85:
        raise Rejected("trivial")
    hop = Hop(query, sampler.answer(query, single=True))
    if not sampler.is_clear(field, hop.value):
        raise Rejected("tied")
    return hop


def _next_hop(sampler: Sampler, hops: Sequence[Hop], *, final: bool) -> Hop | None:
    source = hops[-1].query.result
    assert source is not None
    seen = {value for hop in hops for c in hop.query.conditions for value in c.values}
    seen |= {hop.value for hop in hops}
    used = {(hop.query.entity.table, hop.query.field) for hop in hops}
    used |= {(hop.query.entity.table, c.field) for hop in hops for c in hop.query.conditions}
    queries = queries_from(sampler, source, hops[-1].noun, hops[-1].value, final=final)
    fresh = [query for query in queries if (query.entity.table, query.field) not in used or not query.field]
    if hops[-1].query.ask == "value":
        # Nobody asks for the country of a customer's city where a customer has a country.
        direct = {(field.source, field.noun) for field in hops[-1].query.entity.fields}
        fresh = [q for q in fresh if q.ask != "value" or (q.subject.source, q.subject.noun) not in direct]
    if hops[-1].query.ask == "commonest":
        fresh = [query for query in fresh if query.ask not in ("count", "names")]
    for query in sampler.rng.sample(fresh, min(len(fresh), _TRIES_FOR_A_HOP)):
        try:
            hop = Hop(query, sampler.answer(query)) if final else onward_hop(sampler, query)
        except Rejected:
            continue
        if hop.value not in seen:
            return hop
    return None


def queries_from(sampler: Sampler, known: Attribute, noun: str, value: Any, *, final: bool) -> list[Query]:
    """Lists every query whose one argument is `value`, a value of `known` that the question calls `noun`."""
    queries = []
    owner = sampler.schema.named_by(known)
    if owner and owner.label:
        fields = [field for field in owner.fields if final or field.groups]
        queries += [lookup(owner, field, value) for field in fields] * 2
    for entity in sampler.schema.entities.values():
        for field in entity.fields:
            if field.groups and (field.source, field.noun) == (known.source, noun):
                within = (Condition(field, "is", (value,)),)
                for ask in _FINAL_ASKS if final else _ONWARD_ASKS:
                    queries += [
                        Query(entity, ask, asked, within) for asked in possible_fields(entity, ask)[:3]
                    ]
    return queries


def nested_sql(hops: Sequence[Hop]) -> str:
    """Writes the whole walk as one statement, which uses none of the values found on the way."""
    sql = to_sql(hops[0].query)
    for hop in hops[1:]:
        sql = to_sql(hop.query, lambda *_, inner=sql: f"({inner})")
    return sql


def describing(query: Query, phrase: str) -> Query:
    """Replaces a query's one argument with a phrase that describes it, such as `that publisher`."""
    (condition,) = query.conditions
    return replace(query, conditions=(replace(condition, values=(DescribedValue(phrase),)),))


def walk_question(hops: Sequence[Hop], rng: Random) -> str:
    """Words a walk as a question. Two hops fit in one phrase; longer walks get a sentence for each step."""
    sentences: list[str] = []
    last, pending, depth = hops[-1], hops[0].query, 1
    for before, hop in pairwise(hops):
        phrase = phrases.description(pending)
        is_lookup = hop.query.ask == "value"
        # Sentences end on things where they can: "Take the oldest pub", not "Take its style".
        is_good_break = is_lookup and pending.ask != "value" and hop is not last
        if depth == 2 or _HAS_A_CLAUSE.search(phrase) or is_good_break:
            sentences.append(f"{'Then take' if sentences else rng.choice(['Take', 'Consider'])} {phrase}.")
            phrase, depth = f"that {before.noun}", 0
        elif not is_lookup and pending.ask == "value":
            phrase = _shared_with(pending, hop.query, rng)
        pending, depth = describing(hop.query, phrase), depth + 1
    return " ".join([*sentences, _ENDS_IN_BRACKETS.sub(r", including that one\1", question(pending, rng))])


def _shared_with(earlier: Query, onward: Query, rng: Random) -> str:
    """Words the group that `earlier` finds: `the same city as the shop "Elm"`, or `that shop's city`."""
    thing, field = phrases.thing(earlier), earlier.subject
    is_alike = earlier.entity is onward.entity
    if is_alike and thing.startswith("that "):
        return f"{thing}'s {field.noun}"
    if not is_alike and phrases.preposition(field) not in ("in", "on"):
        return phrases.description(earlier)
    if not is_alike or onward.ask in _ONWARD_ASKS:
        return f"the same {field.noun} as {thing}"
    if phrases.preposition(field) in ("from", "by") and rng.random() < 0.5:
        return phrases.description(earlier)
    return f"the same {field.noun} as {thing} (including that {earlier.entity.noun})"
