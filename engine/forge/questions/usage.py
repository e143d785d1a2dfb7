"""How English uses a field: what it counts, and which verb or preposition goes with it."""

from vakra_engine.forge.schema.records import Attribute
from vakra_engine.forge.schema.vocabulary import ADDITIVE, EVENTS, PEOPLE, PLACES, PREPOSITIONS, STAFF

HANDLED_BY = "handled by"


def counted(field: Attribute) -> str:
    """`pages`, for a number of pages."""
    return field.noun.removeprefix("number of ") if field.noun.startswith("number of ") else ""


def event(field: Attribute) -> str:
    """`built`, for a year built, and `hired`, for a hire date."""
    words = field.noun.replace(" of ", " ").split(" ")
    if len(words) != 2 or not {"year", "date"} & set(words) or field.kind == "measure":
        return ""
    is_verb = words[0] in ("year", "date") and words[1].endswith(("ed", "built", "born"))
    verb = words[1] if is_verb else EVENTS.get(words[0]) or EVENTS.get(words[1], "")
    return "added" if verb == "created" and field.describes_people else verb


def is_the_time(field: Attribute) -> bool:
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
