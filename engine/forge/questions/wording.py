"""Puts a query into the words in which a person would ask it."""

from random import Random

from msgspec.structs import replace

from vakra_engine.forge.questions import phrases
from vakra_engine.forge.questions.phrases import Described, condition_phrase, counted, group, is_placed
from vakra_engine.forge.questions.query import Query
from vakra_engine.forge.schema.words import plural

_SPREAD_ENDINGS = {"from": "do {} come from", "in": "are {} spread over", "for": "account for {}"}


def question(query: Query, rng: Random) -> str:
    return rng.choice(_wordings(query))


def _wordings(query: Query) -> list[str]:
    if not query.entity.noun:
        return _reading(query)
    match query.ask:
        case "value":
            return _lookup(query)
        case "names":
            return _names(query)
        case "count":
            return _count(query)
        case "most" | "least":
            return _winner(query)
        case "variety" | "commonest":
            return _spread(query)
        case "share":
            return _share(query)
        case "gap":
            return _gap(query)
        case _:
            return _aggregate(query)


def _in_unit(query: Query) -> str:
    return f", in {query.subject.unit}" if query.field and query.field.unit else ""


def _lookup(query: Query) -> list[str]:
    field, thing = query.subject, phrases.thing(query)
    is_short = not isinstance(query.conditions[0].values[0], Described) or not thing.startswith("the ")
    preposition = phrases.preposition(field)
    if field.is_party and preposition == "for":
        return [f"{'Who' if phrases.is_person(field) else 'Which'} is {phrases.description(query)}?"]
    if preposition not in ("", "by") and (is_short or preposition != "for"):
        if field.many:
            return [f"Which {plural(field.noun)} is {thing} {preposition}?"]
        if is_short:
            return [f"Which {field.noun} is {thing} {preposition}?"]
        return [f"{preposition.title()} which {field.noun} is {thing}?"]
    if field.many:
        return [f"{'Who' if phrases.is_person(field) else 'What'} are the {plural(field.noun)} of {thing}?"]
    if verb := phrases.event(field):
        return [f"{'In what year' if field.kind == 'year' else 'When'} was {thing} {verb}?"]
    if phrases.is_person(field):
        return [f"Who is the {field.noun} of {thing}?"]
    if counted(field):
        return [f"How many {counted(field)} does {thing} have?"]
    verb = "are" if field.noun == plural(field.noun) and field.noun.endswith("s") else "is"
    wordings = [f"What {verb} the {field.noun} of {thing}{_in_unit(query)}?"] * 2
    wordings.append(f"Tell me the {field.noun} of {thing}{_in_unit(query)}.")
    return wordings


def _identify(query: Query, whose: str) -> str:
    label = query.entity.label
    if not label or label.kind != "number":
        return ""
    return f" Give {whose} {plural(label.noun) if whose == 'their' else label.noun}."


def _names(query: Query) -> list[str]:
    things, had = plural(query.entity.noun), phrases.traits(query.conditions)
    places = phrases.places(query.conditions)
    asked = (
        f"Which {things}{places} have {had}?"
        if had
        else f"Which {things} {'were' if phrases.event(query.conditions[0].field) else 'are'}{places}?"
    )
    return [
        text + _identify(query, "their") for text in (asked, f"List {group(query.entity, query.conditions)}.")
    ]


def _count(query: Query) -> list[str]:
    things, had = plural(query.entity.noun), phrases.traits(query.conditions)
    places = phrases.places(query.conditions)
    if had:
        return [f"How many {things}{places} have {had}?"]
    if query.conditions and phrases.event(query.conditions[-1].field):
        last = condition_phrase(query.conditions[-1])
        return [f"How many {things}{phrases.places(query.conditions[:-1])} were {last}?"]
    verb = "are" if places.startswith((" in ", " at ", " from ", " on ")) else "are there"
    return [f"How many {things} {verb}{places or ' in all'}?"]


def _winner(query: Query) -> list[str]:
    wins, conditions = phrases.winning(query, as_clause=True), query.conditions
    label = query.entity.label
    which = "who" if (label and len(label.columns) == 2) or query.entity.noun == "person" else "which one"
    wordings = [f"{word} {group(query.entity, conditions)}, {which} {wins}?" for word in ("Among", "Of")]
    is_nested = any(isinstance(condition.values[0], Described) for condition in conditions)
    if not phrases.traits(conditions) and not is_nested:
        wordings += [f"Which {query.entity.noun}{phrases.places(conditions)} {wins}?"] * 3
    if best := phrases.superlative(query):
        wordings = [
            *wordings[:2],
            f"{'Who' if which == 'who' else 'Which'} is the {best} of {group(query.entity, conditions)}?",
        ]
    return [text + _identify(query, "its") for text in wordings]


def figure(query: Query) -> str:
    """`the average price`."""
    field = query.subject
    if query.ask == "value":
        return f"the {field.noun}"
    word: str = query.ask if query.ask != "gap" else "average"
    if word in ("highest", "lowest"):
        word = phrases.end_word(field, high=word == "highest")
    return f"the {word} {field.noun.removeprefix(f'{word} ')}"


def _aggregate(query: Query) -> list[str]:
    things = group(query.entity, query.conditions)
    link = "among" if query.ask in ("highest", "lowest") else "of" if query.conditions else "across"
    wordings = [f"What is {figure(query)} {link} {things}{_in_unit(query)}?"]
    if (what := counted(query.subject)) and query.ask in ("total", "average") and query.conditions:
        opening = "On average" if query.ask == "average" else "In total"
        return [f"{opening}, how many {what} do {things} have?"]
    if query.conditions:
        wordings.append(f"For {things}, what is {figure(query)}{_in_unit(query)}?")
    return wordings


def _reading(query: Query) -> list[str]:
    return [f"What is {figure(query)} {phrases.circumstances(query.conditions)}{_in_unit(query)}?"]


def _spread(query: Query) -> list[str]:
    field, things = query.subject, group(query.entity, query.conditions)
    if query.ask == "variety":
        things = things if query.conditions else f"the {plural(query.entity.noun)}"
        if len(query.conditions) < 2 and (ending := _SPREAD_ENDINGS.get(phrases.preposition(field))):
            return [f"How many different {plural(field.noun)} {ending.format(things)}?"]
        return [f"How many different {plural(field.noun)} are there among {things}?"]
    if field.kind == "name" and (phrases.preposition(field) or phrases.is_person(field)):
        return [f"Which {field.noun} has the most {things.partition(' ')[2]}?"]
    return [f"What is the most common {field.noun} among {things}?"]


def _share(query: Query) -> list[str]:
    *others, last = query.conditions
    verb = "were" if phrases.event(last.field) else "are" if is_placed(last) else "have"
    things, trait = group(query.entity, others), condition_phrase(last)
    if others:
        return [f"Of {things}, what percentage {verb} {trait}?"]
    return [f"What percentage of {things} {verb} {trait}?"]


def _gap(query: Query) -> list[str]:
    *others, last = query.conditions
    first, second = (phrases.qualifiers([replace(last, test="is", values=(value,))]) for value in last.values)
    things = "those" if others else plural(query.entity.noun)
    if query.field:
        text = f"much higher is {figure(query)} of {things}{first} than of those{second}{_in_unit(query)}?"
    else:
        text = f"many more {'' if others else f'{things} '}are there{first} than{second}?"
        if not is_placed(last):
            text = text.replace("are there with", "have", 1).replace(" than with ", " than have ", 1)
    return [f"Among {group(query.entity, others)}, how {text}" if others else f"How {text}"]
