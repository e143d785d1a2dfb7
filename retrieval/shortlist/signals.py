"""The `corrected` ranking: a weighted sum of signals from a tool's name, description and parameters.

A domain's tools are near copies of each other, which one sentence vector blurs. So words are also
matched one by one, by meaning, and the values in a question are compared with what a tool takes.
The patterns are for English.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from vakra_engine.retrieval.embedders import Embedder, Vectors
from vakra_engine.retrieval.shortlist.ranking import Cosines, DescribedTool

# Fitted by bench/shortlist_weights.py.
WEIGHTS = {
    "summary": 11.49,  # the question, less its values, is like the description's first sentence
    "commonness": -11.11,  # the tool is like all the others, and so a little like every question
    "words_in_text": 0.73,  # the question's rare words occur anywhere in the tool
    "words_in_name": 3.79,  # ... or in its name
    "name_unasked": -0.33,  # the name has rare words that the question lacks
    "inputs_asked": -2.46,  # the question names the tool's inputs, so probably wants them as outputs
    "values_fit": 6.65,  # the question's values are like the tool's parameters
    "value_count": -0.47,  # there are more values than parameters, or fewer
    "values_unused": -1.02,  # the tool has nowhere to put the question's values
    "values_lacking": -0.65,  # the tool needs a kind of value that the question lacks
    "other_aggregate": -1.24,  # only one of the two is about a count, a share or an average
}
_TOPIC = ("summary", "commonness", "words_in_text", "words_in_name", "name_unasked")
UNRELATED_WORDS = 0.3  # a usual cosine between two of MiniLM's words
_CALENDAR = re.compile("date|year|month")

Signal = NDArray[Any]  # a value for each tool
MAX_QUESTION_CHARACTERS = 2000

_STOP_WORDS = """a all among an and any are as at be been being by can did do does for from get give given
    had has have her his in is it its list me of on operation or please provided retrieve retrieves return
    returns specific specified tell that the their them there these they this those to was were what which
    who whom whose with you"""
_IGNORED = frozenset(_STOP_WORDS.split())
_WORD = re.compile(r"[^\W\d_]{2,}")
_CAMEL_CASE_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SENTENCE_END = re.compile(r"(?<=\.)\s")

_QUOTED = r""""[^"]+"|(?<!\w)'[^']+'(?!\w)|“[^”]+”"""
_PROPER_NAME = r"(?<![.?!] )(?<!^)\b[A-Z][\w'.-]*(?:\s+(?:(?:of|the|and|de|van|in|a)\s+)*[A-Z][\w'.-]*)*"
_LITERAL = re.compile(rf"{_QUOTED}|{_PROPER_NAME}|(?P<number>\b[a-zA-Z]*\d[\w.,/:-]*)")

# Counts, shares and averages: how a sentence asks for each, and how a tool's name spells it.
_AGGREGATES = (
    (re.compile(r"how many|number of|\bcount|how often"), re.compile(r"count|number|num\b|total")),
    (re.compile(r"percent|\bratio|proportion|\brate of|%"), re.compile(r"percent|\bratio|proportion")),
    (re.compile(r"average|\bmean\b"), re.compile(r"average|avg|\bmean\b")),
)


class QuestionPhrasing(Struct, frozen=True):
    words: list[str]
    template: str  # without the values, which no description mentions
    literals: list[str]  # quotations, proper names and numbers: likely arguments
    numbers: int  # how many of the literals
    aggregates: list[bool]


