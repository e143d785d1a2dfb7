"""Finds what passages can be asked about, by a few plain patterns that need no model."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from vakra_engine.data.documents import Document
from vakra_engine.forge.drafts import mentions
from vakra_engine.forge.questions.query import Value
from vakra_engine.forge.questions.sampler import is_plain
from vakra_engine.forge.schema.records import Entity
from vakra_engine.forge.schema.vocabulary import PEOPLE
from vakra_engine.forge.sources.passages import SourcePassage

# By lower-case name: what it names, and its spelling in the database.
Names = Mapping[str, tuple[Entity, str]]

_NOUN = r"[A-Za-z][a-z]+(?: [a-z]+){0,2}"
_PARTICIPLE = r"[a-z]{3,}ed|built|made|written|drawn|grown|born|run|won|sold|bred|led"
_PROPER = r"[A-Z][\w'’-]*(?: (?:(?:of|de|van|von|and|&) )?[A-Z][\w'’-]*){0,4}"
_ENTRY = re.compile(r"(?:[-*+] +)?\**([A-Za-z][A-Za-z ]{2,30}?)\**:\** +(\S.*?)\.?")
_PHRASE = re.compile(r"[A-Za-z][a-z-]*,?(?: [a-z-]+,?){2,}|(?:An?|The) [a-z].*")
_EVENT = re.compile(
    rf"(?P<subject>.{{2,80}}?) (?P<be>was|were|is|are) (?P<verb>(?:first )?(?:{_PARTICIPLE}))"
    r"(?P<rest> (?:in|by) .*)"
)
_YEAR = re.compile(rf"(?: by (?:the )?{_PROPER})? in ((?:1\d|20)\d\d)(?= *[,.;]| by | and |$)")
_MAKER = re.compile(rf"(?: in \d{{4}})? by (?:the )?({_PROPER})(?= *[.;]| in \d|$)")
_PROPERTIES = [
    re.compile(rf"The (?P<noun>{_NOUN}) of (?P<subject>.{{2,80}}?) is (?P<value>.+)"),
    re.compile(rf"(?P<subject>Its|.{{2,80}}?['’]s) (?P<noun>{_NOUN}) is (?P<value>.+)"),
]
_SHORT_VALUE = re.compile(rf"(?:the )?({_PROPER}|\d[\d,.:/-]*(?: [a-z]+)?|[A-Z\d][\w-]*\d[\w-]*|\S+@\S+)")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<![MDS][rt]\.) (?=[A-Z])")
_LINK = re.compile(r"\[([^][]*)\]\([^()]*\)")
_EMPHASIS = str.maketrans("", "", "*`")
_REMARKS = {"note", "notes", "tip", "warning", "example", "see also", "source", "todo", "name", "title"}
_CLAUSE_VERB = re.compile(
    r"is|was|has|had|can|[a-z]{3,}(?:ed|[^su]s)|began|grew|won|built|made|took|became|sold|led|runs"
)
# Words that refer to an earlier sentence, or to the writer or reader.
_NEEDS_CONTEXT = re.compile(
    r"\b(?:also|this|these|those|then|however|same|too|either|there|such|both|another"
    r"|I|me|my|we|us|our|you|your)\b|[{}]"
)
_LONGEST_NAME_WORDS = 8
_CLAUSE_WORDS = range(6, 21)


class Fact(Struct, frozen=True):
    """A short value that a passage gives for a subject, with the question that asks for it."""

    subject: str
    entity: Entity | None  # what the subject is in the database, if it is there
    wording: str  # a question, with `{}` for the subject
    noun: str  # what the value is to the subject, if one noun says it
    value: Value
    passage: Document
    is_withheld: bool = False  # copied from a column that no endpoint reads


def find_facts(passages: Sequence[SourcePassage], names: Names) -> list[Fact]:
    """Finds the facts to which the passages give exactly one value."""
    answers: dict[tuple[str, str], list[Fact]] = defaultdict(list)
    for passage in passages:
        for subject, wording, noun, value in _statements(passage, names):
            entity, spelled = names.get(subject.lower(), (None, subject))
            if is_plain(value) and is_plain(spelled):
                fact = Fact(spelled, entity, wording, noun, value, passage.document)
                answers[spelled, wording].append(fact)
    return [facts[0] for facts in answers.values() if len({fact.value for fact in facts}) == 1]


def _question_for(noun: str) -> str:
    if noun.endswith("ed") and " " not in noun:
        return f"When was {{}} {noun}?"
    if re.fullmatch(rf"(?:{_PARTICIPLE}) (?:by|in)", noun):
        return f"Who was {{}} {noun}?" if noun.endswith("by") else f"What was {{}} {noun}?"
    return f"{'Who' if noun.split()[-1] in PEOPLE else 'What'} is the {noun} of {{}}?"


def _sentences(text: str) -> list[str]:
    plain = " ".join(_LINK.sub(r"\1", text).translate(_EMPHASIS).split())
    return [sentence.rstrip(". ") for sentence in _SENTENCE_BREAK.split(plain)]


def _statements(passage: SourcePassage, names: Names) -> Iterator[tuple[str, str, str, str]]:
    known = [heading for heading in passage.headings if heading.lower() in names]
    topic = (known or passage.headings[:1])[-1]
    prose = []
    for line in passage.body.split("\n"):
        entry = _ENTRY.fullmatch(line.strip())
        if not entry or ". " in entry[2]:
            prose.append(line)
        elif (known or len(passage.headings) == 1) and _is_entry(noun := entry[1].lower(), entry[2], topic):
            is_verb = noun.endswith(("ed", " by", " in"))
            yield topic, _question_for(noun), "" if is_verb else noun, entry[2].strip("*`")
    current: str | None = topic if known else None
    for sentence in _sentences(" ".join(prose)):
        found = list(_in_sentence(sentence))
        opening = found[0][0] if found else re.split(r" (?:is|was|has|are|were) ", sentence)[0]
        # "It" is trusted only straight after a sentence about a known subject.
        if not re.match(r"Its?\b", opening):
            current = _subject(opening, topic, names)
        if current:
            yield from ((current, *statement[1:]) for statement in found)


def _is_entry(key: str, value: str, topic: str) -> bool:
    """Whether a line gives a property of the topic. One that defines a term has a phrase as its value."""
    defines = mentions(key, topic) or _PHRASE.fullmatch(value.strip("*`")) is not None
    return key not in _REMARKS and len(key.split()) <= 3 and len(value.split()) <= 5 and not defines


def _in_sentence(sentence: str) -> Iterator[tuple[str, str, str, str]]:
    for pattern in _PROPERTIES:
        if (found := pattern.fullmatch(sentence)) and (value := _SHORT_VALUE.fullmatch(found["value"])):
            noun = found["noun"].lower()
            yield re.sub(r"['’]s$", "", found["subject"]), _question_for(noun), noun, value[1]
            return
    if found := _EVENT.fullmatch(sentence):
        if year := _YEAR.match(found["rest"]):
            yield found["subject"], f"In what year {found['be']} {{}} {found['verb']}?", "", year[1]
        if maker := _MAKER.match(found["rest"]):
            yield found["subject"], f"Who {found['be']} {{}} {found['verb']} by?", "", maker[1]


def _subject(opening: str, topic: str, names: Names) -> str | None:
    """Finds the name in a phrase such as `the ferry "Marigold"`, if it is the topic or in the database."""
    bare = re.sub(r"^[Tt]he (?:[a-z]+ ){0,2}", "", opening).strip('"“”')
    return next(
        (name for name in (opening, bare) if name.lower() in names or name.lower() == topic.lower()), None
    )


class Description(Struct, frozen=True):
    """A clause that a passage says of one named thing, and so can be turned into `Which ...?`."""

    subject: str
    entity: Entity
    clause: str  # `was cut from a flooded quarry`
    passage: Document

    @property
    def question(self) -> str:
        return f"Which {self.entity.noun} {self.clause}?"


def find_descriptions(passages: Sequence[SourcePassage], names: Names) -> list[Description]:
    """Finds the clauses that the passages say of exactly one named thing."""
    by_clause = defaultdict(list)
    for passage in passages:
        for description in _descriptions_in(passage, names):
            by_clause[description.clause.lower()].append(description)
    return [found[0] for found in by_clause.values() if len({each.subject for each in found}) == 1]


def _descriptions_in(passage: SourcePassage, names: Names) -> Iterator[Description]:
    named = None
    for sentence in _sentences(passage.body):
        words = sentence.split(" ")
        named, rest = (named, words[1:]) if words[0] in ("It", "He", "She") else _opening_name(words, names)
        predicate = " ".join(rest)
        clause = re.split(r"[,;:] ", predicate)[0]
        is_whole = clause == predicate or re.match(r", (?:and|but|which) ", predicate[len(clause) :])
        if named and is_whole and len(clause.split()) in _CLAUSE_WORDS and _CLAUSE_VERB.fullmatch(rest[0]):
            entity, name = named
            if clause.isprintable() and not _NEEDS_CONTEXT.search(clause) and not mentions(clause, name):
                yield Description(name, entity, clause, passage.document)


def _opening_name(words: list[str], names: Names) -> tuple[tuple[Entity, str] | None, list[str]]:
    for start in (0, 1) if words[0] == "The" else (0,):
        for end in range(min(start + _LONGEST_NAME_WORDS, len(words) - 1), start, -1):
            if named := names.get(" ".join(words[start:end]).strip('"“”').lower()):
                return named, words[end:]
    return None, []
