"""Endpoint tools over the harbour database."""

from contextlib import closing, contextmanager

from msgspec import structs

from tests.support.suites import DOMAIN, write_database
from vakra_engine.data.catalog import Catalog, Endpoint, Parameter, column_list, first_row, write_catalog
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.endpoints import EndpointTools
from vakra_engine.tool_runtime.endpoints.connections import Database
from vakra_engine.tool_runtime.endpoints.runner import Route, Runner

NAMES_BY_RIG = Endpoint(
    name="get_names",
    description="Lists the boats with a rig.",
    sql="SELECT name FROM boat WHERE rig = ? ORDER BY id",
    parameters=(Parameter("rig", "string", "Kind of rig"),),
    reply=column_list("names"),
)


def endpoint(sql, *parameters, name="get", reply=None, **more):
    reply = reply or first_row("value")
    return Endpoint(name=name, description="", sql=sql, parameters=parameters, reply=reply, **more)


def write_endpoints(root, *endpoints, domain=DOMAIN):
    if not (root / "databases" / domain).exists():
        write_database(root, domain)
    write_catalog(root / "catalog" / f"{domain}.json", Catalog(endpoints=endpoints))
    return root


@contextmanager
def endpoint_caller(path):
    """Gives `call(endpoint, arguments)`, which needs no catalog, on the database at `path`."""
    database = Database(path)
    with closing(Runner(max_steps=10**8, max_reply_characters=10**6)) as runner:
        yield lambda endpoint, arguments: runner.call(Route(endpoint, database), arguments)


def endpoint_tools(root, upstream=None, steps=CORRECTED.query_steps, **limits):
    return EndpointTools(Suite(root), structs.replace(CORRECTED, query_steps=steps), upstream, **limits)
