"""Builds the English phrases of questions and tool descriptions from fields and conditions."""

import re
from collections.abc import Sequence

from vakra_engine.forge.questions.query import Condition, Query, Value
from vakra_engine.forge.schema.records import Attribute, Entity
from vakra_engine.forge.schema.vocabulary import (
    ADDITIVE,
    EVENTS,
    EXTREMES,
    PEOPLE,
    PLACES,
    PREPOSITIONS,
    SEXES,
    STAFF,
    SUPERLATIVES,
    UNCOUNTED,
)
from vakra_engine.forge.schema.words import plural, with_article

_TAKES_THE = re.compile(r"United [\w ]+|[\w ]+ (Republic|Islands|Federation)|Netherlands|Philippines|USA?|UK")
HANDLED_BY = "handled by"


def counted(field: Attribute) -> str:
    """What a field counts, if anything: `pages` for a number of pages."""
    return field.noun.removeprefix("number of ") if field.noun.startswith("number of ") else ""


def event(field: Attribute) -> str:
    """The verb for what happened on a field's date, if any: `hired` for a hire date."""
    words = field.noun.replace(" of ", " ").split(" ")
    if len(words) != 2 or not {"year", "date"} & set(words) or field.kind == "measure":
        return ""
    is_verb = words[0] in ("year", "date") and words[1].endswith(("ed", "built", "born"))
    verb = words[1] if is_verb else EVENTS.get(words[0]) or EVENTS.get(words[1], "")
    return "added" if verb == "created" and field.describes_people else verb


def is_timestamp(field: Attribute) -> bool:
    return field.ordered and field.noun in ("year", "date")


def is_person(field: Attribute) -> bool:
    return len(field.columns) == 2 or field.names_people or field.head in PEOPLE


def preposition(field: Attribute) -> str:
    if not field.groups:
        return ""
    if field.head in ("country", "region") and field.many:
        return "from"
    if field.is_party and STAFF & set(field.noun.split(" ")):
        return HANDLED_BY
    # A ship country is not where an order is.
    if field.head in PLACES:
        return "in" if field.noun in PLACES else ""
    if field.head == "language" and (field.many or field.describes_people):
        return ""
    usual = PREPOSITIONS.get(field.head, "for" if field.is_party else "")
    # Goods are from a company, and people are at one.
    return "at" if usual == "from" and field.describes_people else usual


def is_additive(field: Attribute) -> bool:
    words = set(field.noun.split())
    return bool(counted(field) or (ADDITIVE & words and not {"total", "unit"} & words))


class DescribedValue(str):
    """A phrase that takes the place of a condition's value, such as `that publisher`."""

    __slots__ = ()


def named(noun: str, field: Attribute, value: Value) -> str:
    """Words one thing or group by its name: `the book "Emma"`."""
    if isinstance(value, DescribedValue):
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
    if noun == "person" and " " in str(value):
        return str(value)
    if noun in str(value).lower().split(" ") and " " in str(value):
        return f'"{value}"'
    return f"the {noun} {value}" if len(field.columns) == 2 else f'the {noun} "{value}"'


def number(value: Value, field: Attribute) -> str:
    if isinstance(value, str):
        return value
    whole = int(value) if value == int(value) else value
    text = f"{whole:,}" if field.kind == "measure" and abs(value) >= 10_000 else str(whole)
    return f"{text} {field.unit}".rstrip()


def comparison(condition: Condition) -> str:
    """Words a test on a number or a date: `above 20`, `in 1999`."""
    first, last = (number(condition.values[end], condition.field) for end in (0, -1))
    if condition.test == "between":
        return f"between {first} and {last} inclusive"
    if condition.field.kind != "measure":
        return {"above": "after", "below": "before"}.get(condition.test, "in") + f" {first}"
    return f"{condition.test} {first}" if condition.test != "is" else f"of {first}"


def adjective(condition: Condition) -> str:
    """The adjective for a condition on sex: `female`, whether the data says "F" or "Female"."""
    is_sex = condition.field.noun in ("gender", "sex") and condition.test == "is"
    return SEXES.get(str(condition.values[0]).lower(), "") if is_sex else ""


def verb_for(condition: Condition) -> str:
    """The verb that goes before a condition's phrase: things `are` in France, or `have` a price."""
    field = condition.field
    if event(field) or preposition(field) == HANDLED_BY:
        return "were"
    return "are" if preposition(field) or is_timestamp(field) or adjective(condition) else "have"


def condition_phrase(condition: Condition) -> str:
    field = condition.field
    if verb := event(field):
        return f"{verb} {comparison(condition)}"
    if is_timestamp(field):
        word = "dated" if field.kind == "date" and condition.test != "is" else "from"
        return f"{word} {comparison(condition).removeprefix('in ')}"
    if field.ordered:
        return _quantity_phrase(condition)
    group = named(field.noun, field, condition.values[0])
    if condition.test == "either":
        other = named(field.noun, field, condition.values[1])
        shared = f"the {field.noun} of " if field.noun in PLACES else f"the {field.noun} "
        first = group.removesuffix(f" {field.noun}") if field.noun in UNCOUNTED else group
        group = f"{first} or {other.removeprefix(shared) if first.startswith(shared) else other}"
    return adjective(condition) or f"{preposition(field)} {group}".lstrip()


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


