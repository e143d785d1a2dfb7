"""Forges one domain inside a suite's folder: drafts its tasks, then proves them with the tools."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vakra_engine.data import documents
from vakra_engine.data.catalog import write_catalog
from vakra_engine.data.database import connect_read_only
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import Gold, TaskKey
from vakra_engine.data.suite_writer import database_file, write_json
from vakra_engine.forge.direct_sql import DirectSql
from vakra_engine.forge.drafting import Databases, Drafter
from vakra_engine.forge.drafts import Draft, document_of
from vakra_engine.forge.own.file import TasksFile, find_tasks_file, read_tasks_file
from vakra_engine.forge.proof import Record, prove
from vakra_engine.forge.questions.distractors import DISTRACTORS, Topic
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.report import DomainReport, Tally
from vakra_engine.forge.schema.entities import read_schema
from vakra_engine.forge.schema.records import Schema
from vakra_engine.forge.schema.words import identifier_of
from vakra_engine.forge.settings import Source
from vakra_engine.forge.sources.database import copy_with_indexes, default_name, import_data, readable_names
from vakra_engine.forge.sources.pairs import read_pairs
from vakra_engine.forge.sources.passages import read_passages
from vakra_engine.scoring.policy_rules import ColumnValues
from vakra_engine.tool_runtime.toolbox import Toolbox

if TYPE_CHECKING:
    from vakra_engine.models import ModelSettings

# The name is also part of a tool's name, for which model servers accept nothing else.
_DOMAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,57}")


class DraftedDomain(NamedTuple):
    report: DomainReport
    topic: Topic
    drafts: list[Draft]
    wanted: Mapping[int, int]
    documents: list[str]  # the names of those that questions were sought in


def domain_of(source: Source) -> str:
    """The domain's name: the one given, or else one made from the database's."""
    stem = default_name(source)
    name = source.domain or (stem if _DOMAIN.fullmatch(stem) else identifier_of(stem, "data")[:58])
    if not _DOMAIN.fullmatch(name) or name in (distractor.collection for distractor in DISTRACTORS):
        raise VakraError(
            f"{name!r} cannot be a domain's name.",
            "Give --domain another, of up to 58 letters, digits, _ and -.",
        )
    return name


def tasks_file_of(source: Source) -> Path | None:
    return source.tasks_file or find_tasks_file(source.path, domain_of(source))


def draft_domain(source: Source, root: Path, seed: int, model: "ModelSettings | None") -> DraftedDomain:
    """Drafts a domain's tasks, and writes the database, catalog and documents that their proof needs."""
    domain, wanted, own_path = domain_of(source), source.wanted, tasks_file_of(source)
    own = read_tasks_file(own_path) if own_path else TasksFile()
    pairs = read_pairs(source.questions, domain) if source.questions else []
    passages = read_passages(source.documents) if source.documents else []
    passages = passages if 4 in source.capabilities else []
    from_pairs: dict[int, Tally] = {c: Tally() for c in (1, 2) if pairs and c in source.capabilities}
    report = DomainReport(domain, {c: Tally() for c in wanted}, from_pairs, len(pairs))
    report.tasks_file = own_path.name if own_path else ""
    report.policies = {policy.name: {} for policy in own.policies if policy.tasks}
    database, indexed = database_file(root, domain), root.with_name("indexed.sqlite")
    with import_data(source, database) as to_sqlite:
        schema = _schema(database, source)
        copy_with_indexes(database, indexed, _columns_to_index(schema))
        with closing(DirectSql(indexed)) as reference, closing(DirectSql(database)) as unchanged:
            databases = Databases(reference, unchanged, ColumnValues(database))
            drafter = Drafter(report, schema, databases, own, cache(to_sqlite), seed)
            drafter.draft_pairs(pairs)
            drafter.generate(wanted, passages)
            if model and wanted[4]:
                drafter.draft_from_passages(passages, wanted[4], model)
            drafter.draft_own(source.capabilities)
    _write_tools(root, drafter)
    names = list(dict.fromkeys(document_of(passage.id) for passage in passages))
    return DraftedDomain(report, drafter.topic, drafter.drafts, wanted, names)


