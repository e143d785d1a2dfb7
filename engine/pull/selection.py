"""Which of the dataset's files the chosen tasks need."""

from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.records import CAPABILITIES, check_capabilities
from vakra_engine.pull.hub import DATASET, GATED_SPLIT, RemoteFile
from vakra_engine.retrieval.documents import chroma

_CAPABILITY_BY_FOLDER = {capability.folder: capability.id for capability in CAPABILITIES.values()}
_CHAINING, _WITH_DOCUMENTS = 1, 4


class Selection(NamedTuple):
    tasks: list[RemoteFile]
    databases: list[RemoteFile]
    store: list[RemoteFile]  # the whole document store, if any task needs a part of it
    document_domains: set[str]


def select(
    files: Sequence[RemoteFile], split: str, capability_ids: Collection[int], domains: Collection[str]
) -> Selection:
    check_capabilities(sorted(capability_ids))
    offered = {file: scope for file in files if (scope := _scope(file))}
    in_split = {file: scope for file, scope in offered.items() if file.parts[0] == split}
    if not in_split:
        splits = {GATED_SPLIT, *(file.parts[0] for file in offered)} - {split}
        raise VakraError(f"{DATASET} has no tasks in split {split!r}.", suggest(split, splits))
    chosen = {file: scope for file, scope in in_split.items() if scope[0] in (capability_ids or CAPABILITIES)}
    wanted = _known_domains(domains, set(chosen.values()), set(in_split.values()), split)
    tasks = {file: scope for file, scope in chosen.items() if scope[1] in wanted}
    if not tasks:
        raise VakraError(f"Split {split!r} has no tasks of the chosen capabilities.", "Choose others.")

    # Endpoints are selected by prefix, so that `movie` also needs the database of `movie_3`.
    prefixes = tuple(domain for capability_id, domain in tasks.values() if capability_id != _CHAINING)
    databases = [
        file
        for file in files
        if file.parts[0] == "databases"
        and len(file.parts) > 2
        and (file.parts[1] in wanted or file.parts[1].startswith(prefixes))
    ]
    document_domains = {
        domain for capability_id, domain in tasks.values() if capability_id == _WITH_DOCUMENTS
    }
    store = [file for file in files if document_domains and file.parts[0] == chroma.FOLDER]
    return Selection(list(tasks), databases, store, document_domains)


def _scope(file: RemoteFile) -> tuple[int, str] | None:
    """The capability and domain of `<split>/<capability>/<input or output>/<domain>.json`."""
    match file.parts:
        case (_, folder, "input" | "output", name) if folder in _CAPABILITY_BY_FOLDER:
            path = PurePosixPath(name)
            return (_CAPABILITY_BY_FOLDER[folder], path.stem) if path.suffix == ".json" else None
    return None


def _known_domains(
    asked: Collection[str], chosen: set[tuple[int, str]], in_split: set[tuple[int, str]], split: str
) -> set[str]:
    known = {domain.casefold(): domain for _, domain in chosen}
    for domain in asked:
        if domain.casefold() in known:
            continue
        if elsewhere := sorted(str(number) for number, name in in_split if name == domain):
            raise VakraError(
                f"Domain {domain!r} has no tasks of the chosen capabilities in split {split!r}.",
                f"Use --capability_id {' '.join(elsewhere)}.",
            )
        raise VakraError(f"Split {split!r} has no domain {domain!r}.", suggest(domain, known.values()))
    return {known[domain.casefold()] for domain in asked} or set(known.values())
