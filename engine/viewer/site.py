"""All that the viewer's pages may read."""

from typing import NamedTuple

from vakra_engine.viewer.run_index import RunIndex
from vakra_engine.viewer.suites import Suites


class Site(NamedTuple):
    library: RunIndex
    suites: Suites
