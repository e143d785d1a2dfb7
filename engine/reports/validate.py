"""Defines upstream's prediction files, and checks them against both its validator's and evaluator's rules."""

import codecs
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.published import convert
from vakra_engine.data.records import CAPABILITIES
from vakra_engine.data.suite import Suite
from vakra_engine.reports.wording import counted

MAX_FILE_BYTES = 128 << 20
MAX_ARCHIVE_BYTES = 1 << 30
MAX_PROBLEMS = 100
BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
TOOL_LOG_SUFFIX = "_tools.json"


class SubmittedCall(Struct):
    name: str
    arguments: dict[str, Any]


class CallSequence(Struct):
    tool_call: list[SubmittedCall]


class SubmittedTurn(Struct):
    turn_id: int
    query: str
    answer: str
    sequence: CallSequence


class SubmittedRecord(Struct):
    uuid: str
    domain: str
    status: Literal["success", "error"]
    error: str
    duration_s: float
    output: list[SubmittedTurn]


class CheckedFile(Struct, frozen=True):
    file: str
    records: int
    problems: tuple[str, ...]
    warnings: tuple[str, ...] = ()


class _File(NamedTuple):
    name: PurePosixPath
    size: int
    read: Callable[[], bytes]


class _Unreadable(Exception):
    pass


def validate_predictions(targets: Sequence[Path], suite: Suite | None = None) -> list[CheckedFile]:
    """Check files, folders of them and ZIP archives. With a suite, also check them against its tasks."""
    checked = []
    for target in targets:
        found = [_check(file, suite) for file in _files(target)]
        if not found:
            raise VakraError(
                f"{target} holds no prediction files.",
                "Give <domain>.json files, or a folder or ZIP of them. `vakra export` writes them.",
            )
        checked += found
    return checked


def _files(target: Path) -> Iterator[_File]:
    if not target.exists():
        raise VakraError(f"{target} does not exist.", "Give a prediction file, or a folder or ZIP of them.")
    if target.is_file() and target.suffix.lower() == ".zip":
        yield from _archived_files(target)
        return
    paths = [*target.glob("*"), *target.glob("capability_*/*")] if target.is_dir() else [target]
    for path in sorted(paths):
        if path.is_file() and _is_prediction_file(path.name):
            yield _File(PurePosixPath(path.as_posix()), path.stat().st_size, path.read_bytes)


def _archived_files(path: Path) -> Iterator[_File]:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError) as error:
        raise VakraError(f"{path} cannot be read as a ZIP archive: {error}.", "Export it again.") from error
    with archive:
        members = [
            member for member in archive.infolist() if _is_prediction_file(member.filename.split("/")[-1])
        ]
        if sum(member.file_size for member in members) > MAX_ARCHIVE_BYTES:
            raise VakraError(
                f"{path} unpacks to over {MAX_ARCHIVE_BYTES >> 30} GB.", "Check its files apart."
            )
        for member in members:
            name = PurePosixPath(f"{path.as_posix()}/{member.filename}")
            yield _File(name, member.file_size, partial(_read_member, archive, member))


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # A bounded read, because the size that an archive declares may be false.
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)


def _is_prediction_file(name: str) -> bool:
    return name.lower().endswith(".json") and not name.endswith(TOOL_LOG_SUFFIX) and not name.startswith(".")


def _check(file: _File, suite: Suite | None) -> CheckedFile:
    try:
        items = _items(file)
    except _Unreadable as problem:
        return CheckedFile(str(file.name), 0, (str(problem),))
    problems = (
        [] if file.name.suffix == ".json" else ["Upstream reads only names that end in lower-case .json."]
    )
    records: dict[str, SubmittedRecord] = {}
    for index, item in enumerate(items):
        if len(problems) >= MAX_PROBLEMS:
            break
        problems += _add_record(item, f"Record {index}", file.name.stem, records)
    warnings: list[str] = []
    if suite is not None and not problems:
        problems, warnings = _check_against(suite, file.name, records)
    return CheckedFile(str(file.name), len(items), tuple(problems[:MAX_PROBLEMS]), tuple(warnings))


def _items(file: _File) -> list[Any]:
    if file.size > MAX_FILE_BYTES:
        raise _Unreadable(f"It is over the limit of {MAX_FILE_BYTES >> 20} MB.")
    try:
        content = file.read()
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise _Unreadable(f"It cannot be read: {error}.") from error
    if not content.strip():
        raise _Unreadable("It is empty.")
    if content.startswith(BYTE_ORDER_MARKS) or b"\0" in content[:4]:
        raise _Unreadable(
            "It has a byte order mark or is UTF-16, which upstream cannot read. Save it as plain UTF-8."
        )
    try:
        items = json.loads(content.decode())
    except UnicodeDecodeError as error:
        raise _Unreadable(f"Byte {error.start} is not UTF-8. Save it as UTF-8.") from error
    except RecursionError as error:
        raise _Unreadable("It is nested too deeply to be read.") from error
    except ValueError as error:
        raise _Unreadable(f"It is not valid JSON: {error}.") from error
    if not isinstance(items, list) or not items:
        raise _Unreadable("It must be a JSON array of one or more records.")
    return items


def _add_record(item: Any, place: str, domain: str, records: dict[str, SubmittedRecord]) -> Iterator[str]:
    """Adds a record that has the right shape, and yields what is wrong with it."""
    try:
        record = convert(item, SubmittedRecord, place)
    except VakraError as error:
        yield error.problem
        return
    if record.uuid in records:
        yield f"{place}: the uuid '{record.uuid}' is used twice."
    if record.domain != domain:
        yield f"{place}: its domain is '{record.domain}', but upstream reads this file as '{domain}'."
    if (turns := len(record.output)) != 1:
        yield f"{place}: it has {turns} turns, and upstream's evaluator stops unless there is exactly one."
    records[record.uuid] = record


def _check_against(
    suite: Suite, name: PurePosixPath, records: dict[str, SubmittedRecord]
) -> tuple[list[str], list[str]]:
    named = [number for number in CAPABILITIES if name.parent.name.startswith(f"capability_{number}")]
    holding = [
        number
        for number in suite.capabilities()
        if number in (named or CAPABILITIES) and name.stem in suite.domains(number)
    ]
    if not holding:
        return [
            f"The suite's {suite.split} split has no domain '{name.stem}' for this file's capability."
        ], []
    # Where the folder does not name the capability, the file belongs to the one that knows most of its tasks.
    keys = max(
        (suite.keys([number], [name.stem], None) for number in holding),
        key=lambda candidates: sum(key.uuid in records for key in candidates),
    )
    turn_ids = {key.uuid: suite.task(key).turn_id for key in keys}
    problems = [
        f"The suite's {suite.split} split has no task '{uuid}'." for uuid in records if uuid not in turn_ids
    ]
    problems += [
        f"Task '{uuid}' has turn_id {record.output[0].turn_id}, and the suite has {turn_ids[uuid]}."
        for uuid, record in records.items()
        if uuid in turn_ids and record.output[0].turn_id != turn_ids[uuid]
    ]
    missing = len(turn_ids.keys() - records.keys())
    return problems, [f"No prediction for {counted(missing, 'task')}, which will score 0."] if missing else []
