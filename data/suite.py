"""A folder in the dataset's layout. It is only ever read."""

import logging
import os
import threading
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, structs

from vakra_engine.data.database import DatabaseWatch
from vakra_engine.data.helpers.cache import content_key, hash_in_background
from vakra_engine.data.helpers.errors import VakraError, refuse_newer_format, suggest
from vakra_engine.data.helpers.files import find_path, json_files, safe_name
from vakra_engine.data.helpers.text import read_json
from vakra_engine.data.published import convert, parse_gold, parse_task, parse_task_from_gold
from vakra_engine.data.record_file import RecordFile
from vakra_engine.data.records import (
    CAPABILITIES,
    OPENING_CALL,
    Gold,
    StartingTable,
    Task,
    TaskKey,
    check_capabilities,
)
from vakra_engine.data.starting_tables import MAPPING_FILE, read_mapping, starting_table_of

if TYPE_CHECKING:
    from vakra_engine.data.upstream import Upstream

MANIFEST_FILE = "suite.json"
SUITE_FORMAT = 2
_log = logging.getLogger(__name__)


class _Manifest(Struct):
    format: int


class _Topics(Struct):
    topics: dict[str, str] = {}


class _DomainFiles(NamedTuple):
    inputs: RecordFile[Task]
    gold: RecordFile[Gold] | None


