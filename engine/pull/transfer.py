"""Downloads that carry on where they stopped.

`hf_hub_download` discards its partial file when it is interrupted, and some files here are gigabytes.
"""

import logging
import re
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO, TypeVar

from huggingface_hub import get_session
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

from vakra_engine.data.helpers.errors import VakraError

T = TypeVar("T")

SILENCE_S = 60
PAUSES_S = (0, 1, 4)  # before each further attempt that follows one without progress
RATE_LIMIT_WAITS = 5  # in a row
LONGEST_WAIT_S = 600  # the hub counts requests over five minutes
ROUNDING_S = 1  # the hub rounds its waits down
_RAISE_LIMIT = "Logging in with `hf auth login` raises the limit."

_log = logging.getLogger(__name__)


class Transfers:
    """Downloads files for the threads of one pull. `on_bytes` gets each change in the bytes held."""

    def __init__(self, on_bytes: Callable[[int], None]) -> None:
        self._on_bytes = on_bytes
        self.stopped = threading.Event()

    def fetch(self, url: str, partial: Path, headers: Mapping[str, str], max_bytes: int) -> None:
        """Complete `partial` from `url`."""
        pauses = iter(PAUSES_S)
        with partial.open("ab") as file:
            furthest = file.tell()
            self._on_bytes(furthest)
            while file.tell() < max_bytes:
                try:
                    within_rate_limit(lambda: self._append(url, file, headers, max_bytes), self.stopped)
                    return
                except VakraError:
                    raise
                except Exception as error:  # the hub's client has changed its HTTP library, and so its errors
                    if file.tell() > furthest:
                        furthest, pauses = file.tell(), iter(PAUSES_S)
                    pause = next(pauses, None)
                    if pause is None or isinstance(error, OfflineModeIsEnabled) or self.stopped.wait(pause):
                        raise unreachable(url, error) from error

    def _append(self, url: str, file: BinaryIO, headers: Mapping[str, str], max_bytes: int) -> None:
        headers = {**headers, "Accept-Encoding": "identity"}
        if file.tell():
            headers["Range"] = f"bytes={file.tell()}-"
        with get_session().stream("GET", url, headers=headers, timeout=SILENCE_S) as response:
            status = response.status_code
            if status == HTTPStatus.TOO_MANY_REQUESTS:
                raise HfHubHTTPError(f"HTTP status {status}", response=response)
            if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                raise ConnectionError(f"HTTP status {status}")
            if status == HTTPStatus.OK:  # the whole file, whatever was asked for
                self._on_bytes(-file.tell())
                file.truncate(file.seek(0))
            elif status != HTTPStatus.PARTIAL_CONTENT:
                raise unreachable(url, f"HTTP status {status}")
            for chunk in response.iter_bytes():
                if self.stopped.is_set():
                    raise unreachable(url, "the pull was stopped")
                if file.tell() + len(chunk) > max_bytes:
                    raise unreachable(url, f"it is longer than the {max_bytes:,} bytes expected")
                self._write(file, chunk)

    def _write(self, file: BinaryIO, chunk: bytes) -> None:
        try:
            file.write(chunk)
            file.flush()
        except OSError as error:
            raise VakraError(
                f"Cannot write {file.name}: {error.strerror}.", "Free some space and run the command again."
            ) from error
        self._on_bytes(len(chunk))


def within_rate_limit(request: Callable[[], T], stopped: threading.Event) -> T:
    """Make a request. When the hub answers 429 and says how long to wait, wait and make it again."""
    for _ in range(RATE_LIMIT_WAITS):
        try:
            return request()
        except HfHubHTTPError as error:
            wait_s = _stated_wait_s(error.response.headers)
            if error.response.status_code != HTTPStatus.TOO_MANY_REQUESTS or wait_s is None:
                raise
            if wait_s > LONGEST_WAIT_S:
                raise VakraError(f"The hub's rate limit lasts another {wait_s:,} s.", _RAISE_LIMIT) from error
            _log.warning("The hub's rate limit is reached, so the pull waits %d s. %s", wait_s, _RAISE_LIMIT)
            if stopped.wait(wait_s + ROUNDING_S):
                raise
    return request()


def _stated_wait_s(headers: Mapping[str, str]) -> int | None:
    """Read `RateLimit: "resolvers";r=0;t=55`, where `r` requests remain for `t` seconds, or `Retry-After`."""
    used_up = re.findall(r"\br=0 *; *t=(\d{1,9})", headers.get("RateLimit", ""))
    stated = used_up or re.findall(r"^\d{1,9}$", headers.get("Retry-After", ""))
    return max(map(int, stated), default=None)


def unreachable(what: str, cause: object) -> VakraError:
    reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
    return VakraError(
        f"Cannot download {what}: {reason}.",
        "Check the connection and run the command again; it carries on where it stopped.",
    )
