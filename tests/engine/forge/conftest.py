import pytest

from tests.support.forging import write_garden
from vakra_engine.demo.run import SAMPLE
from vakra_engine.forge.settings import Source
from vakra_engine.forge.suites import forge_suite


@pytest.fixture(scope="session")
def ferries(tmp_path_factory):
    root = tmp_path_factory.mktemp("forged") / "suite"
    forge_suite(Source(SAMPLE, documents=SAMPLE / "handbook.md", domain="ferries", tasks=48), root, seed=3)
    return root


@pytest.fixture
def garden(tmp_path):
    return write_garden(tmp_path)
