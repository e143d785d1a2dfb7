import hashlib
import json
import random
from contextlib import closing

import numpy as np
import pytest
from filelock import FileLock

from tests.support.command import vakra
from tests.support.documents import add_collection, chroma_client
from tests.support.hub import TOKEN, Hub, archive
from vakra_engine.data.helpers import cache
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import CAPABILITIES
from vakra_engine.data.upstream import layout
from vakra_engine.pull import definitions
from vakra_engine.pull.hub import RemoteFile
from vakra_engine.pull.selection import select
from vakra_engine.retrieval.documents import chroma

DEFINITIONS = {pattern.replace("*", "one"): b"{}" for pattern in layout.NEEDED_FILES} | {
    layout.DISTRACTORS: json.dumps({"boat": ["boat", "orchard"]}).encode(),
    "unneeded.py": b"",
}
BOAT = "databases/boat/boat.sqlite"


def task_files(number, domain, split="train/", sides=("input", "output")):
    return {f"{split}{CAPABILITIES[number].folder}/{side}/{domain}.json": b"[]" for side in sides}


FILES = {
    "README.md": b"card",
    BOAT: random.Random(0).randbytes(300_000),
    "databases/boat_yard/boat_yard.sqlite": b"yard",
    "databases/train/train.sqlite": b"train",
    **task_files(1, "boat"),
    **task_files(2, "boat"),
    **task_files(2, "train"),
    **task_files(4, "boat"),
}


@pytest.fixture
def hub():
    with closing(Hub(FILES, task_files(2, "boat", "", ["input"]), archive(DEFINITIONS))) as started:
        yield started


@pytest.fixture
def suite(tmp_path):
    return tmp_path / "suite"


@pytest.fixture
def pull(hub, suite, tmp_path):
    def run(*arguments, expect=0, **env):
        env = hub.environment(tmp_path / "hf") | {"VAKRA_SUITE": str(suite)} | env
        return vakra("pull", *arguments, expect=expect, env=env).stderr

    return run


def held(suite):
    files = {path.relative_to(suite).as_posix(): path for path in suite.rglob("*") if path.is_file()}
    return {
        name: path.read_bytes() for name, path in files.items() if not name.startswith((".", "upstream/"))
    }


def test_only_the_chosen_files_are_downloaded_and_only_once(pull, hub, suite):
    pull("--capability_id", 1, "--domain", "boat")
    assert held(suite) == {BOAT: FILES[BOAT], **task_files(1, "boat")}
    assert (suite / "upstream" / layout.APP).exists()
    assert not (suite / "upstream" / "unneeded.py").exists()

    hub.downloads.clear()
    hub.archive = b"must not be asked for"
    assert "up to date" in pull("--capability_id", 1, 2, "--domain", "boat")
    seen_by_prefix = "databases/boat_yard/boat_yard.sqlite"
    assert {path for path, _ in hub.downloads} == {seen_by_prefix, *task_files(2, "boat")}


def test_json_is_one_document_before_during_and_after(hub, suite, tmp_path):
    def document(*flags):
        environment = hub.environment(tmp_path / "hf")
        return json.loads(vakra("pull", "--suite", suite, "--json", *flags, env=environment).stdout)

    planned = document("--dry-run")
    assert (planned["up_to_date"], planned["files"], planned["bytes"]) == (False, 11, 300_025)
    assert (planned["suite"], planned["licence"]) == (str(suite), "cc-by-nc-sa-4.0")
    assert document() == planned | {"up_to_date": True}
    assert document() == planned | {"up_to_date": True, "files": 0, "bytes": 0, "definitions": False}


def test_a_dry_run_shows_size_and_licence_and_writes_nothing(pull, suite):
    assert "300.0 kB in 11 files. Licence: cc-by-nc-sa-4.0" in pull("--dry-run")
    assert not suite.exists()


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_an_interrupted_file_is_resumed_by_the_next_pull(pull, hub, suite, honours_ranges):
    hub.faults[BOAT] = lambda due: due[:100_000] if len(due) > 100_000 else 403
    assert "HTTP status 403" in pull(expect=2)
    assert [start for path, start in hub.downloads if path == BOAT] == [0, 100_000, 200_000]
    assert not (suite / "train").exists()

    hub.faults, hub.downloads, hub.honours_ranges = {}, [], honours_ranges
    pull()
    assert (BOAT, 200_000 if honours_ranges else 0) in hub.downloads
    assert held(suite)[BOAT] == FILES[BOAT]


def test_a_busy_server_is_asked_again(pull, hub, suite):
    statuses = [429]
    hub.faults[BOAT] = lambda due: statuses.pop() if statuses else due
    pull()
    assert held(suite)[BOAT] == FILES[BOAT]


