"""Puts a query into the words in which a person would ask it."""

from random import Random

from msgspec.structs import replace

from vakra_engine.forge.questions import phrases
from vakra_engine.forge.questions.phrases import DescribedValue, condition_phrase, counted, group, verb_for
from vakra_engine.forge.questions.query import Query
from vakra_engine.forge.schema.words import plural

_VARIETY_ENDINGS = {"from": "do {} come from", "in": "are {} spread over"}


def question(query: Query, rng: Random) -> str:
    return rng.choice(_wordings(query))


def _wordings(query: Query) -> list[str]:
    if not query.entity.noun:
        return _measurement(query)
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
            return _distribution(query)
        case "share":
            return _share(query)
        case "gap":
            return _gap(query)
        case _:
            return _aggregate(query)


def _in_unit(query: Query) -> str:
    return f", in {query.subject.unit}" if query.field and query.field.unit else ""


def _is_brief(query: Query) -> bool:
    """Whether the things asked about are named in few enough words for a verb to follow them."""
    return len(query.conditions) < 2 and not any(
        c.field.ordered or (isinstance(c.values[0], DescribedValue) and len(c.values[0]) > 30)
        for c in query.conditions
    )


def _lookup(query: Query) -> list[str]:
    field, thing = query.subject, phrases.thing(query)
    is_short = not isinstance(query.conditions[0].values[0], DescribedValue) or not thing.startswith("the ")
    preposition = phrases.preposition(field)
    if preposition == phrases.HANDLED_BY:
        return [f"Which {field.noun} handled {thing}?"]
    if preposition == "for" and phrases.is_person(field):
        return [f"Who is the {field.noun} for {thing}?"]
    if preposition not in ("", "by"):
        if field.many:
            return [f"Which {plural(field.noun)} is {thing} {preposition}?"]
        if is_short:
            return [f"Which {field.noun} is {thing} {preposition}?"]
        return [f"{preposition.title()} which {field.noun} is {thing}?"]
    if field.many:
        return [f"{'Who' if phrases.is_person(field) else 'What'} are the {plural(field.noun)} of {thing}?"]
    if (verb := phrases.event(field)) and is_short:
        return [f"{'In what year' if 'year' in field.noun else 'On what date'} was {thing} {verb}?"]
    if phrases.is_person(field):
        return [f"Who is the {field.noun} of {thing}?"]
    if counted(field) and not counted(field).endswith(("ed", "sold")):
        return [f"How many {counted(field)} does {thing} have?"]
    if field.kind == "date" and field.noun.startswith("last ") and "date" not in field.noun:
        return [f"When was the {field.noun} of {thing}?"]
    noun = field.noun
    if noun == "date" and sum(other.kind == "date" for other in query.entity.fields) > 1:
        noun = f"{query.entity.noun} date"
    verb = "are" if noun == plural(noun) and noun.endswith("s") else "is"
    asked = f"the {noun} of {thing}{_in_unit(query)}"
    return [f"What {verb} {asked}?"] * 2 + [f"Tell me {asked}."]


def _number_request(query: Query, whose: str) -> str:
    label = query.entity.label
    if not label or label.kind != "number":
        return ""
    return f" Give {whose} {plural(label.noun) if whose == 'their' else label.noun}."


def _names(query: Query) -> list[str]:
    noun, conditions = query.entity.noun, query.conditions
    wordings = f"Which {phrases.clause(noun, conditions)}?", f"List {group(query.entity, conditions)}."
    return [text + _number_request(query, "their") for text in wordings]


def _count(query: Query) -> list[str]:
    if not query.conditions:
        return [f"How many {plural(query.entity.noun)} are there in total?"]
    clause = phrases.clause(query.entity.noun, query.conditions)
    return [f"How many {clause.replace(' are for ', ' are there for ', 1)}?"]