class SignalRanking:
    def __init__(self, tools: Sequence[DescribedTool], embedder: Embedder) -> None:
        summaries = [_SENTENCE_END.split(tool.description, maxsplit=1)[0] or tool.name for tool in tools]
        self._summaries = Cosines(summaries, embedder)
        self._commonness = self._summaries.vectors @ self._summaries.vectors.mean(axis=0)
        self._aggregates = np.array(list(map(_aggregates_in, summaries, (tool.name for tool in tools))))
        self._words = _WordSignals(tools, embedder)
        self._parameters = _ParameterSignals(tools, embedder)
        self.name_rarity = self._words.name_rarity
        self.parameter_counts = self._parameters.count

    def scores(self, queries: Sequence[str]) -> Vectors:
        weights = np.array(list(WEIGHTS.values()), np.float32)[:, None]
        return np.array([(signals * weights).sum(axis=0) for signals in self.signals(queries)])

    def topic_scores(self, texts: Sequence[str]) -> Vectors:
        """Scores the tools for parts of questions, which need not give a tool's values or name its result."""
        questions = [_read_question(text, self._words.vocabulary) for text in texts]
        rows = [sum(WEIGHTS[name] * each[name] for name in _TOPIC) for each in self._text_signals(questions)]
        return np.array(rows, np.float32)

    def signals(self, queries: Sequence[str]) -> Iterable[Vectors]:
        """Yields a matrix for each query, with a row for each of `WEIGHTS` and a column for each tool."""
        questions = [_read_question(query, self._words.vocabulary) for query in queries]
        texts = self._text_signals(questions)
        values = _compare(self._parameters.cosines, [question.literals for question in questions])
        for question, of_text, value_rows in zip(questions, texts, values, strict=True):
            signals = {
                "other_aggregate": (self._aggregates != question.aggregates).sum(axis=1),
                **of_text,
                **self._parameters.signals(question, value_rows),
            }
            yield np.array([signals[name] for name in WEIGHTS], np.float32)

    def _text_signals(self, questions: Sequence[QuestionPhrasing]) -> Iterable[dict[str, Signal]]:
        summaries = self._summaries.scores([question.template for question in questions])
        words = _compare(self._words.cosines, [question.words for question in questions])
        for summary, word_rows in zip(summaries, words, strict=True):
            yield {"summary": summary, "commonness": self._commonness, **self._words.signals(word_rows)}


class _TextsByTool:
    """Combines values for texts into values for the tools that hold them. Text 0 is empty, and in all."""

    def __init__(self, held: Iterable[Iterable[str]], positions: Mapping[str, int]) -> None:
        groups = [[0, *(positions[text] for text in texts)] for texts in held]
        self._members = np.fromiter(chain.from_iterable(groups), np.intp)
        self._starts = np.cumsum([0, *map(len, groups[:-1])])

    def best(self, rows: Vectors) -> Signal:
        return np.maximum.reduceat(rows.take(self._members, axis=1), self._starts, axis=1)

    def total(self, values: Signal) -> Signal:
        return np.add.reduceat(values[self._members], self._starts)


class _WordSignals:
    def __init__(self, tools: Sequence[DescribedTool], embedder: Embedder) -> None:
        names = [_content_words(tool.name) for tool in tools]
        inputs = [_content_words(" ".join(_parameter_texts(tool))) for tool in tools]
        texts = [
            dict.fromkeys([*name, *_content_words(tool.description), *given])
            for tool, name, given in zip(tools, names, inputs, strict=True)
        ]
        tools_with_word = Counter(chain([""], *texts))
        self.vocabulary = {word: position for position, word in enumerate(tools_with_word)}
        self.cosines = Cosines(list(self.vocabulary), embedder)
        self._names, self._inputs, self._texts = (
            _TextsByTool(field, self.vocabulary) for field in (names, inputs, texts)
        )
        self._tool_count = len(tools)
        self._rarity = self._rarity_of(np.array(list(tools_with_word.values())))
        self._rarity[0] = 0
        self._input_rarity = self._inputs.total(self._rarity)
        self.name_rarity = self._names.total(self._rarity)

    def signals(self, cosines: Vectors) -> dict[str, Signal]:
        """Computes the signals of matching words. `cosines` has a row for each word of the question."""
        likeness = np.maximum(cosines - UNRELATED_WORDS, 0) / (1 - UNRELATED_WORDS)
        likeness[:, 0] = 0
        in_text = self._texts.best(likeness) ** 2
        rarity = self._rarity_of(in_text.sum(axis=1))
        asked = likeness.max(axis=0, initial=0) * self._rarity
        return {
            "words_in_text": rarity @ in_text,
            "words_in_name": rarity @ self._names.best(likeness) / max(rarity.sum(), 1e-6),
            "name_unasked": self._names.total(self._rarity - asked),
            "inputs_asked": (self._inputs.total(asked) + 0.5) / (self._input_rarity + 1),
        }

    def _rarity_of(self, tools_with_word: Signal) -> Signal:
        rarity: Signal = np.log((self._tool_count + 1) / (tools_with_word + 0.5))
        return rarity