def _schema(database: Path, source: Source) -> Schema:
    with closing(connect_read_only(database)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        try:
            return read_schema(connection, readable_names(source))
        except sqlite3.Error as error:
            raise VakraError(
                f"Cannot read {source.database}: {error}.", "Check it with PRAGMA integrity_check."
            ) from error


def _columns_to_index(schema: Schema) -> set[tuple[str, str]]:
    fields = [f for entity in schema.entities.values() for f in (entity.label, *entity.fields) if f]
    columns = {(field.table, field.columns[0]) for field in fields if field.kind in ("name", "number")}
    for link in schema.links:
        columns |= {(link.child, link.column), (link.parent, link.key)}
    return columns


def _write_tools(root: Path, drafter: Drafter) -> None:
    domain, folder = drafter.report.domain, root / documents.FOLDER
    drafter.report.endpoints, drafter.report.passages = len(drafter.catalog), len(drafter.documents)
    if len(drafter.catalog) or any(draft.capability_id > 1 for draft in drafter.drafts):
        write_catalog(root / "catalog" / f"{domain}.json", drafter.catalog.build())
    if not drafter.documents:
        return
    settings = documents.read_retriever_settings(root)
    collections = [(other.collection, other.topic, other.documents()) for other in DISTRACTORS]
    for name, topic, content in [*collections, (domain, drafter.topic, drafter.documents)]:
        write_json(folder / f"{name}{documents.SUFFIX}", content)
        settings.descriptions[name] = f"Search documents about {topic.about}."
    settings.distractors[domain] = tuple(other.collection for other in DISTRACTORS)
    write_json(folder / documents.SETTINGS_FILE, settings)


def prove_domain(domain: DraftedDomain, toolbox: Toolbox, model: "ModelSettings | None") -> list[Record]:
    """Runs each draft through the tools, and returns the tasks that give their expected answers."""
    report, drafts = domain.report, domain.drafts
    if model:
        from vakra_engine.forge.rewording import reword

        drafts = reword(drafts, model)
    records: dict[TaskKey, Record] = {}
    for draft, original in zip(drafts, domain.drafts, strict=True):
        tally = _tally_of(draft, report)
        if draft.origin in ("made", "passage") and tally.tasks >= domain.wanted[draft.capability_id]:
            continue
        try:
            task, gold = prove(draft, report.domain, toolbox)
            if records.setdefault(task.key, (task, gold))[0] is not task:
                raise Rejected("duplicate")
        except Rejected as rejected:
            _count_rejection(draft, rejected, report)
            continue
        tally.tasks += 1
        report.own_tasks += draft.origin == "own"
        report.reworded += draft.last.question != original.last.question
        if draft.origin == "policy":
            sides = report.policies[draft.rules[0].name]
            sides[draft.side] = sides.get(draft.side, 0) + 1
    report.rejected_pairs.sort()
    asked_about = {name for _, gold in records.values() for name in _documents_in(gold)}
    report.documents_without_questions = [name for name in domain.documents if name not in asked_about]
    return list(records.values())


def _tally_of(draft: Draft, report: DomainReport) -> Tally:
    if draft.origin in ("made", "pair"):
        return (report.generated if draft.origin == "made" else report.from_pairs)[draft.capability_id]
    return report.from_passages if draft.origin == "passage" else Tally()


def _count_rejection(draft: Draft, rejected: Rejected, report: DomainReport) -> None:
    if draft.origin == "own":
        raise VakraError(f"{draft.place}: {rejected.explanation}.", rejected.mend) from rejected
    if draft.origin == "pair":
        report.reject_pair(draft.pair_number, draft.capability_id, draft.last.question, rejected)
    else:
        _tally_of(draft, report).reject(rejected.reason)


def _documents_in(gold: Gold) -> Iterator[str]:
    for turn in gold.turns if gold.key.capability_id == 4 else ():
        for response in turn.responses:
            yield from (document_of(item["id"]) for item in response if isinstance(item, dict))
