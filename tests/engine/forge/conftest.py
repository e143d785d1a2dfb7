import pytest

from tests.support.forging import write_database
from vakra_engine.demo.tour import SAMPLE
from vakra_engine.forge.settings import Source
from vakra_engine.forge.suites import forge_suite


@pytest.fixture(scope="session")
def ferries(tmp_path_factory):
    root = tmp_path_factory.mktemp("forged") / "suite"
    forge_suite(Source(SAMPLE, documents=SAMPLE / "handbook.md", domain="ferries", tasks=48), root, seed=3)
    return root


@pytest.fixture
def garden(tmp_path):
    return write_database(
        tmp_path / "garden.sqlite",
        """CREATE TABLE bed (id INTEGER PRIMARY KEY, name TEXT, soil TEXT);
        CREATE TABLE plant (id INTEGER PRIMARY KEY, name TEXT, bed_id INTEGER, height INTEGER, sown TEXT);""",
        bed=[(1, "North", "clay"), (2, "South", "sand"), (3, "East", "clay")],
        plant=[
            (1, "Aster", 1, 60, "2021-03-01"),
            (2, "Borage", 1, 75, "2022-04-11"),
            (3, "Chicory", 2, 120, "2022-05-02"),
            (4, "Dill", 2, 120, "2023-04-20"),
            (5, "Endive", 3, 25, "2023-06-09"),
            (6, "Fennel", 3, None, "2021-04-30"),
            (7, "Garlic", 1, 45, "2022-10-15"),
        ],
    )
