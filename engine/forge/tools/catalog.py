"""Gathers a domain's endpoints, merging duplicates and keeping names apart."""

from collections.abc import Hashable, Iterable
from itertools import count
from typing import Any

from msgspec.structs import replace

from vakra_engine.data.catalog import Catalog, Endpoint
from vakra_engine.forge.direct_sql import Rows

MAX_NAME_LENGTH = 64  # model servers refuse longer tool names


class CatalogBuilder:
    def __init__(self) -> None:
        self._endpoints: dict[Hashable, Endpoint] = {}
        self.by_name: dict[str, Endpoint] = {}

    def __len__(self) -> int:
        return len(self._endpoints)

    def get(self, meaning: Hashable) -> Endpoint | None:
        return self._endpoints.get(meaning)

    def add(self, meaning: Hashable, endpoint: Endpoint) -> Endpoint:
        """Adds an endpoint under a free name and returns it, or returns an earlier one with that meaning."""
        if meaning not in self._endpoints:
            name = free_name(shortened(endpoint.name), self.by_name)
            self._endpoints[meaning] = self.by_name[name] = replace(endpoint, name=name)
        return self._endpoints[meaning]

    def add_named(self, endpoint: Endpoint) -> None:
        """Adds an endpoint under its own name, which must be free."""
        self._endpoints[endpoint.name] = self.by_name[endpoint.name] = endpoint

    def build(self) -> Catalog:
        # In the order of making, position would tell the needed endpoints from the near-misses.
        return Catalog(endpoints=tuple(sorted(self._endpoints.values(), key=lambda endpoint: endpoint.name)))


def free_name(name: str, taken: Iterable[str]) -> str:
    return next(free for n in count(1) if (free := name if n == 1 else f"{name}_{n}") not in taken)


def shortened(name: str) -> str:
    room = MAX_NAME_LENGTH - len("_999")
    if len(name) > room:
        head = name[: room + 1]
        has_later_filter = "_and_" in head.partition("_by_")[2]
        name = head.rpartition("_and_" if has_later_filter else "_")[0]
    return name.removesuffix("_and").removesuffix("_by").removesuffix("_of")


def rows_of(reply: dict[str, Any]) -> Rows:
    """The rows in a forged endpoint's reply, which has one key."""
    (items,) = reply.values()
    return [list(item.values()) if isinstance(item, dict) else [item] for item in items]
