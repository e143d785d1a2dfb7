"""Upstream's tool definitions and prompts, from an archive of its pinned commit."""

import os
import shutil
import tarfile
import zlib
from fnmatch import fnmatchcase
from pathlib import Path

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import safe_name
from vakra_engine.data.upstream.layout import NEEDED_FILES, PINNED_COMMIT, REPOSITORY
from vakra_engine.pull.transfer import Transfers

LICENCE = "CC BY-NC-SA 4.0"
FOLDER = "upstream"
MARKER = "PULLED_COMMIT"  # tells a pulled copy from one that the user put there
MAX_BYTES = 256 * 2**20  # packed or unpacked; the commit holds about 20 MB


def archive_url() -> str:
    default = f"https://github.com/{REPOSITORY}/archive/{PINNED_COMMIT}.tar.gz"
    return os.environ.get("VAKRA_UPSTREAM_URL") or default


def are_needed(suite_root: Path) -> bool:
    folder = suite_root / FOLDER
    if not (folder / MARKER).is_file():
        return not (folder.is_dir() and any(folder.iterdir()))
    return (folder / MARKER).read_bytes() != PINNED_COMMIT.encode() or _first_missing(folder) is not None


def download(suite_root: Path, scratch: Path) -> None:
    archive, unpacked = scratch / "upstream.tar.gz", scratch / FOLDER
    # GitHub builds archives on request, so two halves of one need not fit together.
    archive.unlink(missing_ok=True)
    shutil.rmtree(unpacked, ignore_errors=True)
    Transfers(lambda _: None).fetch(archive_url(), archive, {}, MAX_BYTES)
    try:
        _unpack(archive, unpacked)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise VakraError(
            f"{archive_url()} is not a usable archive of {REPOSITORY}: {error}.",
            f"Run the command again, or put a copy of commit {PINNED_COMMIT[:7]} at {suite_root / FOLDER}.",
        ) from error
    (unpacked / MARKER).write_bytes(PINNED_COMMIT.encode())
    shutil.rmtree(suite_root / FOLDER, ignore_errors=True)
    unpacked.rename(suite_root / FOLDER)
    archive.unlink()


def _unpack(archive: Path, target: Path) -> None:
    total = 0
    with tarfile.open(archive, "r:gz") as tar:
        # `git archive` records the commit here.
        if (commit := tar.pax_headers.get("comment", PINNED_COMMIT)) != PINNED_COMMIT:
            raise tarfile.TarError(f"it holds commit {commit[:40]}")
        for member in tar:
            total += member.size + tarfile.BLOCKSIZE
            if total > MAX_BYTES:
                raise tarfile.TarError(f"it unpacks to more than {MAX_BYTES // 2**20} MB")
            name = member.name.partition("/")[2]
            wanted = member.isfile() and any(fnmatchcase(name, pattern) for pattern in NEEDED_FILES)
            if wanted and (content := tar.extractfile(member)):
                path = target.joinpath(*(safe_name(part, "path in the archive") for part in name.split("/")))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
    if missing := _first_missing(target):
        raise tarfile.TarError(f"it lacks {missing}")


def _first_missing(folder: Path) -> str | None:
    return next((pattern for pattern in NEEDED_FILES if not any(folder.glob(pattern))), None)
