"""Which tools an agent is offered for a task, and in what form."""

from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

from vakra_engine.agents.rebuilt_tools import rebuild
from vakra_engine.data.rules import Rules
from vakra_engine.tool_runtime.protocol import Tool

if TYPE_CHECKING:
    from vakra_engine.retrieval.shortlist import Shortlister

# Under a lower limit, the shared block is too small to spare the server much, and recall starts to fall.
MIN_SHARED_LIMIT = 64

_rebuilt = lru_cache(maxsize=16_384)(rebuild)


class Offer(Struct, frozen=True):
    shown: tuple[Tool, ...]
    by_name: dict[str, Tool]  # the session's own tools
    names: tuple[str, ...]


def can_share(top_k: int | None) -> bool:
    """Whether the `shared` order suits a limit on tools, and so is its default. None is the usual limit."""
    return not top_k or top_k >= MIN_SHARED_LIMIT


class Offers:
    """Shortlists a task's tools. `top_k` is the user's limit and `most` the provider's; 0 is no limit.

    In the `shared` order, tools that vary from task to task come after those that do not.
    """

    def __init__(self, rules: Rules, top_k: int, most: int = 0, order: str = "ranked") -> None:
        self._rules = rules
        self._top_k = top_k
        self._most = most
        self._order = order
        self._shortlisters: dict[int, Shortlister] = {}

    async def offer(self, tools: tuple[Tool, ...], query: str) -> Offer:
        """Choose the tools for a question.

        A fault profile's own tools are always offered, and count only towards the provider's limit.
        """
        ordinary, controls = _apart(tools)
        limits = (self._top_k, self._most and self._most - len(controls))
        room = min(filter(None, limits), default=len(ordinary))
        if self._order == "shared":
            general, varying = _general_first(ordinary)
            if len(general) >= room:
                general, varying = (), general + varying
            room -= len(general)
            if len(varying) > room:
                varying = await self._shortlister(room).shortlist(varying, query)
            tools = controls + general + varying
        elif len(ordinary) > room:
            tools = await self._shortlister(room).shortlist(ordinary, query) + controls
        return _offer(tools, self._rules.true_schemas)

    def close(self) -> None:
        for shortlister in self._shortlisters.values():
            shortlister.close()

    def _shortlister(self, top_k: int) -> "Shortlister":
        if top_k not in self._shortlisters:
            from vakra_engine.retrieval.shortlist import Shortlister

            self._shortlisters[top_k] = Shortlister(self._rules, top_k, self._order)
        return self._shortlisters[top_k]


@lru_cache(maxsize=256)
def _apart(tools: tuple[Tool, ...]) -> tuple[tuple[Tool, ...], tuple[Tool, ...]]:
    controls = tuple(tool for tool in tools if tool.kind == "control")
    return tuple(tool for tool in tools if tool.kind != "control") if controls else tools, controls


@lru_cache(maxsize=256)
def _general_first(tools: tuple[Tool, ...]) -> tuple[tuple[Tool, ...], tuple[Tool, ...]]:
    """Part capability 1's tools for any table from the rest, which there are the starting table's getters."""
    if not any(tool.kind == "chaining" for tool in tools):
        return (), tools
    from vakra_engine.tool_runtime.chaining.definitions import FAMILIES

    names = {"get_data"}.union(*FAMILIES.values())
    general = tuple(tool for tool in tools if tool.name in names)
    return general, tuple(tool for tool in tools if tool.name not in names)


@lru_cache(maxsize=256)
def _offer(tools: tuple[Tool, ...], true_schemas: bool) -> Offer:
    shown = tools if true_schemas else tuple(map(_rebuilt, tools))
    return Offer(shown, {tool.name: tool for tool in tools}, tuple(tool.name for tool in tools))
