"""Moves a few columns from the endpoints into passages, so that only a retriever can answer about them."""

from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from random import Random

from msgspec.structs import replace

from vakra_engine.data.documents import Document
from vakra_engine.forge.direct_sql import Column
from vakra_engine.forge.questions import phrases
from vakra_engine.forge.questions.facts import Fact
from vakra_engine.forge.questions.query import lookup
from vakra_engine.forge.questions.sampler import Sampler
from vakra_engine.forge.questions.wording import question
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.records import Attribute, Entity, Schema

Withheld = dict[str, list[Attribute]]  # by table

_MOST_TABLES = 3
_SENTENCES = (
    "The {noun} of {subject} is {value}.",
    "For {subject}, the {noun} on record is {value}.",
    "The files give {value} as the {noun} of {subject}.",
)


def choose_withheld(schema: Schema, needed: Set[Column], rng: Random) -> Withheld:
    """Chooses fields that can be spared: none is `needed`, no other table shows them, and others remain."""
    named = schema.named_entities
    rng.shuffle(named)
    for is_last_resort in (False, True):
        withheld = {}
        for entity in named:
            fields = _spare_fields(entity, schema, is_last_resort)
            if spare := [field for field in fields if not _is_among(entity, field, needed)]:
                withheld[entity.table] = spare[: 2 if len(entity.fields) > 4 else 1]
        if withheld:
            return dict(list(withheld.items())[:_MOST_TABLES])
    return {}


def _spare_fields(entity: Entity, schema: Schema, is_last_resort: bool) -> list[Attribute]:
    elsewhere = {f.source for other in schema.entities.values() if other is not entity for f in other.fields}
    free = [field for field in entity.fields if field.source not in elsewhere and not field.many]
    spare = [field for field in free if field.kind == "detail" and not field.path]
    spare += [field for field in free if field.ordered and not field.path][1 if is_last_resort else 2 :]
    if is_last_resort and not spare:
        groups = [field for field in entity.fields if field.groups]
        varied = [f for f in free if schema.column_of(f).distinct > 3]
        spare += [field for field in varied if field.groups and len(field.path) < 2 and len(groups) > 1][:1]
    return spare


def _is_among(entity: Entity, field: Attribute, columns: Set[Column]) -> bool:
    first = (entity.table, field.path[0].column if field.path else field.columns[0])
    return first in columns or (field.table, field.columns[0]) in columns


def fields_in(schema: Schema, columns: Set[Column]) -> Withheld:
    """The fields that entities have in these columns of their own tables."""
    return {
        table: [field for field in entity.fields if not field.path and (table, field.columns[0]) in columns]
        for table, entity in schema.entities.items()
    }


def without_fields(schema: Schema, withheld: Withheld) -> Schema:
    entities = dict(schema.entities)
    for table, fields in withheld.items():
        joins = {field.path for field in fields if field.path}
        kept = (f for f in entities[table].fields if f not in fields and f.path[:1] not in joins)
        entities[table] = replace(entities[table], fields=tuple(kept))
    return replace(schema, entities=entities)


def write_facts(
    sampler: Sampler, entity: Entity, fields: Sequence[Attribute], subjects: Iterable[str]
) -> Iterator[Fact]:
    """Writes a passage about each subject from the database, and yields the facts in it."""
    assert entity.label is not None
    for number, subject in enumerate(subjects, start=1):
        values = {}
        for field in fields:
            with suppress(Rejected):
                values[field] = sampler.answer(lookup(entity, field, subject))[0][0]
        called = phrases.named(entity.noun, entity.label, subject)
        sentences = [
            sampler.rng.choice(_SENTENCES).format(
                noun=field.noun, subject=called, value=f"{value} {field.unit}".strip()
            )
            for field, value in values.items()
        ]
        passage = Document(f"{entity.table}#{number}", f"{subject}\n{' '.join(sentences)}")
        for field, value in values.items():
            wording = question(lookup(entity, field, phrases.DescribedValue("{}")), sampler.rng)
            yield Fact(subject, entity, wording, field.noun, value, passage, is_withheld=True)
