"""A suite's `documents/` folder: `<collection>_docs.json` files, and how they are offered."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError, refuse_newer_format, suggest
from vakra_engine.data.helpers.files import find_path, json_files
from vakra_engine.data.helpers.json_array import iter_spans
from vakra_engine.data.helpers.text import read_json
from vakra_engine.data.published import convert

FOLDER = "documents"
SUFFIX = "_docs.json"
SETTINGS_FILE = "retrievers.json"
SETTINGS_VERSION = 1
MAX_DOCUMENT_CHARACTERS = 1_000_000
_DOCUMENT_SHAPE = 'Write it as {"id": "...", "text": "..."}.'


class Document(Struct, frozen=True, omit_defaults=True):
    """One passage. The passages of a longer text may share its id."""

    id: str | int
    text: str
    from_clapnq: bool = False


class RetrieverSettings(Struct, frozen=True):
    version: int = SETTINGS_VERSION
    embedder: str | None = None  # a sentence-transformers model
    descriptions: dict[str, str] = {}  # by collection
    distractors: dict[str, tuple[str, ...]] = {}  # by domain: the other collections that it sees


def document_files(suite_root: Path) -> dict[str, Path]:
    """Find the file of each collection, in the order of their names."""
    folder = find_path(suite_root, FOLDER)
    files = json_files(folder) if folder and folder.is_dir() else []
    return {path.name[: -len(SUFFIX)]: path for path in files if path.name.lower().endswith(SUFFIX)}


def read_documents(path: Path) -> Iterator[Document]:
    for number, (record, span) in enumerate(iter_spans(path), start=1):
        place = f"{path}, line {span.line}: document {number}"
        document = convert(_with_plain_keys(record), Document, place, _DOCUMENT_SHAPE)
        if len(document.text) > MAX_DOCUMENT_CHARACTERS:
            raise VakraError(
                f"{place} is longer than {MAX_DOCUMENT_CHARACTERS:,} characters.", "Split it into passages."
            )
        yield document


def read_retriever_settings(suite_root: Path) -> RetrieverSettings:
    path = find_path(suite_root, FOLDER, SETTINGS_FILE)
    if path is None:
        return RetrieverSettings()
    written = _with_plain_keys(read_json(path))
    if isinstance(written, dict):
        if isinstance(version := written.get("version"), int):
            refuse_newer_format(path, "settings", version, SETTINGS_VERSION)
        known = RetrieverSettings.__struct_fields__
        if unknown := sorted(written.keys() - known):
            raise VakraError(f"{path}: unknown setting {unknown[0]!r}.", suggest(unknown[0], known))
    return convert(written, RetrieverSettings, str(path), "See docs/retrieval.md for its form.")


def _with_plain_keys(record: Any) -> Any:
    """Accept keys in any letter case. Null, as tables export a blank cell, counts as absent."""
    if not isinstance(record, dict):
        return record
    return {key.strip().lower(): value for key, value in record.items() if value is not None}
