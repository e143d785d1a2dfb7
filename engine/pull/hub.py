"""What the Hugging Face hub holds of the dataset."""

import hashlib
import threading
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import HfApi, hf_hub_url
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.hf_api import DatasetInfo, RepoFile, RepoFolder

from vakra_engine.data.helpers.cache import file_digest
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import safe_name
from vakra_engine.pull.transfer import unreachable, within_rate_limit

DATASET = "ibm-research/VAKRA"
GATED_DATASET = "ibm-research/VAKRA-GatedTest"
GATED_SPLIT = "test"
TIMEOUT_S = 30


class RemoteFile(NamedTuple):
    parts: tuple[str, ...]  # of its path in a suite
    url: str
    size: int
    digest: str  # SHA-256 of a large file, else git's hash of the blob
    is_large: bool

    def is_same_as(self, path: Path) -> bool:
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        if self.is_large:
            # The cache's digest is the start of a SHA-256, and saves reading gigabytes at every pull.
            return self.digest.startswith(file_digest(path))
        blob = b"blob %d\0" % self.size + path.read_bytes()
        return hashlib.sha1(blob, usedforsecurity=False).hexdigest() == self.digest


class HubListing(NamedTuple):
    licence: str
    files: list[RemoteFile]


def list_dataset(split: str) -> HubListing:
    """The public files and, for the test split, the gated ones in their place."""
    public = _list(DATASET)
    if split != GATED_SPLIT:
        return public
    gated = _list(GATED_DATASET)
    shared = [file for file in public.files if file.parts[0] != split]
    tasks = [
        file if file.parts[0] == split else file._replace(parts=(split, *file.parts)) for file in gated.files
    ]
    return HubListing(", ".join(dict.fromkeys((public.licence, gated.licence))), shared + tasks)


def _list(repository: str) -> HubListing:
    api = HfApi()

    def describe() -> tuple[DatasetInfo, list[RepoFile | RepoFolder]]:
        info = api.dataset_info(repository, timeout=TIMEOUT_S)  # first: the other calls take no timeout
        if repository == GATED_DATASET:
            api.auth_check(repository, repo_type="dataset")  # anyone may list a gated repository
        # One commit for the whole pull, in case the dataset changes meanwhile.
        return info, list(
            api.list_repo_tree(repository, recursive=True, revision=info.sha, repo_type="dataset")
        )

    try:
        info, entries = within_rate_limit(describe, threading.Event())
    except VakraError:
        raise
    except Exception as error:  # the hub's client has changed its HTTP library, and so its errors
        if repository == GATED_DATASET and isinstance(error, RepositoryNotFoundError):
            raise VakraError(
                f"The test split is gated, and you have no access to {GATED_DATASET}. It holds questions "
                "without gold, so it can be run and exported but not scored.",
                "Request access on its Hugging Face page and with the gated-test issue template at "
                "github.com/IBM/vakra, then run `hf auth login` or set HF_TOKEN. The train split is open.",
            ) from error
        raise unreachable(f"the listing of {repository} from {api.endpoint}", error) from error
    files = [
        RemoteFile(
            parts=tuple(safe_name(part, f"path in {repository}") for part in entry.path.split("/")),
            url=hf_hub_url(repository, entry.path, repo_type="dataset", revision=info.sha),
            size=entry.size,
            digest=entry.lfs.sha256 if entry.lfs else entry.blob_id,
            is_large=entry.lfs is not None,
        )
        for entry in entries
        if isinstance(entry, RepoFile)
    ]
    stated = (info.card_data and info.card_data.get("license")) or "not stated on its card"
    return HubListing(stated if isinstance(stated, str) else ", ".join(stated), files)
