"""Faults that deliver only part of a list. Each says so in the reply."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from vakra_engine.tool_runtime.faults.base import Fault, SimulatedClock, call_identity, control_tool, misuse
from vakra_engine.tool_runtime.protocol import LazyReply, Reply

if TYPE_CHECKING:
    from vakra_engine._core.table import Table
    from vakra_engine.tool_runtime.endpoints.large_replies import LargeResult

_Data: TypeAlias = "list[Any] | dict[str, Any] | LargeResult"
_MAX_PAGES = 3
_LINE_START = re.compile(r"\n *")


class Part(LazyReply, frozen=True, kw_only=True):
    """Some items of a list, as `data` in an object that says they are only some."""

    notice: dict[str, Any]
    data: _Data
    characters: int
    cursor: str = ""  # of the first page, which ties the pages of one result together
    whole: Reply | None = None  # on the last page, the reply that the pages add up to

    @classmethod
    def of(cls, notice: dict[str, Any], data: _Data, **fields: Any) -> "Part":
        return cls(notice=notice, data=data, characters=sum(map(len, _pieces(notice, data))), **fields)

    def head(self, limit: int) -> str:
        from vakra_engine.tool_runtime.endpoints.large_replies import first_characters

        return first_characters(_pieces(self.notice, self.data), limit)

    def length(self) -> int:
        return self.characters

    def columns(self) -> "Table | None":
        return None if isinstance(self.data, list | dict) else self.data.table()

    def _value(self) -> Any:
        return (
            self.data if isinstance(self.data, list | dict) else json.loads("".join(self.data.text_pieces()))
        )


def _pieces(notice: dict[str, Any], data: _Data) -> Iterator[str]:
    """The text of a `Part`, which is JSON on one line."""
    if isinstance(data, list | dict):
        yield json.dumps({**notice, "data": data})
        return
    yield json.dumps(notice)[:-1] + ', "data": '
    for piece in data.text_pieces():
        yield _LINE_START.sub("", piece.replace(",\n", ", \n"))
    yield "}"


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
        part = listing.part(0, listing.size // 2)
        warning = "Some of the data could not be read. Repeat the call for the whole result."
        return Part.of({"partial": True, "warning": warning}, part, fault=self.name)


class Paged(Fault):
    name = "paged"
    order = 70
    cuts_results = True
    remedy = control_tool(
        "next_page", "Fetch the next page of a result.", cursor=("string", "The `next_cursor` of a page.")
    )

    def __init__(self, random: Random, clock: SimulatedClock) -> None:
        super().__init__(random, clock)
        self._pages: dict[str, Part] = {}

    def after(self, name: str, arguments: Mapping[str, Any], reply: Reply) -> Reply:
        listing = _Listing.of(reply)
        if listing is None:
            return reply
        size = math.ceil(listing.size / _MAX_PAGES)
        starts = range(0, listing.size, size)
        # Cursors cannot be guessed, so the last page is reached only through the ones before it.
        cursors = [f"{int(self.draw() * 2**40):010x}" for _ in starts]
        for number, start in enumerate(starts, 1):
            last = number == len(starts)
            part = listing.part(start, start + size)
            page = {"page": number, "pages": len(starts), "next_cursor": None if last else cursors[number]}
            self._pages[cursors[number - 1]] = Part.of(
                page,
                part,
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

    size: int
    part: Callable[[int, int], _Data]  # the reply's value with only the items from start to stop

    @classmethod
    def of(cls, reply: Reply) -> "_Listing | None":
        # Imported on use, since every run loads this module and few have faults.
        from vakra_engine.tool_runtime.endpoints.large_replies import LargeReply

        if isinstance(reply, LargeReply) and (found := (result := reply.result).only_list()):
            name, each, rows = found
            listing = cls(len(rows), lambda start, stop: result.part(name, each, rows[start:stop]))
            return listing if listing.size > 1 else None
        key, items = None, reply.value
        if isinstance(items, dict) and len(items) == 1:
            [(key, items)] = items.items()
        if not isinstance(items, list | tuple) or len(items) < 2:
            return None
        listed = list(items)
        return cls(
            len(listed), lambda start, stop: listed[start:stop] if key is None else {key: listed[start:stop]}
        )
