"""Forges one domain inside a suite's folder: drafts its tasks, then proves them with the tools."""

import logging
import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vakra_engine.data import documents
from vakra_engine.data.catalog import write_catalog
from vakra_engine.data.database import connect_read_only
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.suite_writer import database_file, write_json
from vakra_engine.forge.direct_sql import DirectSql
from vakra_engine.forge.drafting import Drafter, counting_rejections
from vakra_engine.forge.drafts import Draft
from vakra_engine.forge.proof import Record, prove
from vakra_engine.forge.questions.distractors import DISTRACTORS, Topic
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.report import DomainReport, Tally
from vakra_engine.forge.schema.entities import read_schema
from vakra_engine.forge.schema.records import Schema
from vakra_engine.forge.schema.words import identifier_of
from vakra_engine.forge.settings import Source
from vakra_engine.forge.sources.database import copy_database, copy_with_indexes, locate, readable_names
from vakra_engine.forge.sources.pairs import read_pairs
from vakra_engine.forge.sources.passages import read_passages
from vakra_engine.tool_runtime.toolbox import Toolbox

if TYPE_CHECKING:
    from vakra_engine.models import ModelSettings

# The name is also part of a tool's name, for which model servers accept nothing else.
_DOMAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,57}")
_log = logging.getLogger(__name__)


class DraftedDomain(NamedTuple):
    report: DomainReport
    topic: Topic
    drafts: list[Draft]
    wanted: Mapping[int, int]


def domain_of(source: Source) -> str:
    """The domain's name: the one given, or else one made from the database's."""
    path = locate(source.database).resolve()
    stem = path.name if path.is_dir() else path.stem
    name = source.domain or (stem if _DOMAIN.fullmatch(stem) else identifier_of(stem, "data")[:58])
    if not _DOMAIN.fullmatch(name) or name in (distractor.collection for distractor in DISTRACTORS):
        raise VakraError(
            f"{name!r} cannot be a domain's name.",
            "Give --domain another, of up to 58 letters, digits, _ and -.",
        )
    return name


def draft_domain(source: Source, root: Path, seed: int) -> DraftedDomain:
    """Drafts a domain's tasks, and writes the database, catalog and documents that their proof needs."""
    domain, origin = domain_of(source), locate(source.database)
    wanted = source.wanted
    pairs = read_pairs(source.questions, domain) if source.questions else []
    passages = read_passages(source.documents) if source.documents else []
    database = database_file(root, domain)
    copy_database(origin, database)
    from_pairs: dict[int, Tally] = {c: Tally() for c in (1, 2) if pairs and c in source.capabilities}
    report = DomainReport(domain, {c: Tally() for c in wanted}, from_pairs, len(pairs))
    schema, indexed = _schema(database, origin), root.with_name("indexed.sqlite")
    copy_with_indexes(database, indexed, _columns_to_index(schema))
    with closing(DirectSql(indexed)) as reference, closing(DirectSql(database)) as unchanged:
        drafter = Drafter(report, schema, reference, seed)
        drafter.draft_pairs(pairs, unchanged)
        drafter.generate(wanted, pairs, passages)
    _write_tools(root, drafter)
    if passages and wanted[4] and not report.facts:
        _log.warning(
            f"No fact was found in {source.documents}: its passages can be retrieved, but no question "
            "is about them. See docs/your-own-data.md for the patterns that are read."
        )
    return DraftedDomain(report, drafter.topic, drafter.drafts, wanted)


def _schema(database: Path, origin: Path) -> Schema:
    with closing(connect_read_only(database)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        try:
            return read_schema(connection, readable_names(origin))
        except sqlite3.Error as error:
            raise VakraError(
                f"Cannot read {origin}: {error}.", "Check it with PRAGMA integrity_check."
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
    if len(drafter.catalog):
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
    records: dict[str, Record] = {}
    for draft, original in zip(drafts, domain.drafts, strict=True):
        tally = (report.from_pairs if draft.from_pair else report.generated)[draft.capability_id]
        if draft.from_pair or tally.tasks < domain.wanted[draft.capability_id]:
            with counting_rejections(tally):
                task, gold = prove(draft, report.domain, toolbox)
                if task.key.uuid in records:
                    raise Rejected("duplicate")
                records[task.key.uuid] = task, gold
                tally.tasks += 1
                report.reworded += draft.last.question != original.last.question
    return list(records.values())
