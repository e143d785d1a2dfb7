"""What the two HTTP transports share."""

import math
import time
from collections.abc import Mapping
from datetime import UTC
from typing import Protocol

from vakra_engine.models.backends.base import Parts
from vakra_engine.models.records import Response

CONNECT_TIMEOUT_S = 30
# Longer replies are read a few at a time: a server that answers every request without end would
# otherwise fill memory with all of them at once.
USUAL_REPLY_BYTES = 128 * 2**10
LONG_REPLIES_AT_ONCE = 16


class Transport(Protocol):
    """The connections to one server. A redirect is never followed: keys go to one address only."""

    async def request(self, path: str, parts: Parts | None) -> Response:
        """POST `parts`, or GET without them. Raises `Unreachable`, `Interrupted` or `Oversized`."""

    async def close(self) -> None: ...


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that a server asks for, in seconds, milliseconds or as a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        return max(0.0, seconds) if math.isfinite(seconds) else None
    if (until := _timestamp(headers.get("retry-after", ""))) is None:
        return None
    # By the server's clock, where it gives it: ours may differ by minutes.
    return max(0.0, until - (_timestamp(headers.get("date", "")) or time.time()))


def _timestamp(text: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