def test_a_rate_limit_is_waited_out_as_told(pull, hub, suite):
    hub.limited_until = {"api/datasets": None, "storage": None}
    assert "rate limit is reached" in pull("--capability_id", 1)
    assert hub.refused == ["api/datasets", "storage"]
    assert held(suite)[BOAT] == FILES[BOAT]


def test_a_pulled_database_is_not_hashed_again(pull, suite, monkeypatch):
    pull("--capability_id", 1)
    monkeypatch.setattr(cache, "_SETTLED_NS", 0)
    monkeypatch.setattr(cache, "_hash_file", lambda path: pytest.fail("hashed again"))
    assert cache.file_digest(suite / BOAT) == hashlib.sha256(FILES[BOAT]).hexdigest()[:32]


@pytest.mark.parametrize(
    ("fault", "cause"), [(lambda due: due[::-1], "checksum"), (lambda due: due + b"more", "longer than")]
)
def test_wrong_content_is_never_kept(pull, hub, suite, fault, cause):
    hub.faults[BOAT] = fault
    assert cause in pull(expect=2)
    assert BOAT not in held(suite)


def test_a_changed_file_is_replaced_only_with_consent(pull, suite):
    (suite / BOAT).parent.mkdir(parents=True)
    (suite / BOAT).write_bytes(b"mine")
    assert "--yes" in pull(expect=2)
    assert held(suite) == {BOAT: b"mine"}
    pull("--yes")
    assert held(suite)[BOAT] == FILES[BOAT]


def test_the_gated_split_is_explained_and_its_token_goes_only_to_the_hub(pull, hub, suite):
    assert "gated, and you have no access" in pull("--split", "test", expect=2)
    assert TOKEN not in pull("--split", "test", HF_TOKEN=TOKEN)
    assert task_files(2, "boat", "test/", ["input"]).items() < held(suite).items()
    assert hub.tokens_seen_elsewhere == []


def test_only_the_collections_that_a_domain_sees_are_downloaded(pull, hub, suite, tmp_path):
    pytest.importorskip("chromadb")
    with chroma_client(tmp_path / "published") as client:
        for name in ("boat", "orchard", "railway"):
            add_collection(client, name, np.eye(3, dtype=np.float32))
    hub.repositories["ibm-research/VAKRA"] |= held(tmp_path / "published")
    assert "at most" in pull("--capability_id", 4)
    stored = chroma.stored_collections(suite / chroma.FOLDER)
    assert {each.name for each in stored if each.folder.exists()} == {"boat", "orchard"}
    assert "Licence" not in pull("--capability_id", 4)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("train", [], ["baot"]), "Did you mean 'boat'"),
        (("train", [1], ["train"]), "Use --capability_id 2"),
        (("train", [3], []), "no tasks of the chosen capabilities"),
        (("trian", [], []), "Did you mean 'train'"),
    ],
)
def test_a_choice_that_is_not_there_gets_advice(arguments, advice):
    listed = [RemoteFile(tuple(path.split("/")), "", 0, "", False) for path in FILES]
    with pytest.raises(VakraError, match=advice):
        select(listed, *arguments)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>", "not a usable archive"),
        (archive(DEFINITIONS, "f" * 40), "holds commit ffff"),
        (archive({"LICENSE": b""}), f"lacks {layout.APP}"),
        (archive({"environment/bpo/../../../../../escaped": b""}), "not a plain name"),
    ],
    ids=["html", "commit", "incomplete", "path"],
)
def test_a_wrong_archive_is_refused(hub, suite, tmp_path, monkeypatch, content, cause):
    hub.archive = content
    monkeypatch.setenv("VAKRA_UPSTREAM_URL", f"{hub.storage_url}/archive")
    with pytest.raises(VakraError, match=cause):
        definitions.download(suite, tmp_path)
    assert not (suite / "upstream").exists()
    assert not list(tmp_path.rglob("escaped"))


def test_a_listed_path_cannot_leave_the_suite(pull, hub):
    hub.repositories["ibm-research/VAKRA"]["databases/boat/../../../escaped"] = b""
    assert "not a plain name" in pull(expect=2)


def test_a_folder_in_other_use_is_left_alone(pull, suite):
    with FileLock(suite / ".pull" / "lock"):
        assert "Another pull" in pull(expect=2)
    (suite / "suite.json").write_text("{}")
    assert "something other than VAKRA" in pull(expect=2)


def test_an_unreachable_hub_is_named(pull, hub):
    del hub.repositories["ibm-research/VAKRA"]
    assert f"the listing of ibm-research/VAKRA from {hub.url}" in pull(expect=2)
