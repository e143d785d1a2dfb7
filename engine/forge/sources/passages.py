"""Reads documents, and cuts them into passages."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vakra_engine.data.documents import Document
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.json_array import iter_spans
from vakra_engine.forge.sources.cell_values import read_any_encoding, without_invisible
from vakra_engine.forge.sources.formatted_documents import MARKDOWN_READERS

MAX_PASSAGE_CHARACTERS = 900  # about what the default embedder reads
MAX_PASSAGES = 200_000
_LONGEST_HEADING = 200  # each is repeated in every passage below it
_PROSE = (".txt", ".md", ".markdown")
_RECORDS = (".jsonl", ".ndjson", ".json")
_FORMATS = "PDF, Word (.docx), HTML, Markdown, text and JSON Lines"
_TEXT_KEYS = ("text", "contents", "content", "body")
_FRONT_MATTER = re.compile(r"\A---\n(.*?)\n---\n", re.S)
_UNDERLINED = re.compile(r"^(\S.*)\n(?=(.))[=-]{3,} *$", re.M)
_HEADING = re.compile(r"(#{1,6}) +(.*)")
# As many words as fit, or else a cut through one. textwrap takes quadratic time over text without spaces.
_WHOLE_WORDS = re.compile(
    rf"\S.{{0,{MAX_PASSAGE_CHARACTERS - 1}}}(?!\S)|\S{{{MAX_PASSAGE_CHARACTERS}}}", re.S
)
_log = logging.getLogger(__name__)


class SourcePassage(NamedTuple):
    id: str
    headings: tuple[str, ...]  # outermost first
    body: str

    @property
    def document(self) -> Document:
        return Document(self.id, f"{': '.join(self.headings)}\n{self.body}")


def read_passages(source: Path) -> list[SourcePassage]:
    if not source.exists():
        raise VakraError(f"There is nothing at {source}.", "Give --documents a folder or a file.")
    root = source if source.is_dir() else source.parent
    files = sorted(path for path in source.rglob("*") if path.is_file()) if source.is_dir() else [source]
    passages: list[SourcePassage] = []
    for path in files:
        name, suffix = path.relative_to(root).as_posix(), path.suffix.lower()
        if re.search(r"(^|/)(\.|~\$)|\.tasks\.ya?ml$", name, re.I):
            continue
        if suffix not in (*_PROSE, *_RECORDS, *MARKDOWN_READERS):
            _log.warning(f"{path} was left out: only {_FORMATS} are read. Save it as one of those.")
            continue
        sections = _record_sections(path) if suffix in _RECORDS else _prose_sections(path)
        pieces = ((headings, piece) for headings, body in sections for piece in _pieces(body))
        number = 0
        for number, (headings, piece) in enumerate(pieces, start=1):
            shortened = tuple(heading[:_LONGEST_HEADING] for heading in headings)
            passages.append(SourcePassage(f"{name}#{number}", shortened, piece))
            if len(passages) > MAX_PASSAGES:
                raise VakraError(
                    f"{source} makes more than {MAX_PASSAGES:,} passages.", "Give fewer documents."
                )
        if not number:
            _log.warning(f"{path} holds no text, and was left out.")
    if not passages:
        raise VakraError(
            f"{source} holds no text to read.", f"Give {_FORMATS} files, or leave out --documents."
        )
    return passages


def _prose_sections(path: Path) -> Iterator[tuple[tuple[str, ...], str]]:
    text = without_invisible(MARKDOWN_READERS.get(path.suffix.lower(), read_any_encoding)(path)).strip()
    title = re.sub(r"[_-]+", " ", path.stem)
    if front := _FRONT_MATTER.match(text):
        stated = re.search(r"^title: *(.+)", front[1], re.M)
        title, text = stated[1].strip("\"' ") if stated else title, text[front.end() :].strip()
    text = _UNDERLINED.sub(lambda found: f"{'#' if found[2] == '=' else '##'} {found[1]}", text)
    first, _, rest = text.partition("\n")
    if rest and len(first) < 80 and not re.search(r"^#|[.:,]", first) and not rest[0].islower():
        title, text = first.strip(), rest
    headings, lines, in_code = {1: title}, list[str](), False
    for line in text.split("\n"):
        in_code ^= line.startswith("```")
        if in_code or not (heading := _HEADING.match(line)):
            lines.append(line.rstrip())
            continue
        yield tuple(headings.values()), "\n".join(lines)
        level = len(heading[1])
        headings = {depth: name for depth, name in headings.items() if depth < level}
        headings[level], lines = heading[2].strip("#* \t"), []
    yield tuple(headings.values()), "\n".join(lines)


def _record_sections(path: Path) -> Iterator[tuple[tuple[str, ...], str]]:
    for record, span in iter_spans(path):
        items = record.items() if isinstance(record, dict) else []
        texts = {key.strip().lower(): without_invisible(text) for key, text in items if isinstance(text, str)}
        body = next((texts[key] for key in _TEXT_KEYS if key in texts), None)
        if body is None:
            raise VakraError(
                f"{path}, line {span.line}: the record has no text.",
                'Write it as {"title": "...", "text": "..."}.',
            )
        first, newline, rest = body.strip().partition("\n")
        if title := " ".join(texts.get("title", "").split()):
            yield (title,), body
        else:
            yield ((first.strip(),), rest) if newline and len(first) < 80 else ((path.stem,), body)


def _pieces(body: str) -> Iterator[str]:
    """Cuts a text into passages: between paragraphs where they fit, and otherwise between sentences."""
    piece = ""
    for paragraph in filter(None, map(str.strip, re.split(r"\n\s*\n", body))):
        sentences = (
            re.split(r"(?<=[.!?。]) +", paragraph) if len(paragraph) > MAX_PASSAGE_CHARACTERS else [paragraph]
        )
        separator = "\n\n"
        for sentence in sentences:
            for part in (found[0].rstrip() for found in _WHOLE_WORDS.finditer(sentence)):
                if piece and len(piece) + len(part) > MAX_PASSAGE_CHARACTERS:
                    yield piece
                    piece = ""
                piece, separator = f"{piece}{separator}{part}" if piece else part, " "
    if piece:
        yield piece
