from pathlib import Path

import pytest

STORED = Path(__file__).with_name("stored")


@pytest.fixture(scope="session")
def stored_suite():
    return STORED / "suite-1"