def qualified(noun: str, conditions: Sequence[Condition]) -> str:
    """Words a noun with its conditions: `female pilots in France that have a salary above 20`."""
    words = [*filter(None, map(adjective, conditions)), noun]
    if len(words) > 1 and noun in ("person", "people"):
        words = [words[0] if noun == "person" else plural(words[0])]
    by_verb: dict[str, list[str]] = {"are": [], "were": [], "have": []}
    for condition in sorted(conditions, key=lambda condition: condition.field.ordered):
        if not adjective(condition):
            by_verb[verb_for(condition)].append(condition_phrase(condition))
    places, events, traits = " ".join(by_verb["are"]), joined(by_verb["were"]), joined(by_verb["have"])
    if places and events:
        events = f"that were {events}"
    if traits:
        link = "and have" if places and events else "that have" if places or events else "with"
        traits = f"{link} {traits}"
    return " ".join(filter(None, [*words, places, events, traits]))


def those(noun: str, conditions: Sequence[Condition]) -> str:
    """Words conditions whose noun has just been said: `those in France`."""
    if any(map(adjective, conditions)):
        return f"the {qualified(plural(noun), conditions)}"
    return qualified("those", conditions)


def clause(noun: str, conditions: Sequence[Condition]) -> str:
    """Words what follows "how many" or "which": `pilots in France have a salary above 20`."""
    ordered = sorted(conditions, key=lambda c: (verb_for(c) != "are", verb_for(c) == "have", c.field.ordered))
    last = [condition for condition in ordered if not adjective(condition)][-1:] or ordered[-1:]
    verb = verb_for(last[0])
    said = last if verb == "are" else [condition for condition in ordered if verb_for(condition) == verb]
    subject = qualified(plural(noun), [condition for condition in ordered if condition not in said])
    return f"{subject} {verb} {joined([condition_phrase(condition) for condition in said])}"


def group(entity: Entity, conditions: Sequence[Condition]) -> str:
    """Words the things that meet the conditions: `the books in the genre "Crime"`, or `all books`."""
    return f"{'the' if conditions else 'all'} {qualified(plural(entity.noun), conditions)}"


def measured_for(conditions: Sequence[Condition]) -> str:
    """Words the conditions on rows that have no noun: `of the college "Ash" for the subject "Law"`."""
    groups = [condition for condition in conditions if not condition.field.ordered]
    groups.sort(key=lambda condition: (not is_person(condition.field), condition.field.kind != "name"))
    things = [named(c.field.noun, c.field, c.values[0]) for c in groups]
    times = [
        f" {comparison(c)}" if is_timestamp(c.field) else f" with {condition_phrase(c)}"
        for c in conditions
        if c.field.ordered
    ]
    return f"{'of' if len(things) > 1 else 'recorded for'} {' for '.join(things)}{''.join(times)}"


def extreme(field: Attribute, *, high: bool) -> str:
    """Words a field's highest or lowest value: `the most pages`, `the earliest release date`."""
    if things := counted(field):
        return f"the {'most' if high else 'fewest'} {things}"
    noun = field.noun.removeprefix("last ") if high and field.kind == "date" else field.noun
    return f"the {end_word(field, high=high)} {noun}"


def end_word(field: Attribute, *, high: bool) -> str:
    if field.kind != "measure":
        return "latest" if high else "earliest"
    words = ["size"] if counted(field) else [field.head, field.noun.removesuffix(" spent")]
    return next((EXTREMES[word] for word in words if word in EXTREMES), ("highest", "lowest"))[not high]


def superlative(query: Query) -> str:
    """The adjective for the thing that a query ranks first, such as `tallest`, where English has one."""
    if query.subject.noun in ("year", "date"):
        return "most recent" if query.ask == "most" else "earliest"
    return SUPERLATIVES.get(query.subject.noun, ("", ""))[query.ask != "most"]


def winning(query: Query, *, as_clause: bool) -> str:
    """Words why a thing ranks first: `has the most pages`, or `with the most pages`."""
    high = query.ask == "most"
    if as_clause and superlative(query):
        return f"is the {superlative(query)}"
    if verb := event(query.subject):
        return f"{'was' if as_clause else 'that was'} {verb} {'most recently' if high else 'earliest'}"
    return f"{'has' if as_clause else 'with'} {extreme(query.subject, high=high)}"


def thing(query: Query) -> str:
    """Words the one thing that a lookup is about."""
    (condition,) = query.conditions
    return named(query.entity.noun, condition.field, condition.values[0])


def description(query: Query) -> str:
    """Words a query's answer as a noun phrase: `the publisher of the book "Emma"`."""
    entity, conditions = query.entity, query.conditions
    if query.ask in ("most", "least"):
        if superlative(query):
            return f"the {superlative(query)} {qualified(entity.noun, conditions)}"
        wins = winning(query, as_clause=False)
        if all(verb_for(c) == "are" and not isinstance(c.values[0], DescribedValue) for c in conditions):
            wins = f"that {winning(query, as_clause=True)}" if conditions else wins
            return f"the {qualified(entity.noun, conditions)} {wins}"
        return f"the {entity.noun} {wins} among {those(entity.noun, conditions)}"
    if query.ask == "commonest":
        return f"the {query.subject.noun} with the most {qualified(plural(entity.noun), conditions)}"
    if preposition(query.subject) == HANDLED_BY:
        return f"the {query.subject.noun} who handled {thing(query)}"
    return f"the {query.subject.noun} {'named in' if query.subject.is_party else 'of'} {thing(query)}"