def default_suite_root() -> Path:
    """Where `vakra pull` puts the published dataset. Not in the cache, which may be deleted."""
    if chosen := os.environ.get("VAKRA_SUITE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_data_path("vakra-engine", appauthor=False) / "VAKRA"


class Suite:
    """Reads tasks and gold on demand. Safe to use from several threads.

    `root` defaults to the pulled dataset, and `upstream` is a copy of upstream's repository.
    A capability in `gold_folders` takes its tasks and gold from that folder of gold files alone.
    """

    def __init__(
        self,
        root: Path | str | None = None,
        split: str = "train",
        upstream: Path | str | None = None,
        *,
        gold_folders: Mapping[int, Path] | None = None,
    ) -> None:
        self.root = default_suite_root() if root is None else Path(root)
        self.split = safe_name(split, "split")
        self._upstream_dir = None if upstream is None else Path(upstream)
        self.gold_folders = dict(gold_folders or {})
        self._inputs: dict[int, dict[str, Path]] = {}
        self._files: dict[tuple[int, str], _DomainFiles] = {}
        self._watches: dict[str, DatabaseWatch] = {}
        self._indexing: dict[tuple[int, str], threading.Lock] = {}
        if not self.root.is_dir():
            raise VakraError(
                f"There is no suite at {self.root}.",
                "Give a suite's folder with --suite, download VAKRA with `vakra pull`, or try `vakra demo`.",
            )
        self._topics = self._read_manifest()

    @cached_property
    def upstream(self) -> "Upstream | None":
        from vakra_engine.data.upstream import find_upstream

        return find_upstream(self._upstream_dir, self.root)

    def database(self, domain: str) -> Path:
        if found := self._find_database(domain):
            return found
        known = self.database_domains()
        has_tasks = any(domain in self._input_files(capability_id) for capability_id in CAPABILITIES)
        if known and domain not in known and not has_tasks:
            raise VakraError(
                f"Unknown domain {domain!r}: {self.root} has no such database.", suggest(domain, known)
            )
        expected = self.root / "databases" / domain / f"{domain}.sqlite"
        raise VakraError(
            f"The database of domain {domain!r} is missing: {expected}.",
            f"Put it there, or download it with `vakra pull --domain {domain}`.",
        )

    def database_domains(self) -> list[str]:
        folder = find_path(self.root, "databases")
        return sorted(child.name for child in folder.iterdir() if child.is_dir()) if folder else []

    def catalog_file(self, domain: str) -> Path | None:
        return find_path(self.root, "catalog", f"{safe_name(domain, 'domain')}.json")

    def topic(self, domain: str) -> str | None:
        """The policy topic that the domain belongs to, where the suite says."""
        return self._topics.get(domain)

    def capabilities(self) -> list[int]:
        return [capability_id for capability_id in CAPABILITIES if self._input_files(capability_id)]

    def domains(self, capability_id: int) -> list[str]:
        return list(self._input_files(capability_id))

    def keys(
        self,
        capability_ids: Iterable[int] = (),
        domains: Iterable[str] = (),
        max_per_domain: int | None = None,
    ) -> list[TaskKey]:
        """List the chosen tasks, all by default, in file order. Their files are indexed on the way."""
        chosen = self._chosen_capabilities(sorted(set(capability_ids)))
        known = {domain for capability_id in chosen for domain in self.domains(capability_id)}
        wanted = {self._known_domain(domain, known, chosen) for domain in domains} or known
        keys = [
            key
            for capability_id in chosen
            for domain in self.domains(capability_id)
            if domain in wanted
            for key in self._open(capability_id, domain).inputs.task_keys()[:max_per_domain]
        ]
        if not keys:
            raise VakraError(f"The chosen files of {self.root / self.split} hold no tasks.", "Choose others.")
        return keys

    def task(self, key: TaskKey) -> Task:
        inputs = self._files_of(key).inputs
        task = inputs.read(key)
        if key.capability_id != 1:
            return task
        start = self.universes.get(key.uuid) or self._start_from_gold(key)
        if start is None:
            raise VakraError(
                f"{inputs.place(key)}: task {key.uuid!r} has no starting table.",
                f"It needs an entry in {MAPPING_FILE} (upstream's is found through --upstream), "
                f"or gold that opens with {OPENING_CALL}.",
            )
        return structs.replace(task, start=start)

    def gold(self, key: TaskKey) -> Gold | None:
        gold = self._files_of(key).gold
        return gold.read(key) if gold and key.uuid in gold else None

    def record_bytes(self, key: TaskKey) -> int:
        """How much `task` and `gold` would have to read."""
        return sum(file.size(key) for file in self._files_of(key) if file)

    def has_gold(self, key: TaskKey) -> bool:
        gold = self._files_of(key).gold
        return gold is not None and key.uuid in gold

    @cached_property
    def universes(self) -> Mapping[str, StartingTable]:
        """The suite's mapping file or, without one, upstream's."""
        path = find_path(self.root, MAPPING_FILE)
        if path is None and self.upstream is not None:
            path = find_path(self.upstream.root, "environment", "configs", MAPPING_FILE)
        return read_mapping(path) if path else {}

    def universe(self, domain: str, universe_id: str) -> StartingTable | None:
        if start := self.universes.get(universe_id):
            return start
        if domain in self._input_files(1) and universe_id in self._open(1, domain).inputs:
            return self._start_from_gold(TaskKey(1, domain, universe_id))
        return None

    def first_universe(self, domain: str) -> StartingTable | None:
        """The one that upstream's server starts in."""
        mapped = next((start for start in self.universes.values() if start.domain == domain), None)
        if mapped or domain not in self._input_files(1):
            return mapped
        starts = map(self._start_from_gold, self._open(1, domain).inputs.task_keys())
        return next((start for start in starts if start), None)

    def digests(self, keys: Iterable[TaskKey]) -> dict[str, str]:
        """A hash of the tasks, gold and database of each `<capability>/<domain>` among `keys`."""
        one_of_each = {(key.capability_id, key.domain): key for key in keys}
        hash_in_background(filter(None, map(self._find_database, dict.fromkeys(d for _, d in one_of_each))))
        digests = {}
        for (capability_id, domain), key in one_of_each.items():
            inputs, gold = self._files_of(key)
            database = self._watch(domain)
            parts = (
                inputs.digest,
                gold.digest if gold else "",
                database.digest() if database else "",
            )
            digests[f"{capability_id}/{domain}"] = content_key(*parts)
        return dict(sorted(digests.items()))

    def check_unchanged(self, key: TaskKey) -> None:
        """Raise `InputChanged` if the task's database differs from when this or `digests` first saw it."""
        if database := self._watch(key.domain):
            database.check()

    def _watch(self, domain: str) -> DatabaseWatch | None:
        if domain not in self._watches and (path := self._find_database(domain)):
            self._watches.setdefault(domain, DatabaseWatch(path))
        return self._watches.get(domain)

    def _read_manifest(self) -> dict[str, str]:
        manifest = find_path(self.root, MANIFEST_FILE)
        if manifest is None:
            return {}
        content = read_json(manifest)
        refuse_newer_format(
            manifest, "suite", convert(content, _Manifest, str(manifest)).format, SUITE_FORMAT
        )
        return convert(content, _Topics, str(manifest)).topics

    def _find_database(self, domain: str) -> Path | None:
        return find_path(self.root, "databases", safe_name(domain, "domain"), f"{domain}.sqlite")

    def _input_files(self, capability_id: int) -> dict[str, Path]:
        if capability_id not in self._inputs:
            check_capabilities([capability_id])
            folder = self.gold_folders.get(capability_id) or find_path(
                self.root, self.split, CAPABILITIES[capability_id].folder, "input"
            )
            self._inputs[capability_id] = {path.stem: path for path in json_files(folder)} if folder else {}
        return self._inputs[capability_id]

    def _chosen_capabilities(self, asked: list[int]) -> list[int]:
        present = self.capabilities()
        if not present:
            splits = sorted({path.parent.name for path in self.root.glob("*/capability_*")} - {self.split})
            raise VakraError(
                f"{self.root} has no tasks in split {self.split!r}.",
                f"Use --split {splits[0]}."
                if splits
                else "A suite holds <split>/<capability>/input/<domain>.json.",
            )
        for capability_id in asked:
            if not self._input_files(capability_id):
                raise VakraError(
                    f"{self.root / self.split} has no tasks of capability {capability_id}.",
                    f"Choose from {', '.join(map(str, present))}, or download it with `vakra pull`.",
                )
        return asked or present

    def _known_domain(self, domain: str, known: set[str], chosen: list[int]) -> str:
        if domain in known:
            return domain
        if other_case := next((name for name in known if name.casefold() == domain.casefold()), None):
            return other_case
        scope = f"capability {', '.join(map(str, chosen))} of {self.root / self.split}"
        raise VakraError(f"Unknown domain {domain!r} in {scope}.", suggest(domain, known))

    def _open(self, capability_id: int, file_stem: str) -> _DomainFiles:
        if opened := self._files.get((capability_id, file_stem)):
            return opened
        with self._indexing.setdefault((capability_id, file_stem), threading.Lock()):
            if (capability_id, file_stem) not in self._files:
                self._files[capability_id, file_stem] = self._index(capability_id, file_stem)
            return self._files[capability_id, file_stem]

    def _index(self, capability_id: int, file_stem: str) -> _DomainFiles:
        path = self._input_files(capability_id)[file_stem]
        if capability_id in self.gold_folders:
            tasks = RecordFile(path, capability_id, parse_task_from_gold)
            return _DomainFiles(tasks, RecordFile(path, capability_id, parse_gold))
        inputs = RecordFile(path, capability_id, parse_task)
        gold_path = find_path(path.parent.parent, "output", path.name)
        if gold_path is None:
            return _DomainFiles(inputs, None)
        gold = RecordFile(gold_path, capability_id, parse_gold)
        _warn_of_unpaired(gold, inputs)
        _warn_of_unpaired(inputs, gold)
        return _DomainFiles(inputs, gold)

    def _files_of(self, key: TaskKey) -> _DomainFiles:
        stems = self._input_files(key.capability_id)
        if key.domain in stems and key.uuid in (files := self._open(key.capability_id, key.domain)).inputs:
            return files
        # A record's domain need not be its file's name.
        for stem in stems:
            if key.uuid in (files := self._open(key.capability_id, stem)).inputs:
                return files
        raise VakraError(
            f"{self.root / self.split} has no task {key.uuid!r} in capability {key.capability_id}, "
            f"domain {key.domain!r}.",
            "Check --suite and --split.",
        )

    def _start_from_gold(self, key: TaskKey) -> StartingTable | None:
        gold = self._files_of(key).gold
        return starting_table_of(gold.read(key), gold.place(key)) if gold and key.uuid in gold else None


def _warn_of_unpaired(
    these: RecordFile[Task] | RecordFile[Gold], other: RecordFile[Task] | RecordFile[Gold]
) -> None:
    if alone := [key for key in these.task_keys() if key.uuid not in other]:
        _log.warning(
            "%s: record %r is not in %s (%d such records), so it cannot be scored.",
            these.place(alone[0]),
            alone[0].uuid,
            other.path,
            len(alone),
        )
