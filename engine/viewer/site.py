"""All that the viewer's pages may read."""

from typing import NamedTuple

from vakra_engine.viewer.library import Library
from vakra_engine.viewer.suites import Suites


class Site(NamedTuple):
    library: Library
    suites: Suites
