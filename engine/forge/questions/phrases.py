"""The noun phrases that questions and tool descriptions are built from."""

import re
from collections.abc import Sequence

from vakra_engine.forge.questions.query import Condition, Query, Value
from vakra_engine.forge.questions.usage import HANDLED_BY, counted, event, is_person, is_the_time, preposition
from vakra_engine.forge.schema.records import Attribute, Entity
from vakra_engine.forge.schema.vocabulary import EXTREMES, PLACES, SEXES, SUPERLATIVES, UNCOUNTED
from vakra_engine.forge.schema.words import plural, with_article

_TAKES_THE = re.compile(r"United [\w ]+|[\w ]+ (Republic|Islands|Federation)|Netherlands|Philippines|USA?|UK")


class DescribedValue(str):
    """Stands in a condition for a value that is described and not named: `that publisher`."""

    __slots__ = ()


def named(noun: str, field: Attribute, value: Value) -> str:
    """One thing or group, by its name: `the book "Emma"`."""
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
    """`above 20`, `in 1999`."""
    first, last = (number(condition.values[end], condition.field) for end in (0, -1))
    if condition.test == "between":
        return f"between {first} and {last} inclusive"
    if condition.field.kind != "measure":
        return {"above": "after", "below": "before"}.get(condition.test, "in") + f" {first}"
    return f"{condition.test} {first}" if condition.test != "is" else f"of {first}"


def adjective(condition: Condition) -> str:
    """`female`, whether the data says "F" or "Female"."""
    is_sex = condition.field.noun in ("gender", "sex") and condition.test == "is"
    return SEXES.get(str(condition.values[0]).lower(), "") if is_sex else ""


def verb_for(condition: Condition) -> str:
    """What goes between some things and the condition's phrase: they `are` in France, or `have` a price."""
    field = condition.field
    if event(field) or preposition(field) == HANDLED_BY:
        return "were"
    return "are" if preposition(field) or is_the_time(field) or adjective(condition) else "have"


def condition_phrase(condition: Condition) -> str:
    field = condition.field
    if verb := event(field):
        return f"{verb} {comparison(condition)}"
    if is_the_time(field):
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
    """`female pilots in France hired after 2010 who have a salary above 20`."""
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
    """`those in France`, where the noun has just been said."""
    if any(map(adjective, conditions)):
        return f"the {qualified(plural(noun), conditions)}"
    return qualified("those", conditions)


def clause(noun: str, conditions: Sequence[Condition]) -> str:
    """`pilots in France have a salary above 20`: what follows "how many" or "which"."""
    ordered = sorted(conditions, key=lambda c: (verb_for(c) != "are", verb_for(c) == "have", c.field.ordered))
    last = [condition for condition in ordered if not adjective(condition)][-1:] or ordered[-1:]
    verb = verb_for(last[0])
    said = last if verb == "are" else [condition for condition in ordered if verb_for(condition) == verb]
    subject = qualified(plural(noun), [condition for condition in ordered if condition not in said])
    return f"{subject} {verb} {joined([condition_phrase(condition) for condition in said])}"


def group(entity: Entity, conditions: Sequence[Condition]) -> str:
    """`the books in the genre "Crime"`, or `all books`."""
    return f"{'the' if conditions else 'all'} {qualified(plural(entity.noun), conditions)}"


def circumstances(conditions: Sequence[Condition]) -> str:
    """`of the college "Ash" for the subject "Law" in 2013`: how readings, which have no noun, are picked."""
    groups = [condition for condition in conditions if not condition.field.ordered]
    groups.sort(key=lambda condition: (not is_person(condition.field), condition.field.kind != "name"))
    things = [named(c.field.noun, c.field, c.values[0]) for c in groups]
    times = [
        f" {comparison(c)}" if is_the_time(c.field) else f" with {condition_phrase(c)}"
        for c in conditions
        if c.field.ordered
    ]
    return f"{'of' if len(things) > 1 else 'recorded for'} {' for '.join(things)}{''.join(times)}"


def extreme(field: Attribute, *, high: bool) -> str:
    """`the most pages`, `the earliest release date`."""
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
    """`tallest`, where English has one word for the winner."""
    if query.subject.noun in ("year", "date"):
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
