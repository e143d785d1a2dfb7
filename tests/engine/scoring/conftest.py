import pytest

from tests.support.harbour_tasks import write_harbour
from tests.support.ollama import ollama  # noqa: F401
from tests.support.scoring import DOMAIN, open_toolbox, played, score_all
from vakra_engine.data.records import TaskKey


@pytest.fixture(scope="session")
def harbour(tmp_path_factory):
    with open_toolbox(write_harbour(tmp_path_factory.mktemp("harbour"))) as toolbox:
        yield toolbox


@pytest.fixture
def score(harbour):
    """Scores calls and an answer on the task named `<capability>/<uuid>`."""

    def scored(name, calls, answer, *, settings=None, toolbox=harbour, faults=None, **more):
        capability, uuid = name.split("/")
        trajectory = played(TaskKey(int(capability), DOMAIN, uuid), calls, answer, **more)
        return score_all(toolbox, [trajectory], settings, faults)[0]

    return scored
