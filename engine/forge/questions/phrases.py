"""The noun phrases that questions and tool descriptions are built from."""

import re
from collections.abc import Sequence

from vakra_engine.forge.questions.query import Condition, Query, Value
from vakra_engine.forge.schema.records import Entity, Field
from vakra_engine.forge.schema.vocabulary import (
    EXTREMES,
    PEOPLE,
    PLACES,
    PREPOSITIONS,
    SUPERLATIVES,
    UNCOUNTED,
)
from vakra_engine.forge.schema.words import plural, with_article

_TAKES_THE = re.compile(r"United [\w ]+|[\w ]+ (Republic|Islands|Federation)|Netherlands|Philippines|USA?|UK")


class Described(str):
    """Stands in a condition for a value that is described and not named: `that publisher`."""

    __slots__ = ()


def counted(field: Field) -> str:
    """`pages`, for a number of pages."""
    return field.noun.removeprefix("number of ") if field.noun.startswith("number of ") else ""


def event(field: Field) -> str:
    """`built`, for a year built."""
    first, _, rest = field.noun.partition(" ")
    return rest if first in ("year", "date") and rest.endswith(("ed", "built", "born")) else ""


def is_person(field: Field) -> bool:
    return len(field.columns) == 2 or field.head in PEOPLE


def preposition(field: Field) -> str:
    if not field.groups:
        return ""
    if field.head == "country" and field.many:
        return "from"
    return "in" if field.head in PLACES else PREPOSITIONS.get(field.head, "for" if field.is_party else "")


def named(noun: str, field: Field, value: Value) -> str:
    """One thing or group, by its name: `the book "Emma"`."""
    if isinstance(value, Described):
        return value
    if field.kind == "number":
        return f"{noun} {value}"
    if noun in ("country", "continent") and _TAKES_THE.fullmatch(str(value)):
        return f"the {value}"
    if noun in ("country", "continent") and len(str(value)) > 3 and "," not in str(value):
        return str(value)
    if noun in PLACES - {"country", "continent"}:
        return f"the {noun} of {value}"
    if noun in UNCOUNTED:
        return f'"{value}" {noun}'
    if noun == "person":
        return str(value)
    return f"the {noun} {value}" if len(field.columns) == 2 else f'the {noun} "{value}"'


def number(value: Value, field: Field) -> str:
    if isinstance(value, str):
        return value
    whole = int(value) if value == int(value) else value
    text = f"{whole:,}" if field.kind == "measure" and abs(value) >= 10_000 else str(whole)
    return f"{text} {field.unit}".rstrip()


def comparison(condition: Condition) -> str:
    """`above 20`, `in 1999`."""
    first, last = (number(condition.values[end], condition.field) for end in (0, -1))
    if condition.test == "between":
        return f"between {first} and {last} inclusive"
    if condition.field.kind != "measure":
        return {"above": "after", "below": "before"}.get(condition.test, "in") + f" {first}"
    return f"{condition.test} {first}" if condition.test != "is" else f"of {first}"


def is_placed(condition: Condition) -> bool:
    """Whether a condition reads as where a thing is (`in France`), and not as what it has."""
    field = condition.field
    return bool(preposition(field) or event(field)) or _is_the_time(field)


def _is_the_time(field: Field) -> bool:
    return field.ordered and field.noun in ("year", "date")


def condition_phrase(condition: Condition) -> str:
    field = condition.field
    if verb := event(field):
        return f"{verb} {comparison(condition)}"
    if _is_the_time(field):
        return f"from {comparison(condition).removeprefix('in ')}"
    if field.ordered:
        return _quantity_phrase(condition)
    group = named(field.noun, field, condition.values[0])
    if condition.test == "either":
        other = named(field.noun, field, condition.values[1])
        shared = f"the {field.noun} of " if field.noun in PLACES else f"the {field.noun} "
        first = group.removesuffix(f" {field.noun}") if field.noun in UNCOUNTED else group
        group = f"{first} or {other.removeprefix(shared)}"
    return f"{preposition(field)} {group}".lstrip()


