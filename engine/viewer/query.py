"""Reads a page's state from its URL, and writes it back."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import TaskKey

UrlQuery = Mapping[str, str]
MAX_DIGITS = 9


class NotFound(VakraError):
    pass


class Pages(NamedTuple):
    number: int  # from 1
    size: int
    total: int

    @property
    def last(self) -> int:
        return max(1, math.ceil(self.total / self.size))

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * self.size, self.number * self.size)


def url(path: str, *states: Mapping[str, Any], **changes: Any) -> str:
    """Builds an address from these values. Later ones replace earlier ones, and None or "" removes a name."""
    merged = {name: value for state in (*states, changes) for name, value in state.items()}
    query = urlencode(
        {name: value for name, value in merged.items() if value not in (None, "")}, errors="replace"
    )
    return f"{path}?{query}" if query else path


def packed(query: UrlQuery, *left_out: str) -> str:
    """A page's state as one value, which a link carries along so that a breadcrumb can lead back."""
    return url("", query, dict.fromkeys(left_out)).removeprefix("?")


def unpacked(query: UrlQuery) -> dict[str, str]:
    return dict(parse_qsl(query.get("from", "")))


def number(query: UrlQuery, name: str, default: int = 0) -> int:
    text = query.get(name) or str(default)
    if not text.isdecimal() or len(text) > MAX_DIGITS:
        raise VakraError(f"In this address, {name} is '{text[:40]}'.", "It must be a whole number.")
    return int(text)


def choice(query: UrlQuery, name: str, choices: Collection[str]) -> str:
    """Reads a value that must be one of `choices`, of which the first is the default."""
    value = query.get(name) or next(iter(choices))
    if value not in choices:
        raise VakraError(f"In this address, {name} is '{value[:40]}'.", f"Choose from: {', '.join(choices)}.")
    return value


def pages(query: UrlQuery, size: int, total: int, default: int = 1) -> Pages:
    asked = Pages(number(query, "page", default), size, total)
    return asked._replace(number=min(max(1, asked.number), asked.last))


def task_key(query: UrlQuery) -> TaskKey:
    return TaskKey(number(query, "capability"), query.get("domain", ""), query.get("uuid", ""))


def task_state(key: TaskKey) -> dict[str, Any]:
    return {"capability": key.capability_id, "domain": key.domain, "uuid": key.uuid}
