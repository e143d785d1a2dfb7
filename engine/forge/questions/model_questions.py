"""Has a model write a question about each of some passages, and keeps those that a program can confirm."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from random import Random
from typing import NamedTuple

from vakra_engine.data.database import quote
from vakra_engine.data.documents import Document
from vakra_engine.forge.asking import ask_each
from vakra_engine.forge.direct_sql import DirectSql, as_number
from vakra_engine.forge.drafts import document_of, mentions
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.report import Tally, counting_rejections
from vakra_engine.forge.schema.records import Schema
from vakra_engine.forge.sources.passages import SourcePassage
from vakra_engine.models import ModelSettings

_INSTRUCTION = """\
You write quiz questions about a company's documents. Read the text, and pick one specific fact in it: \
a number, an amount, a period, a date or a name. Write the question that a colleague who has not seen the \
text would ask to learn that fact. The question names its subject, and does not hold the answer. The answer \
is a few words, copied exactly from the text. Reply with JSON alone.

Example text:
Company cars: Servicing
Every car is serviced at Holt Garage. Drivers must report a dent within five days.

Example reply:
{"question": "How soon must a driver report a dent in a company car?", "answer": "within five days"}"""
_SCHEMA = {
    "type": "object",
    "properties": {"question": {"type": "string"}, "answer": {"type": "string"}},
    "required": ["question", "answer"],
    "additionalProperties": False,
}
_LABELLED = re.compile(r"^\W*question\W+(.+)\n+\W*answer\W*?:\**\s*(.+)", re.I | re.M)
_NEEDS_THE_PASSAGE = re.compile(
    r"\b(?:(?:the|this) (?:passage|text|excerpt|paragraph|section|document|author|example)"
    r"|mentioned|described|above|following)\b|^(?:is|are|was|were|do|does|did|can|may|must|should|will)\b",
    re.I,
)
_EDGES = " .,;:!\"'“”*`"
_OPENING = re.compile(r"^(?:the|an?|within|after|before|at|in|on|by|for|from|to|every|up to) ", re.I)
_MOST_ANSWER_WORDS = 6
_FEWEST_PASSAGE_CHARACTERS = 15
_QUESTION_CHARACTERS = range(15, 300)
_MOST_CELLS = 50_000_000


class PassageQuestion(NamedTuple):
    question: str
    answer: str
    passage: Document


def write_questions(
    passages: Sequence[SourcePassage],
    count: int,
    model: ModelSettings,
    schema: Schema,
    database: DirectSql,
    tally: Tally,
    rng: Random,
) -> list[PassageQuestion]:
    """Asks about `count` passages, one from each document before a second from any."""
    chosen = [each.document for each in _in_turn(passages, rng)][:count]
    replies = ask_each(model, [each.text for each in chosen], _INSTRUCTION, "wrote no questions", _SCHEMA)
    written = []
    for passage, reply in zip(chosen, replies, strict=True):
        with counting_rejections(tally):
            written.append(_checked(*_read_reply(reply or ""), passage))
    stored = _in_database([each.answer for each in written], schema, database)
    answers = defaultdict(set)
    for each in written:
        answers[each.question.casefold()].add(each.answer.casefold())
    kept = []
    for each in written:
        if each.answer in stored:
            tally.reject("in_both_sources")
        elif len(answers[each.question.casefold()]) > 1:
            tally.reject("tied")
        else:
            kept.append(each)
    return kept


def _in_turn(passages: Sequence[SourcePassage], rng: Random) -> Iterator[SourcePassage]:
    by_document = defaultdict(list)
    for passage in rng.sample(passages, len(passages)):
        if len(passage.body) > _FEWEST_PASSAGE_CHARACTERS:
            by_document[document_of(passage.id)].append(passage)
    return (passage for turn in zip_longest(*by_document.values()) for passage in turn if passage)


def _read_reply(reply: str) -> tuple[str, str]:
    with suppress(ValueError, RecursionError):
        match json.JSONDecoder().raw_decode(reply, max(reply.find("{"), 0))[0]:
            case {"question": str(question), "answer": str() | int() | float() as answer}:
                return question, str(answer)
    if found := _LABELLED.search(reply[:2_000]):
        return found[1], found[2]
    raise Rejected("no_question")


def _checked(question: str, answer: str, passage: Document) -> PassageQuestion:
    question, text = " ".join(question.split()), " ".join(passage.text.split())
    is_question = len(question) in _QUESTION_CHARACTERS and question.endswith(("?", "？"))
    if not (is_question and question.isprintable()) or _NEEDS_THE_PASSAGE.search(question):
        raise Rejected("no_question")
    # Gold is the bare value, so that "5 days" is as right as "within 5 days".
    answer = _OPENING.sub("", _OPENING.sub("", " ".join(answer.split()).strip(_EDGES)))
    is_short = len(answer.split()) <= _MOST_ANSWER_WORDS and len(answer) <= 60
    if not (is_short and any(map(str.isalnum, answer)) and _holds(text, answer)):
        raise Rejected("not_a_span")
    words = re.findall(r"\w+", answer)
    if _holds(question, answer) or all(mentions(question, word) for word in words):
        raise Rejected("given_away")
    return PassageQuestion(question, answer, passage)


def _holds(text: str, span: str) -> bool:
    return mentions(text, span) if span.isascii() else span.casefold() in text.casefold()


def _in_database(answers: Sequence[str], schema: Schema, database: DirectSql) -> set[str]:
    """The answers that are a value of the database, or whole words within one."""
    numbers = {answer: number for answer in answers if (number := as_number(answer)) is not None}
    wanted = re.compile("|".join(re.escape(answer.casefold()) for answer in answers))
    found: set[str] = set()
    for table in schema.tables.values() if answers else ():
        for column in map(quote, table.columns):
            source = f"SELECT DISTINCT {column} FROM {quote(table.name)} WHERE"
            equal = database.rows(f"{source} {column} IN ({', '.join(map(repr, numbers.values()))})")
            found |= {answer for answer, number in numbers.items() if [number] in equal}
            for (cell,) in database.rows(f"{source} typeof({column}) = 'text'", limit=_MOST_CELLS):
                if wanted.search(cell.casefold()):
                    found |= {a for a in answers if (a == cell if a in numbers else _holds(cell, a))}
    return found
