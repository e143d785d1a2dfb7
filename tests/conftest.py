import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_no_ambient_upstream(tmp_path_factory):
    """Tests never touch the user's cache, and see upstream only through the `upstream_dir` fixture."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VAKRA_CACHE", str(tmp_path_factory.mktemp("cache")))
        upstream = os.environ.get("VAKRA_UPSTREAM")
        patch.delenv("VAKRA_UPSTREAM", raising=False)
        yield upstream


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        reason = "needs the ../shared folder, which is not part of the repository"
        (pytest.fail if os.environ.get("VAKRA_REQUIRE_SHARED") else pytest.skip)(reason)
    return SHARED


@pytest.fixture(scope="session")
def upstream_dir(_own_cache_and_no_ambient_upstream):
    if not _own_cache_and_no_ambient_upstream:
        pytest.skip("needs a copy of IBM/vakra in VAKRA_UPSTREAM")
    return Path(_own_cache_and_no_ambient_upstream)


@pytest.fixture
def anyio_backend():
    return "asyncio"