class _ParameterSignals:
    def __init__(self, tools: Sequence[DescribedTool], embedder: Embedder) -> None:
        texts = [_parameter_texts(tool) for tool in tools]
        positions = {text: position for position, text in enumerate(dict.fromkeys(chain([""], *texts)))}
        self.cosines = Cosines(list(positions), embedder)
        self._members = _TextsByTool(texts, positions)
        self.count = np.array([len(given) for given in texts])
        numeric = np.array([_numeric_parameters(tool) for tool in tools])
        self._takes_number = numeric > 0
        self._takes_text = self.count > numeric

    def signals(self, question: QuestionPhrasing, cosines: Vectors) -> dict[str, Signal]:
        """Computes the signals of fitting values. `cosines` has a row for each value in the question."""
        above_usual = cosines - cosines.mean(axis=1, keepdims=True)
        above_usual[:, 0] = 0
        values = len(question.literals)
        has_number, has_text = question.numbers > 0, values > question.numbers
        return {
            "values_fit": self._members.best(above_usual).sum(axis=0),
            "value_count": abs(self.count - values),
            "values_unused": ~self._takes_text * int(has_text) + (self.count == 0) * int(values > 0),
            "values_lacking": self._takes_text * int(not has_text) + self._takes_number * int(not has_number),
        }


def _compare(cosines: Cosines, groups: Sequence[Sequence[str]]) -> Iterable[Vectors]:
    """Yields the cosines of each group's texts. All the distinct texts are embedded in one batch."""
    rows = {text: row for row, text in enumerate(dict.fromkeys(chain([""], *groups)))}
    scores = cosines.scores(list(rows))
    return (scores[[rows[text] for text in group]] for group in groups)


def _properties(tool: DescribedTool) -> dict[str, dict[str, Any]]:
    """A tool's parameters, with `{}` for any schema that is no object, as an attached server may send."""
    declared = tool.input_schema.get("properties")
    pairs = declared.items() if isinstance(declared, dict) else ()
    return {name: schema if isinstance(schema, dict) else {} for name, schema in pairs}


def _parameter_texts(tool: DescribedTool) -> list[str]:
    return [str(schema.get("description") or name) for name, schema in _properties(tool).items()]


def _numeric_parameters(tool: DescribedTool) -> int:
    return sum(
        schema.get("type") in ("integer", "number") or _CALENDAR.search(name) is not None
        for name, schema in _properties(tool).items()
    )


def _read_question(text: str, vocabulary: Container[str]) -> QuestionPhrasing:
    text = text.strip()[:MAX_QUESTION_CHARACTERS]
    literals = list(_LITERAL.finditer(text))

    def known_part(literal: re.Match[str]) -> str:
        known = (word for word in literal[0].split() if word.lower().strip(".\"'") in vocabulary)
        return " ".join(known) or "specific"

    return QuestionPhrasing(
        words=_content_words(text),
        template=_LITERAL.sub(known_part, text),
        literals=[literal[0].strip("\"'") for literal in literals],
        numbers=sum(literal["number"] is not None for literal in literals),
        aggregates=_aggregates_in(text),
    )


def _content_words(text: str) -> list[str]:
    words = _WORD.findall(_CAMEL_CASE_BREAK.sub(" ", text).lower())
    return [word for word in dict.fromkeys(words) if word not in _IGNORED]


def _aggregates_in(sentence: str, name: str = "") -> list[bool]:
    sentence, name = sentence.lower(), name.lower().replace("_", " ")
    return [bool(asked.search(sentence) or named.search(name)) for asked, named in _AGGREGATES]
