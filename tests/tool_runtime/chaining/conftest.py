import pytest

from tests.support.chains import DOMAIN, write_awkward_suite
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import ChainingTools


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    root = tmp_path_factory.mktemp("awkward")
    write_awkward_suite(root)
    return Suite(root)


@pytest.fixture
def open_session(awkward):
    """A session on one of the awkward suite's universes, with its opening call made."""

    def opened(universe_id, rules=CORRECTED):
        session = ChainingTools(awkward, rules).session(DOMAIN, awkward.universes[universe_id])
        return session, session.call("get_data", {}).handle

    return opened


@pytest.fixture(scope="session")
def shared_tools(shared):
    suite = Suite(shared / "suite")
    return suite, ChainingTools(suite, CORRECTED)
