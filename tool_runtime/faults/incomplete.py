"""Faults that deliver only part of a list. Each says so in the reply."""

import json
import math
from collections.abc import Mapping
from random import Random
from typing import Any, NamedTuple

from vakra_engine.tool_runtime.faults.base import Fault, SimulatedClock, call_identity, control_tool, misuse
from vakra_engine.tool_runtime.protocol import Reply

_MAX_PAGES = 3


class Page(Reply, frozen=True):
    cursor: str = ""  # of the first page, which ties the pages of one result together
    whole: Reply | None = None  # on the last page, the reply that the pages add up to


class Partial(Fault):
    name = "partial"
    order = 60
    cuts_results = True

    def __init__(self, random: Random, clock: SimulatedClock) -> None:
        super().__init__(random, clock)
        self._called: set[str] = set()

    def after(self, name: str, arguments: Mapping[str, Any], reply: Reply) -> Reply:
        call = call_identity(name, arguments)
        listing = _Listing.of(reply)
        if listing is None or call in self._called:
            return reply
        self._called.add(call)
        if self.draw() >= 0.75:
            return reply
        part = listing.part(0, len(listing.items) // 2)
        warning = "Some of the data could not be read. Repeat the call for the whole result."
        return Reply(
            json.dumps({"partial": True, "warning": warning, "data": part}), value=part, fault=self.name
        )


class Paged(Fault):
    name = "paged"
    order = 70
    cuts_results = True
    remedy = control_tool(
        "next_page", "Fetch the next page of a result.", cursor=("string", "The `next_cursor` of a page.")
    )

    def __init__(self, random: Random, clock: SimulatedClock) -> None:
        super().__init__(random, clock)
        self._pages: dict[str, Page] = {}

    def after(self, name: str, arguments: Mapping[str, Any], reply: Reply) -> Reply:
        listing = _Listing.of(reply)
        if listing is None:
            return reply
        size = math.ceil(len(listing.items) / _MAX_PAGES)
        starts = range(0, len(listing.items), size)
        # Cursors cannot be guessed, so the last page is reached only through the ones before it.
        cursors = [f"{int(self.draw() * 2**40):010x}" for _ in starts]
        for number, start in enumerate(starts, 1):
            last = number == len(starts)
            part = listing.part(start, start + size)
            page = {"page": number, "pages": len(starts), "next_cursor": None if last else cursors[number]}
            self._pages[cursors[number - 1]] = Page(
                json.dumps({**page, "data": part}),
                value=part,
                fault="last_page" if last else self.name,
                cursor=cursors[0],
                whole=reply if last else None,
            )
        return self._pages[cursors[0]]

    def use_remedy(self, arguments: Mapping[str, Any]) -> Reply:
        page = self._pages.get(str(arguments.get("cursor")))
        return page or misuse("Unknown cursor. Give the `next_cursor` of the page before.")


class _Listing(NamedTuple):
    """A reply that is a list of two or more items, or an object whose only member is one."""

    items: list[Any]
    key: str | None

    @classmethod
    def of(cls, reply: Reply) -> "_Listing | None":
        key, items = None, reply.value
        if isinstance(items, dict) and len(items) == 1:
            [(key, items)] = items.items()
        return cls(list(items), key) if isinstance(items, list | tuple) and len(items) > 1 else None

    def part(self, start: int, stop: int) -> Any:
        return self.items[start:stop] if self.key is None else {self.key: self.items[start:stop]}
