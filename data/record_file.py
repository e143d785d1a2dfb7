"""Random access, by uuid, to one domain's file of input, gold or prediction records."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec import Struct

from vakra_engine.data.helpers.cache import cached_value, content_key
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.data.helpers.files import safe_name
from vakra_engine.data.helpers.json_array import LARGE_BYTES, JsonFile, LargeValue, Span
from vakra_engine.data.published import Identity, convert, without_long_values
from vakra_engine.data.records import TaskKey

T = TypeVar("T")

MAX_RECORDS = 1_000_000
_INDEX_VERSION = 2
_log = logging.getLogger(__name__)


class _Index(Struct, array_like=True):
    records: dict[str, tuple[str, Span]]  # uuid: domain and place
    repeats: list[tuple[str, int]]  # uuid and line of each exact copy of an earlier record


class RecordFile(Generic[T]):
    """Reads a file's records by uuid, and holds only their places.

    Each record is checked on opening, except for its long answers and responses, which are not parsed.
    """

    def __init__(self, path: Path, capability_id: int, parse: Callable[[Any, TaskKey, str], T]) -> None:
        self.path = path
        self._file = JsonFile(path, allow_surrogates=True)
        self.digest = self._file.watch.digest()
        self._capability_id = capability_id
        self._parse = parse
        key = content_key(_INDEX_VERSION, self.digest, path.stem, parse.__name__)
        index = cached_value("records", key, _Index, self._build_index)
        self._records = index.records
        for uuid, line in index.repeats:
            _log.warning("%s, line %d: an exact copy of record %r; it counts once.", path, line, uuid)

    def __contains__(self, uuid: str) -> bool:
        return uuid in self._records

    def task_keys(self) -> list[TaskKey]:
        """List the tasks in file order. A record's own `domain` wins over the file's name, as upstream."""
        return [TaskKey(self._capability_id, domain, uuid) for uuid, (domain, _) in self._records.items()]

    def read(self, key: TaskKey) -> T:
        """Parse one record. Raises `TaskTooLarge` if what is needed of it is past a limit."""
        return self._parse(self._file.record_at(self._records[key.uuid][1]), key, self.place(key))

    def size(self, key: TaskKey) -> int:
        return self._records[key.uuid][1].length if key.uuid in self._records else 0

    def place(self, key: TaskKey) -> str:
        return f"{self.path}, line {self._records[key.uuid][1].line}"

    def _build_index(self) -> _Index:
        index = _Index({}, [])
        for number, (record, span) in enumerate(self._file.records(), 1):
            if number > MAX_RECORDS:
                raise VakraError(f"{self.path} has more than {MAX_RECORDS:,} records.", "Split the domain.")
            place = f"{self.path}, line {span.line}, record {number}"
            key = self._key(record, place)
            with suppress(TaskTooLarge):  # which is a matter for its own task alone
                self._parse(without_long_values(record), key, place)
            if key.uuid not in index.records:
                index.records[key.uuid] = (key.domain, span)
            elif self._are_equal(first := index.records[key.uuid][1], span):
                index.repeats.append((key.uuid, span.line))
            else:
                raise VakraError(
                    f"{place}: duplicate uuid {key.uuid!r}; a different record on line {first.line} has it.",
                    "Remove one of them, or give it its own uuid.",
                )
        return index

    def _are_equal(self, one: Span, other: Span) -> bool:
        if max(one.length, other.length) <= LARGE_BYTES:
            return bool(self._file.record_at(one) == self._file.record_at(other))
        parts = ((at, min(LARGE_BYTES, one.length - at)) for at in range(0, one.length, LARGE_BYTES))
        read = self._file.read
        return all(read(one.offset + at, size) == read(other.offset + at, size) for at, size in parts)

    def _key(self, record: Any, place: str) -> TaskKey:
        if isinstance(record, LargeValue):
            record = record.members(large_bytes=0) if record.kind == "object" else []
        identity = convert(record, Identity, place)
        domain = (identity.domain or "").strip()
        if domain.casefold() in ("", self.path.stem.casefold()):
            domain = self.path.stem
        try:
            uuid = safe_name(identity.uuid.strip(), "uuid")
            return TaskKey(self._capability_id, safe_name(domain, "domain"), uuid)
        except VakraError as error:
            raise VakraError(f"{place}: {error.problem}", error.next_step) from None
