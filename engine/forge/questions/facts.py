"""Finds short facts in passages: those stated in a few plain patterns, which need no model to read."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from vakra_engine.data.documents import Document
from vakra_engine.forge.questions.query import Value
from vakra_engine.forge.questions.sampler import is_plain
from vakra_engine.forge.schema.records import Entity
from vakra_engine.forge.schema.vocabulary import PEOPLE
from vakra_engine.forge.sources.passages import SourcePassage

Names = Mapping[
    str, tuple[Entity, str]
]  # by lower-case name: what it names, and its spelling in the database

_NOUN = r"[A-Za-z][a-z]+(?: [a-z]+){0,2}"
_VERB = r"[a-z]{3,}ed|built|made|written|drawn|grown|born|run|won|sold|bred|led"
_PROPER = r"[A-Z][\w'’-]*(?: (?:(?:of|de|van|von|and|&) )?[A-Z][\w'’-]*){0,4}"
_ENTRY = re.compile(r"(?:[-*+] +)?\**([A-Za-z][A-Za-z ]{2,30}?)\**:\** +(\S.*?)\.?")
_EVENT = re.compile(
    rf"(?P<subject>.{{2,80}}?) (?P<be>was|were|is|are) (?P<verb>(?:first )?(?:{_VERB}))"
    r"(?P<rest> (?:in|by) .*)"
)
_YEAR = re.compile(rf"(?: by (?:the )?{_PROPER})? in ((?:1\d|20)\d\d)(?= *[,.;]| by | and |$)")
_MAKER = re.compile(rf"(?: in \d{{4}})? by (?:the )?({_PROPER})(?= *[.;]| in \d|$)")
_PROPERTIES = [
    re.compile(rf"The (?P<noun>{_NOUN}) of (?P<subject>.{{2,80}}?) is (?P<value>.+)"),
    re.compile(rf"(?P<subject>Its|.{{2,80}}?['’]s) (?P<noun>{_NOUN}) is (?P<value>.+)"),
]
_SHORT_VALUE = re.compile(rf"(?:the )?({_PROPER}|\d[\d,.:/-]*(?: [a-z]+)?|[A-Z\d][\w-]*\d[\w-]*|\S+@\S+)")
_LINK = re.compile(r"\[([^][]*)\]\([^()]*\)")
_EMPHASIS = str.maketrans("", "", "*`")
_REMARKS = {"note", "notes", "tip", "warning", "example", "see also", "source", "todo", "name", "title"}


class Fact(Struct, frozen=True):
    subject: str
    entity: Entity | None  # what the subject is in the database, if it is there
    wording: str  # a question, with `{}` for the subject
    noun: str  # what the value is to the subject, if one noun says it
    value: Value
    passage: Document
    is_withheld: bool = False  # copied from a column that no endpoint reads


def find_facts(passages: Sequence[SourcePassage], names: Names) -> list[Fact]:
    """Facts to which the passages give exactly one value."""
    answers: dict[tuple[str, str], list[Fact]] = defaultdict(list)
    for passage in passages:
        for subject, wording, noun, value in _statements(passage, names):
            entity, spelled = names.get(subject.lower(), (None, subject))
            if is_plain(value) and is_plain(spelled):
                answers[spelled, wording].append(
                    Fact(spelled, entity, wording, noun, value, passage.document)
                )
    return [facts[0] for facts in answers.values() if len({fact.value for fact in facts}) == 1]


def asking_for(noun: str) -> str:
    if noun.endswith("ed") and " " not in noun:
        return f"When was {{}} {noun}?"
    if re.fullmatch(rf"(?:{_VERB}) (?:by|in)", noun):
        return f"Who was {{}} {noun}?" if noun.endswith("by") else f"What was {{}} {noun}?"
    return f"{'Who' if noun.split()[-1] in PEOPLE else 'What'} is the {noun} of {{}}?"


def sentences_of(text: str) -> list[str]:
    plain = " ".join(_LINK.sub(r"\1", text).translate(_EMPHASIS).split())
    return [
        sentence.rstrip(". ")
        for sentence in re.split(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<![MDS][rt]\.) (?=[A-Z])", plain)
    ]


def _statements(passage: SourcePassage, names: Names) -> Iterator[tuple[str, str, str, str]]:
    known = [heading for heading in passage.headings if heading.lower() in names]
    topic = (known or passage.headings[:1])[-1]
    prose = []
    for line in passage.body.split("\n"):
        entry = _ENTRY.fullmatch(line.strip())
        if not entry or ". " in entry[2]:
            prose.append(line)
        elif (known or len(passage.headings) == 1) and _is_entry(noun := entry[1].lower(), entry[2]):
            is_verb = noun.endswith(("ed", " by", " in"))
            yield topic, asking_for(noun), "" if is_verb else noun, entry[2].strip("*`")
    current: str | None = topic if known else None
    for sentence in sentences_of(" ".join(prose)):
        found = list(_in_sentence(sentence))
        said = found[0][0] if found else re.split(r" (?:is|was|has|are|were) ", sentence)[0]
        # "It" is trusted only straight after a sentence about a known subject.
        if not re.match(r"Its?\b", said):
            current = _subject(said, topic, names)
        if current:
            yield from ((current, *statement[1:]) for statement in found)


def _is_entry(key: str, value: str) -> bool:
    return key not in _REMARKS and len(key.split()) <= 3 and len(value.split()) <= 5


def _in_sentence(sentence: str) -> Iterator[tuple[str, str, str, str]]:
    for pattern in _PROPERTIES:
        if (found := pattern.fullmatch(sentence)) and (value := _SHORT_VALUE.fullmatch(found["value"])):
            noun = found["noun"].lower()
            yield re.sub(r"['’]s$", "", found["subject"]), asking_for(noun), noun, value[1]
            return
    if found := _EVENT.fullmatch(sentence):
        if year := _YEAR.match(found["rest"]):
            yield found["subject"], f"In what year {found['be']} {{}} {found['verb']}?", "", year[1]
        if maker := _MAKER.match(found["rest"]):
            yield found["subject"], f"Who {found['be']} {{}} {found['verb']} by?", "", maker[1]


def _subject(said: str, topic: str, names: Names) -> str | None:
    """The name in `the ferry "Marigold"`, if it is the passage's topic or in the database."""
    bare = re.sub(r"^[Tt]he (?:[a-z]+ ){0,2}", "", said).strip('"“”')
    return next(
        (name for name in (said, bare) if name.lower() in names or name.lower() == topic.lower()), None
    )
