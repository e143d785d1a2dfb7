"""Draws the queries of capabilities 1 and 2, which one statement answers."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from vakra_engine.forge.questions.phrases import preposition
from vakra_engine.forge.questions.query import Ask, Condition, Query, Test, lookup, to_sql
from vakra_engine.forge.questions.sampler import Sampler, fields_for
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.records import Attribute, Entity

CHAIN_ASKS: dict[Ask, int] = {
    "value": 2, "names": 3, "count": 4, "total": 2, "average": 3, "highest": 1, "lowest": 1, "most": 3,
    "least": 2, "variety": 1, "share": 4, "gap": 4,
}  # fmt: skip
LONG_CHAIN_ASKS: dict[Ask, int] = {"share": 1, "gap": 1}
ENDPOINT_ASKS: dict[Ask, int] = {**CHAIN_ASKS, "value": 4, "share": 2, "gap": 1, "commonest": 2}
_WITHOUT_FIELD = ("names", "count", "share", "gap")
_ONE_SIDED: tuple[Test, ...] = ("above", "below")


def possible_fields(entity: Entity, ask: Ask) -> list[Attribute | None]:
    """The fields that this kind of question can be about. None means the things themselves."""
    fields: list[Attribute | None] = [*fields_for(entity, ask)]
    if not entity.noun:
        is_about_something = any(field.kind == "name" for field in entity.fields)
        # Sales that are split by something unnamed can be added up, but have no clear extreme or mean.
        unclear = fields_for(entity, "total") if ask not in ("total", "value") else []
        return [f for f in fields if f not in unclear] if is_about_something and ask != "gap" else []
    if not entity.label and ask in ("value", "names"):
        return []
    can_narrow = any(field.groups or field.ordered for field in entity.fields)
    return [*fields, None] if ask in _WITHOUT_FIELD and can_narrow else fields


def draw_query(sampler: Sampler, asks: Mapping[Ask, int], sizes: Sequence[int]) -> Query:
    """Draws a random query with as many conditions as one of `sizes`, or as many as the data allows."""
    rng = sampler.rng
    choices = [(e, ask) for e in sampler.schema.entities.values() for ask in asks if possible_fields(e, ask)]
    if not choices:
        raise Rejected("empty")
    # Tables with more to say get more of the questions.
    weights = [asks[ask] * min(len(entity.fields), 6) * (2 if entity.noun else 1) for entity, ask in choices]
    ((entity, ask),) = rng.choices(choices, weights)
    field = rng.choice(possible_fields(entity, ask))
    if not entity.noun:
        return Query(entity, ask, field, _measurement_conditions(sampler, entity, every=ask == "value"))
    if ask == "value" and field:
        return lookup(entity, field, sampler.name(entity))
    count = max(rng.choice(sizes), ask in ("names", "share", "gap"))
    # Where two tables hold movies, "all movies" could mean either.
    if sum(other.noun == entity.noun for other in sampler.schema.entities.values()) > 1:
        count = max(count, 1)
        if ask == "share":
            raise Rejected("tied")
    query = Query(entity, ask, field, draw_conditions(sampler, entity, field, count, paired=ask == "gap"))
    if ask == "gap" and sampler.database.answer(to_sql(query))[0][0] < 0:
        *others, last = query.conditions
        return replace(query, conditions=(*others, replace(last, values=last.values[::-1])))
    return query


def draw_conditions(
    sampler: Sampler, entity: Entity, asked: Attribute | None, count: int, *, paired: bool = False
) -> tuple[Condition, ...]:
    """Draws up to `count` conditions that each narrow the rows. With `paired`, the last has two values."""
    rng, row = sampler.rng, sampler.row(entity)
    free = [f for f in entity.fields if (f.groups or f.ordered) and f != asked and not _overlap(f, asked)]
    rng.shuffle(free)
    last: tuple[Condition, ...] = ()
    if paired:
        field = next((field for field in free if field.groups), None)
        if field is None:
            raise Rejected("empty")
        last = (sampler.condition(entity, field, row, "either"),)
        free = [f for f in free if not _overlap(f, field)]
    conditions: tuple[Condition, ...] = ()
    for field in free:
        if len(conditions) + len(last) < count and not any(_overlap(field, c.field) for c in conditions):
            # A range reads well only where little else is asked.
            test = rng.choice(_ONE_SIDED) if field.ordered and count > 2 else None
            narrower = (*conditions, sampler.condition(entity, field, row, test))
            if 2 <= sampler.count(entity, narrower) < sampler.count(entity, conditions):
                conditions = narrower
    if conditions and not last and rng.random() < 0.25:
        conditions = _with_alternative(sampler, entity, conditions, row)
    if count and not conditions and not last:
        raise Rejected("trivial")
    return (*conditions, *last)


def _with_alternative(
    sampler: Sampler, entity: Entity, conditions: tuple[Condition, ...], row: Any
) -> tuple[Condition, ...]:
    """Lets the last condition accept a second value, if that admits more rows but not all."""
    others, field = conditions[:-1], conditions[-1].field
    if not field.groups or field.many or len(field.columns) > 1:
        return conditions
    wider = (*others, sampler.condition(entity, field, row, "either"))
    counts = [sampler.count(entity, option) for option in (conditions, wider, others)]
    return wider if counts[0] < counts[1] < counts[2] else conditions


def _overlap(one: Attribute, other: Attribute | None) -> bool:
    """Whether two fields clash in one question: a city and its country, or two lists, which multiply rows."""
    if other is None:
        return False
    return one == other or preposition(one) == preposition(other) != "" or (one.many and other.many)


def _measurement_conditions(sampler: Sampler, entity: Entity, *, every: bool) -> tuple[Condition, ...]:
    row = sampler.row(entity)
    things = [field for field in entity.fields if field.groups]
    if not every:
        things = [sampler.rng.choice([field for field in things if field.kind == "name"])]
    years = [f for f in entity.fields if f.kind == "year" and (every or sampler.rng.random() < 0.5)]
    return tuple(sampler.condition(entity, field, row, "is") for field in (*things[:2], *years[:1]))
