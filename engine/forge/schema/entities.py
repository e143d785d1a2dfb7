"""Builds entities from tables, following keys to find everything that can be asked of a row."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import takewhile

from msgspec.structs import replace

from vakra_engine.data.database import quote
from vakra_engine.forge.schema.columns import entity_noun, find_name_field, find_number_field, own_fields
from vakra_engine.forge.schema.links import ForeignKey, find_links, stem_of
from vakra_engine.forge.schema.records import Attribute, Entity, Join, Schema
from vakra_engine.forge.schema.tables import TableProfile, read_tables
from vakra_engine.forge.schema.vocabulary import (
    ADDRESSES,
    AUTHORED_TEXTS,
    LINES,
    MIGRATION_TABLES,
    PLACES,
    RELATIONS,
)
from vakra_engine.forge.schema.words import is_readable, noun_of, plain_words, plural, singular

_WRITERS = ("customer", "member", "user")
_MOST_NAMED = 5
_log = logging.getLogger(__name__)


def read_schema(connection: sqlite3.Connection, readable: Mapping[tuple[str, str], str]) -> Schema:
    tables = read_tables(connection, readable)
    links = find_links(connection, tables)
    own = Schema(tables, links, {})  # each entity with only its own columns
    own.entities.update((name, _own_entity(table, own)) for name, table in tables.items())
    entities = [replace(each, fields=_all_fields(connection, each, own)) for each in own.entities.values()]
    clear = _without_ambiguous_fields(_without_cryptic_fields(entities), tables)
    return Schema(tables, links, {entity.table: entity for entity in clear})


def _links_from(table: str, schema: Schema) -> list[ForeignKey]:
    by_column = {link.column: link for link in schema.links if link.child == table}
    return [by_column[column] for column in schema.tables[table].columns if column in by_column]


def _extends_parent(link: ForeignKey, schema: Schema) -> bool:
    """Whether a table only adds columns to its parent's rows."""
    table = schema.tables[link.child]
    if table.primary_key:
        return table.primary_key == (link.column,)
    return link.column == next(iter(table.columns)) and table.columns[link.column].unique


def _own_entity(table: TableProfile, schema: Schema) -> Entity:
    links = _links_from(table.name, schema)
    keys = {link.column for link in links}
    parents = {
        word for link in links if link.parent != table.name for word in schema.tables[link.parent].words
    }
    is_compound = len(table.words) > 1 and bool(parents & {singular(word) for word in table.words[-2:]})
    is_extension = any(_extends_parent(link, schema) for link in links)
    is_part = is_extension or bool(keys & set(table.primary_key))
    label = None if is_part else find_name_field(table, keys)
    if not label and not is_part and (not is_compound or table.words[-1] == "order"):
        label = find_number_field(table, keys)
    referenced = {link.key for link in schema.links if link.parent == table.name}
    single_key = table.primary_key if len(table.primary_key) == 1 else ()
    fields = tuple(own_fields(table, {*keys, *referenced, *single_key, *(label.columns if label else ())}))
    if not label and len(links) > 1 and table.words[-1] in RELATIONS:
        return Entity(table.name, "", None, fields)
    if (label and label.kind == "number" and not fields) or MIGRATION_TABLES & set(table.words):
        return Entity(table.name, "", None, ())
    is_plural = plain_words(table.name)[-1:] != table.words[-1:]
    is_line = table.words[-1] in LINES and not is_extension
    if label:
        noun = entity_noun(table, label)
        fields = tuple(replace(f, noun="code") if f.noun == f"{noun} code" else f for f in fields)
    elif is_line or ((is_plural or referenced) and not is_compound):
        noun = noun_of(table.words)
    else:
        # The table's name may be no countable noun, as `weather` is not.
        subject = takewhile(lambda word: word != "by", (word for word in table.words if word != "record"))
        noun = "" if links else noun_of([*subject, "record"])
    # A table that is named for one of its figures, as `tips` is, does not say what its rows are.
    if any(field.kind == "measure" and field.columns[0].lower() == noun for field in fields) or _is_code(
        noun
    ):
        noun = "record"
    if (
        len(words := noun.split(" ")) == 2
        and plural(noun).endswith(f" {words[1]}")
        and words[0] != singular(words[0])
    ):
        noun = f"{singular(words[0])} {words[1]}"  # `payments_made`
    if noun.endswith("record"):  # which cannot be male or female itself
        fields = tuple(
            replace(f, noun=f"recorded {f.noun}") if f.noun in ("sex", "gender") else f for f in fields
        )
    # "How many sales" could mean the rows, or the quantities in them.
    return Entity(table.name, "sales record" if noun in ("sale", "sale record") else noun, label, fields)


def _is_code(noun: str) -> bool:
    return noun.isascii() and noun.isalpha() and noun.islower() and set(noun).isdisjoint("aeiouy")


def _all_fields(connection: sqlite3.Connection, entity: Entity, schema: Schema) -> tuple[Attribute, ...]:
    fields = list(entity.fields)
    for link in _links_from(entity.table, schema):
        if not _extends_parent(link, schema):
            fields += _parent_fields(link, schema)
    if entity.label:
        for link in schema.links:
            if link.parent == entity.table and not schema.entities[link.child].label:
                fields += _child_fields(connection, link, schema)
    # A noun with two meanings would make every question that uses it ambiguous.
    uses = Counter(field.noun for field in fields)
    own = {field.noun for field in entity.fields}
    return tuple(
        replace(field, describes_people=entity.is_people)
        for field in fields
        if (uses[field.noun] == 1 or (field.noun in own and not field.path))
        and field.noun not in (entity.noun, entity.label and entity.label.noun)
        and (entity.noun or field.kind == "name" or not field.path)
        and (entity.noun or len(field.path) < 2)
    )