def _winner(query: Query) -> list[str]:
    wins, conditions = phrases.winning(query, as_clause=True), query.conditions
    things, which = group(query.entity, conditions), "who" if query.entity.is_people else "which one"
    wordings = [f"{word} {things}, {which} {wins}?" for word in ("Among", "Of")]
    is_nested = any(isinstance(condition.values[0], DescribedValue) for condition in conditions)
    if all(verb_for(condition) == "are" for condition in conditions) and not is_nested:
        wordings += [f"Which {phrases.qualified(query.entity.noun, conditions)} {wins}?"] * 3
    if best := phrases.superlative(query):
        wordings[2:] = [f"{'Who' if which == 'who' else 'Which'} is the {best} of {things}?"]
    return [text + _number_request(query, "its") for text in wordings]


def _figure(query: Query) -> str:
    """Words the number that a query asks for: `the average price`."""
    field = query.subject
    if query.ask == "value":
        return f"the {field.noun}"
    word: str = query.ask if query.ask != "gap" else "average"
    if word in ("highest", "lowest"):
        word = phrases.end_word(field, high=word == "highest")
    return f"the {word} {field.noun.removeprefix(f'{word} ')}"


def _aggregate(query: Query) -> list[str]:
    things, what = group(query.entity, query.conditions), counted(query.subject)
    if what and query.ask in ("total", "average") and query.conditions and _is_brief(query):
        opening = "On average" if query.ask == "average" else "In total"
        return [f"{opening}, how many {what} do {things} have?"]
    is_of = query.ask == "average" and query.conditions and not what and "record" not in query.entity.noun
    link = "among" if query.ask in ("highest", "lowest") else "of" if is_of else "across"
    wordings = [f"What is {_figure(query)} {link} {things}{_in_unit(query)}?"]
    if query.conditions and " for " not in things:
        wordings.append(f"For {things}, what is {_figure(query)}{_in_unit(query)}?")
    return wordings


def _measurement(query: Query) -> list[str]:
    asked, conditions = _figure(query), query.conditions
    for condition in conditions if len(conditions) > 1 else ():
        # `the "Speed" test score`, and not `the test score for the test "Speed"`.
        if asked.startswith(f"the {condition.field.noun} "):
            asked = asked.replace("the", f'the "{condition.values[0]}"', 1)
            conditions = tuple(other for other in conditions if other != condition)
    return [f"What is {asked} {phrases.measured_for(conditions)}{_in_unit(query)}?"]


def _distribution(query: Query) -> list[str]:
    field, things = query.subject, group(query.entity, query.conditions)
    if query.ask == "variety":
        things = things if query.conditions else f"the {plural(query.entity.noun)}"
        if _is_brief(query) and (ending := _VARIETY_ENDINGS.get(phrases.preposition(field))):
            return [f"How many different {plural(field.noun)} {ending.format(things)}?"]
        if phrases.preposition(field) == "for":
            return [f"How many different {plural(field.noun)} have {things.removeprefix('the ')}?"]
        return [f"How many different {plural(field.noun)} are there among {things}?"]
    if phrases.preposition(field) or (field.kind == "name" and phrases.is_person(field)):
        return [f"Which {field.noun} has the most {things.partition(' ')[2]}?"]
    return [f"What is the most common {field.noun} among {things}?"]


def _share(query: Query) -> list[str]:
    *others, last = query.conditions
    things, verb, trait = group(query.entity, others), verb_for(last), condition_phrase(last)
    if others:
        return [f"Of {things}, what percentage {verb} {trait}?"]
    return [f"What percentage of {things} {verb} {trait}?"]


def _gap(query: Query) -> list[str]:
    *others, last = query.conditions
    noun, verb = query.entity.noun, verb_for(last)
    one, other = (replace(last, test="is", values=(value,)) for value in last.values)
    if query.field:
        first = phrases.those(noun, [one]) if others else phrases.qualified(plural(noun), [one])
        second = phrases.those(noun, [other])
        text = f"much higher is {_figure(query)} of {first} than of {second}{_in_unit(query)}?"
    else:
        first, second = condition_phrase(one), condition_phrase(other)
        if verb == "have" and first.startswith(opening := f"the {last.field.noun} "):
            second = second.removeprefix(opening)
        verb = "are there" if verb == "are" and not phrases.adjective(one) else verb
        text = f"many more {'' if others else f'{plural(noun)} '}{verb} {first} than {second}?"
    return [f"Among {group(query.entity, others)}, how {text}" if others else f"How {text}"]
