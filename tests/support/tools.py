"""Tools that are near copies of each other, as a domain's are."""

from itertools import product

from vakra_engine.tool_runtime.protocol import Tool

_FILTERS = {"port": "string", "owner": "string", "year": "integer"}
_RESULTS = {"count": "the number of", "names": "the names of", "average_length": "the average length of"}


def tool(name, description="", kind="endpoint", **parameters):
    properties = {key: {"type": type_, "description": f"The {key}"} for key, type_ in parameters.items()}
    return Tool(name, description, {"type": "object", "properties": properties}, kind)


def harbour_tools():
    return tuple(
        tool(
            f"get_{thing}_{result}_by_{key}",
            f"Finds {_RESULTS[result]} {thing}s for one {key}.",
            **{key: _FILTERS[key]},
        )
        for thing, result, key in product(("boat", "net", "crane"), _RESULTS, _FILTERS)
    )
