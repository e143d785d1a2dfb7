"""Works out what a pull would download, and then downloads it."""

import shutil
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from vakra_engine.data.helpers.cache import content_key, remember_digest
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.suite import MANIFEST_FILE, default_suite_root
from vakra_engine.data.upstream import Upstream
from vakra_engine.pull import definitions
from vakra_engine.pull.hub import RemoteFile, list_dataset
from vakra_engine.pull.selection import Selection, select
from vakra_engine.pull.transfer import Transfers, unreachable
from vakra_engine.retrieval.documents import chroma

SCRATCH = ".pull"
PARALLEL_FILES = 4


class Pull:
    """The files that a suite still lacks. Nothing is written until `download`."""

    def __init__(self, root: Path, licence: str, selection: Selection) -> None:
        self.root = root
        self.licence = licence
        self.needs_definitions = definitions.are_needed(root)
        self._selection = selection
        wanted = (*selection.databases, *selection.store, *selection.tasks)
        self._lacking = {file for file in wanted if not file.is_same_as(self._path(file))}
        self._narrow_store()

    @property
    def file_count(self) -> int:
        return len(self._lacking)

    @property
    def size(self) -> int:
        """The bytes to download. It falls during a download if `size_is_upper_bound`."""
        return sum(file.size for file in self._lacking)

    @property
    def replaces(self) -> list[Path]:
        """Files that are there with other content."""
        return sorted(path for path in map(self._path, self._lacking) if path.exists())

    def download(self, on_bytes: Callable[[int], None] = lambda _: None) -> None:
        """Download what is lacking. Tasks come last, so that an interruption leaves none without data."""
        scratch = self.root / SCRATCH
        try:
            scratch.mkdir(parents=True, exist_ok=True)
            with FileLock(scratch / "lock", timeout=0):
                self._download(scratch, Transfers(on_bytes))
        except Timeout as error:
            raise VakraError(f"Another pull is writing to {self.root}.", "Wait for it to end.") from error
        except OSError as error:
            raise VakraError(
                f"Cannot write {error.filename or self.root}: {error.strerror}.",
                "Free some space, or choose another folder with --suite.",
            ) from error

    def _download(self, scratch: Path, transfers: Transfers) -> None:
        if self.needs_definitions:
            definitions.download(self.root, scratch)
        store_top = [file for file in self._selection.store if not _is_in_a_segment(file)]
        self._fetch_all([*self._selection.databases, *store_top], transfers)
        self._narrow_store(ready=True)
        self._fetch_all([file for file in self._selection.store if _is_in_a_segment(file)], transfers)
        self._fetch_all(self._selection.tasks, transfers)

    def _narrow_store(self, *, ready: bool = False) -> None:
        """Leave out the collections that no task needs, once the store's database can name their folders."""
        store = self._selection.store
        database = next((file for file in store if file.parts[1:] == (chroma.DATABASE,)), None)
        self.size_is_upper_bound = bool(database and not ready) and (
            self.needs_definitions or database in self._lacking
        )
        if database is None or self.size_is_upper_bound:
            return
        domains = self._selection.document_domains
        distractors = Upstream(self.root / definitions.FOLDER).distractors
        seen = domains.union(*(distractors.get(domain, ()) for domain in domains))
        collections = chroma.stored_collections(self.root / chroma.FOLDER)
        folders = {collection.vector_segment for collection in collections if collection.name in seen}
        self._lacking -= {file for file in store if _is_in_a_segment(file) and file.parts[1] not in folders}

    def _fetch_all(self, wanted: Sequence[RemoteFile], transfers: Transfers) -> None:
        files = [file for file in wanted if file in self._lacking]
        self._check_space(files)
        with ThreadPoolExecutor(PARALLEL_FILES) as pool:
            try:
                for done in as_completed([pool.submit(self._fetch, file, transfers) for file in files]):
                    done.result()
            except BaseException:
                transfers.stopped.set()
                pool.shutdown(cancel_futures=True)
                raise

    def _fetch(self, file: RemoteFile, transfers: Transfers) -> None:
        partial = self._partial(file)
        transfers.fetch(file.url, partial, build_hf_headers(), file.size)
        if not file.is_same_as(partial):
            partial.unlink()
            raise unreachable(file.url, "what arrived does not match the hub's checksum")
        self._path(file).parent.mkdir(parents=True, exist_ok=True)
        partial.replace(self._path(file))
        if file.is_large:
            remember_digest(self._path(file), file.digest)  # or the first run would read it all again

    def _check_space(self, files: Sequence[RemoteFile]) -> None:
        held = sum(path.stat().st_size for path in map(self._partial, files) if path.exists())
        needed, free = sum(file.size for file in files) - held, shutil.disk_usage(self.root).free
        if needed > free:
            raise VakraError(
                f"The next files need {needed / 1e9:,.1f} GB, and {self.root} has {free / 1e9:,.1f} GB free.",
                "Pull fewer domains, or choose another folder with --suite.",
            )

    def _path(self, file: RemoteFile) -> Path:
        return self.root.joinpath(*file.parts)

    def _partial(self, file: RemoteFile) -> Path:
        return self.root / SCRATCH / f"{content_key(*file.parts, file.digest)}.partial"


def plan_pull(
    suite: Path | str | None = None,
    *,
    split: str = "train",
    capability_ids: Collection[int] = (),
    domains: Collection[str] = (),
) -> Pull:
    """Compare the suite's folder with the hub. By default, all capabilities and domains are chosen."""
    root = default_suite_root() if suite is None else Path(suite)
    if (root / MANIFEST_FILE).exists() or root.is_file():
        raise VakraError(f"{root} holds something other than VAKRA.", "Choose another folder with --suite.")
    listing = list_dataset(split)
    return Pull(root, listing.licence, select(listing.files, split, capability_ids, domains))


def _is_in_a_segment(file: RemoteFile) -> bool:
    return len(file.parts) > 2
