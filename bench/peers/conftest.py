import itertools
from importlib.metadata import version

import pytest

from bench.measure import figure
from bench.peers.environments import Peer, interpreter
from bench.peers.upstream import rest_server, scratch_upstream
from vakra_engine.data.helpers.cache import content_key, file_digest

UPSTREAM_PACKAGES = ("langgraph", "langchain-openai", "mcp", "fastapi", "pandas", "sentence-transformers")


@pytest.fixture(scope="package")
def upstream(upstream_dir, shared, tmp_path_factory):
    python = interpreter("VAKRA_UPSTREAM_PYTHON", "upstream's requirements")
    peer = scratch_upstream(python, upstream_dir, shared / "suite", tmp_path_factory.mktemp("upstream"))
    # A copy need not be a git checkout, so it is named by its content.
    digest = content_key(*map(file_digest, sorted(peer.folder.rglob("*.py"))))[:12]
    figure("Upstream", f"source digest {digest}; {peer.versions(*UPSTREAM_PACKAGES)}")
    figure("Engine", f"vakra-engine {version('vakra-engine')}, aiohttp {version('aiohttp')}")
    return peer


@pytest.fixture(scope="package")
def rest(upstream):
    with rest_server(upstream) as (server, start_s):
        figure("Upstream's web server starts in (counted nowhere else)", f"{start_s:.1f} s")
        yield server


@pytest.fixture(scope="package")
def inspect(tmp_path_factory):
    python = interpreter("VAKRA_INSPECT_PYTHON", "inspect_ai and openai")
    peer = Peer(python, tmp_path_factory.mktemp("inspect"), LOCAL_API_KEY="none")
    figure("Inspect", peer.versions("inspect_ai", "openai"))
    return peer


@pytest.fixture(scope="package")
def new_path(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("outputs"), itertools.count()
    return lambda: folder / str(next(numbers))
