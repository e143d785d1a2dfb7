"""Endpoint tools over the harbour database."""

from tests.support.suites import DOMAIN, write_database
from vakra_engine.data.catalog import Catalog, Endpoint, Parameter, column_list, first_row, write_catalog
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.endpoints import EndpointTools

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


def endpoint_tools(root, upstream=None, **limits):
    return EndpointTools(Suite(root), CORRECTED, upstream, **limits)
