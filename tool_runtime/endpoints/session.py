"""The endpoints that one domain sees."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from vakra_engine.tool_runtime.endpoints.replies import refusal
from vakra_engine.tool_runtime.endpoints.runner import Route, Runner
from vakra_engine.tool_runtime.protocol import Reply, Tool


class EndpointSession:
    """Endpoints keep no state, so every trajectory of a domain can share one session."""

    def __init__(self, routes: Sequence[Route], runner: Runner) -> None:
        self._runner = runner
        self._listed = routes
        self.tools = tuple(
            Tool(each.name, each.description, each.input_schema, "endpoint")
            for each in (route.endpoint for route in routes)
        )
        # Of two routes with one name, upstream validates against the last and calls the first.
        self.routes: dict[str, Route] = {}
        for route in routes:
            self.routes.setdefault(route.endpoint.name, route).checked_against = route.endpoint.parameters

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        route = self.routes.get(name)
        return self._runner.call(route, arguments) if route else _not_found(name)

    async def acall(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        route = self.routes.get(name)
        return await self._runner.acall(route, arguments) if route else _not_found(name)

    def current_name(self, name: str) -> str:
        """FastAPI's made-up names start with the handler's, which is not always the tool's."""
        if name in self.routes or (start := name.find("_v1_")) < 0:
            return name
        return self._names_by_ending.get(name[start:], name)

    @cached_property
    def _names_by_ending(self) -> dict[str, str]:
        endpoints = (route.endpoint for route in self._listed)
        return {re.sub(r"\W", "_", f"{each.path}_get"): each.name for each in endpoints if each.path}


def _not_found(name: str) -> Reply:
    return refusal(f"Tool {name} not found")