def _role(link: ForeignKey, schema: Schema) -> str:
    """What the parent is to the child: `eye colour` for `eye_colour_id`."""
    column, parent = schema.tables[link.child].columns[link.column], schema.entities[link.parent]
    stem, key = stem_of(column.words), schema.tables[link.parent].columns[link.key]
    if column.words == ["reports", "to"]:
        return "manager"
    if stem[:1] in (["from"], ["to"]) and stem[1:]:
        return f"{'origin' if stem[0] == 'from' else 'destination'} {noun_of(stem[1:])}"
    if not stem or column.words == key.words or noun_of(stem) in parent.noun:
        return parent.noun
    if link.parent == link.child and len(stem) > 1 and stem[-1] == parent.noun:
        return noun_of(stem)
    return noun_of(stem[:-1] if len(stem) > 2 and stem[-1] == parent.noun else stem)


def _parent_fields(link: ForeignKey, schema: Schema, depth: int = 0) -> Iterator[Attribute]:
    parent, step = schema.entities[link.parent], Join(link.column, link.parent, link.key)
    role = _role(link, schema)
    is_address = role in ADDRESSES
    is_noun = not role.endswith((" by", " to")) and role not in ("address", "location")
    if is_noun and (name := parent.name_field) and (not depth or role in PLACES):
        child = schema.entities[link.child]
        is_party = bool(parent.fields) and role == parent.noun and not child.name_field
        if is_party and child.noun in AUTHORED_TEXTS and role in _WRITERS:
            role, is_party = "author", False
        yield replace(name, noun=role, path=(step,), is_party=is_party, names_people=parent.is_people)
    # A thing is in the city and the country of its address.
    if is_address and depth < 2:
        places = [field for field in parent.fields if field.noun in PLACES]
        for onward in _links_from(link.parent, schema):
            places += _parent_fields(onward, schema, depth + 1) if _role(onward, schema) in PLACES else []
        yield from (replace(field, path=(step, *field.path)) for field in places if field.noun in PLACES)


def _child_fields(connection: sqlite3.Connection, link: ForeignKey, schema: Schema) -> Iterator[Attribute]:
    """Finds the fields that a child table holds: extra columns, tags, and the far side of a junction."""
    child, step = schema.entities[link.child], Join(link.key, link.child, link.column)
    others = [other for other in _links_from(link.child, schema) if other != link]
    if _extends_parent(link, schema):
        yield from (replace(field, path=(step,)) for field in child.fields if field.kind != "measure")
        return
    if child.noun or len(others) > 1 or (others and not _owns(link, others[0], schema)):
        return
    if others and any(field.ordered for field in child.fields):
        return
    if others:
        far = [field for field in _parent_fields(others[0], schema) if field.kind == "name"][:1]
        tags = [(field, others[0].column) for field in far if len(field.path) == 1]
    else:
        tags = [(field, field.columns[0]) for field in child.fields if field.kind == "category"][:1]
    for field, column in tags:
        if not _repeats(connection, link.child, link.column, column):
            many = not schema.tables[link.child].columns[link.column].unique
            yield replace(field, path=(step, *field.path), many=many, is_party=False)


def _owns(near: ForeignKey, far: ForeignKey, schema: Schema) -> bool:
    """Whether the near side of a junction table "has" the far side: in `film_actor`, films have actors."""
    first = singular(schema.tables[near.child].words[0])
    near_is_first, far_is_first = (first in schema.entities[link.parent].noun for link in (near, far))
    if near_is_first != far_is_first:
        return near_is_first
    return _links_from(near.child, schema)[0] == near


def _repeats(connection: sqlite3.Connection, table: str, *columns: str) -> bool:
    pair = ", ".join(map(quote, columns))
    sql = f"SELECT 1 FROM {quote(table)} GROUP BY {pair} HAVING count(*) > 1 LIMIT 1"
    return connection.execute(sql).fetchone() is not None


def _without_cryptic_fields(entities: list[Entity]) -> list[Entity]:
    """Drops the fields whose names are no English words, where an entity has others to ask about."""
    kept, dropped = [], set[str]()
    for entity in entities:
        readable = tuple(field for field in entity.fields if is_readable(field.noun))
        has_enough = 2 * len(readable) >= len(entity.fields)
        kept.append(replace(entity, fields=readable) if has_enough else entity)
        dropped |= {f"{f.table}.{f.columns[0]}" for f in entity.fields if f not in readable and not f.path}
    if dropped:
        more = f" and {len(dropped) - _MOST_NAMED} more" * (len(dropped) > _MOST_NAMED)
        _log.warning(
            f"These names are no English words, so questions avoid them where they can: "
            f"{', '.join(sorted(dropped)[:_MOST_NAMED])}{more}. To give them readable ones, see "
            "docs/your-own-data.md."
        )
    return kept


def _without_ambiguous_fields(entities: list[Entity], tables: Mapping[str, TableProfile]) -> Iterator[Entity]:
    """Drops the fields whose wording would fit more than one table."""
    uses = Counter((entity.noun, field.noun) for entity in entities for field in entity.fields if entity.noun)
    measured = Counter(
        field.noun for entity in entities for field in entity.fields if field.kind == "measure"
    )
    # Rows of bare figures make poor questions, and are used only where there is nothing else.
    meaningful = [
        entity for entity in entities if entity.label or any(field.groups for field in entity.fields)
    ]
    for entity in meaningful or entities:
        fields = [
            field
            for field in entity.fields
            if uses[entity.noun, field.noun] < 2 and (entity.noun or measured[field.noun] < 2)
        ]
        if fields and tables[entity.table].rows > 1:
            yield replace(entity, fields=tuple(fields))
        elif entity.label:
            yield replace(entity, fields=())