def _quantity_phrase(condition: Condition) -> str:
    field = condition.field
    if things := counted(field):
        first, last = (number(condition.values[end], field) for end in (0, -1))
        amounts = {"above": f"more than {first}", "below": f"fewer than {first}", "is": first}
        return f"{amounts.get(condition.test, f'at least {first} and at most {last}')} {things}"
    phrase = comparison(condition)
    if field.kind == "year" and condition.test == "is":
        phrase = phrase.replace("in", "of", 1)
    return f"{with_article(field.noun)} {phrase}"


def joined(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def places(conditions: Sequence[Condition]) -> str:
    return "".join(f" {condition_phrase(condition)}" for condition in conditions if is_placed(condition))


def traits(conditions: Sequence[Condition]) -> str:
    return joined([condition_phrase(condition) for condition in conditions if not is_placed(condition)])


def qualifiers(conditions: Sequence[Condition]) -> str:
    """` in France with a price above 20`."""
    had = traits(conditions)
    link = "that have" if places(conditions) and had else "with"
    return places(conditions) + (f" {link} {had}" if had else "")


def group(entity: Entity, conditions: Sequence[Condition]) -> str:
    """`the books in the genre "Crime"`, or `all books`."""
    return (
        f"the {plural(entity.noun)}{qualifiers(conditions)}" if conditions else f"all {plural(entity.noun)}"
    )


def circumstances(conditions: Sequence[Condition]) -> str:
    """`of the college "Ash" for the subject "Law" in 2013`: how readings, which have no noun, are picked."""
    groups = [condition for condition in conditions if not condition.field.ordered]
    groups.sort(key=lambda condition: (not is_person(condition.field), condition.field.kind != "name"))
    things = [named(c.field.noun, c.field, c.values[0]) for c in groups]
    times = [
        f" {comparison(c)}" if _is_the_time(c.field) else f" with {condition_phrase(c)}"
        for c in conditions
        if c.field.ordered
    ]
    return f"{'of' if len(things) > 1 else 'recorded for'} {' for '.join(things)}{''.join(times)}"


def extreme(field: Field, *, high: bool) -> str:
    """`the most pages`, `the earliest release date`."""
    if things := counted(field):
        return f"the {'most' if high else 'fewest'} {things}"
    return f"the {end_word(field, high=high)} {field.noun}"


def end_word(field: Field, *, high: bool) -> str:
    if field.kind != "measure":
        return "latest" if high else "earliest"
    head = "size" if counted(field) else field.head
    return EXTREMES.get(head, ("highest", "lowest"))[not high]


def superlative(query: Query) -> str:
    """`tallest`, where English has one word for the winner."""
    if query.subject.noun in (f"{query.entity.noun} date", "year", "date"):
        return "most recent" if query.ask == "most" else "earliest"
    return SUPERLATIVES.get(query.subject.noun, ("", ""))[query.ask != "most"]


def winning(query: Query, *, as_clause: bool) -> str:
    """What sets the winner apart: `has the most pages`, or `with the most pages`."""
    high = query.ask == "most"
    if as_clause and superlative(query):
        return f"is the {superlative(query)}"
    if verb := event(query.subject):
        return f"{'was' if as_clause else 'that was'} {verb} {'most recently' if high else 'earliest'}"
    return f"{'has' if as_clause else 'with'} {extreme(query.subject, high=high)}"


def thing(query: Query) -> str:
    """The one thing that a lookup is about."""
    (condition,) = query.conditions
    return named(query.entity.noun, condition.field, condition.values[0])


def description(query: Query) -> str:
    """A noun phrase for a query's answer: `the publisher of the book "Emma"`."""
    entity, conditions = query.entity, query.conditions
    if query.ask in ("most", "least"):
        if superlative(query):
            narrowing = qualifiers(conditions).replace(" that have ", " with ")
            return f"the {superlative(query)} {entity.noun}{narrowing}"
        among = f" among those{qualifiers(conditions)}" if conditions else ""
        if conditions and all(preposition(c.field) for c in conditions) and query.subject.kind == "measure":
            among = places(conditions)
        return f"the {entity.noun} {winning(query, as_clause=False)}{among}"
    if query.ask == "commonest":
        return f"the {query.subject.noun} with the most {plural(entity.noun)}{qualifiers(conditions)}"
    return f"the {query.subject.noun} {'for' if query.subject.is_party else 'of'} {thing(query)}"
