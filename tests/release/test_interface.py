import subprocess
import sys

import pytest

import vakra_engine
from tests.release.interface import current, recorded


def test_nothing_released_is_gone_or_changed():
    assert sorted(recorded() - current()) == []


def test_additions_are_recorded():
    assert sorted(current() - recorded()) == [], "run: python -m tests.release.interface"


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, vakra_engine; print([name for name in sys.modules if 'vakra_engine.' in name])"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "[]\n"


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'sweeps'"):
        vakra_engine.sweeps  # noqa: B018
