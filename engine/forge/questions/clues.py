"""Finds sentences that say something of one named thing, and so can be turned into `Which ...?`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from vakra_engine.data.documents import Document
from vakra_engine.forge.drafts import mentions
from vakra_engine.forge.questions.facts import Names, sentences_of
from vakra_engine.forge.schema.records import Entity
from vakra_engine.forge.sources.passages import SourcePassage

_VERB = re.compile(
    r"is|was|has|had|can|[a-z]{3,}(?:ed|[^su]s)|began|grew|won|built|made|took|became|sold|led|runs"
)
# Words that lean on an earlier sentence, or on who is writing.
_DEPENDENT = re.compile(
    r"\b(?:also|this|these|those|then|however|same|too|either|there|such|both|another"
    r"|I|me|my|we|us|our|you|your)\b|[{}]"
)
_LONGEST_NAME_WORDS = 8
_CLAUSE_WORDS = range(6, 21)


class Clue(Struct, frozen=True):
    subject: str
    entity: Entity
    clause: str  # `was cut from a flooded quarry`
    passage: Document

    @property
    def question(self) -> str:
        return f"Which {self.entity.noun} {self.clause}?"


def find_clues(passages: Sequence[SourcePassage], names: Names) -> list[Clue]:
    """Clues whose wording is said of one thing only."""
    by_clause = defaultdict(list)
    for passage in passages:
        for clue in _clues(passage, names):
            by_clause[clue.clause.lower()].append(clue)
    return [clues[0] for clues in by_clause.values() if len({clue.subject for clue in clues}) == 1]


def _clues(passage: SourcePassage, names: Names) -> Iterator[Clue]:
    named = None
    for sentence in sentences_of(passage.body):
        words = sentence.split(" ")
        named, rest = (named, words[1:]) if words[0] in ("It", "He", "She") else _opening_name(words, names)
        clause = re.split(r"[,;:] ", " ".join(rest))[0]
        is_whole = clause == " ".join(rest) or re.match(
            r", (?:and|but|which) ", " ".join(rest)[len(clause) :]
        )
        if named and is_whole and len(clause.split()) in _CLAUSE_WORDS and _VERB.fullmatch(rest[0]):
            entity, name = named
            if clause.isprintable() and not _DEPENDENT.search(clause) and not mentions(clause, name):
                yield Clue(name, entity, clause, passage.document)


def _opening_name(words: list[str], names: Names) -> tuple[tuple[Entity, str] | None, list[str]]:
    for start in (0, 1) if words[0] == "The" else (0,):
        for end in range(min(start + _LONGEST_NAME_WORDS, len(words) - 1), start, -1):
            if named := names.get(" ".join(words[start:end]).strip('"“”').lower()):
                return named, words[end:]
    return None, []
