import pytest

from tests.support.fleet import write_fleet


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """Three domains of 20 tasks."""
    return write_fleet(tmp_path_factory.mktemp("fleet"), 20, domains=3)
