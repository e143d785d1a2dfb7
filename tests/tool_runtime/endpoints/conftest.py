from contextlib import ExitStack, closing

import pytest

from tests.support.endpoints import endpoint_tools, write_endpoints


@pytest.fixture
def tools_of(tmp_path):
    """Opens tools over a suite in `tmp_path`, with a catalog if any endpoints are given."""
    with ExitStack() as stack:

        def open_tools(*endpoints, **settings):
            if endpoints:
                write_endpoints(tmp_path, *endpoints)
            return stack.enter_context(closing(endpoint_tools(tmp_path, **settings)))

        yield open_tools
