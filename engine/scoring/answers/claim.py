"""The sentences in which an answer gives gold's values, beside the question that they should answer."""

from collections.abc import Callable, Set

from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.scoring.answers.meanings import meaning
from vakra_engine.scoring.answers.reading import Reading
from vakra_engine.scoring.answers.tokens import Key
from vakra_engine.scoring.answers.vocabulary import is_telling

_SHORT_FORMS = frozenset(["no", "mr", "mrs", "ms", "dr", "st", "vs"])


class Claim:
    """`terms` gives the words of gold's tools, arguments and columns, which are on the question's topic."""

    def __init__(self, reading: Reading, terms: Callable[[], Set[Key]]) -> None:
        self.reading = reading
        self.question = reading.question
        self._find_terms = terms
        self.sentence = self._find_sentences()  # the places of their tokens, but for gold's own

    @lazy
    def terms(self) -> Set[Key]:
        return self._find_terms()

    @lazy
    def keys(self) -> set[Key]:
        return {self.reading.tokens[at].key for at in self.sentence}

    @lazy
    def meanings(self) -> set[str]:
        """Of every word in the whole answer."""
        return {meaning(key) for key in {token.key for token in self.reading.tokens} if isinstance(key, str)}

    @lazy
    def dropped(self) -> set[str]:
        """The question's telling words that the answer does without, if it restates the question at all."""
        telling = self.question.telling
        dropped = {word for word in telling if meaning(word) not in self.meanings}
        if not dropped:
            return dropped
        kept = {meaning(word) for word in telling - dropped}
        return dropped if any(isinstance(key, str) and meaning(key) in kept for key in self.keys) else set()

    def is_new(self, key: Key) -> bool:
        """Whether the word brings in something that neither the question nor gold's calls speak of."""
        if not isinstance(key, str) or not is_telling(key) or meaning(key) in self.question.meanings:
            return False
        return meaning(key) not in self._term_meanings

    @lazy
    def _term_meanings(self) -> set[str]:
        return {meaning(term) for term in self.terms if isinstance(term, str)}

    def _follows_a_short_form(self, at: int) -> bool:
        return self.reading.gap_before(at) == ". " and self.reading.key_at(at - 1) in _SHORT_FORMS

    def _find_sentences(self) -> list[int]:
        found: list[int] = []
        sentence: list[int] = []
        has_gold = False
        for at, (token, mention) in enumerate(zip(self.reading.tokens, self.reading.mention_at, strict=True)):
            # The line that introduces a list belongs to its first item.
            if (
                token.gap != " "
                and token.starts_sentence
                and ":" not in token.gap
                and not self._follows_a_short_form(at)
            ):
                found += sentence if has_gold else ()
                sentence, has_gold = [], False
            if mention and mention.role == "gold":
                has_gold = True
            else:
                sentence.append(at)
        return found + sentence if has_gold else found
