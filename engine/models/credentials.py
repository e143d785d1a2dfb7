"""Reads API keys, and keeps them out of everything that is stored or shown."""

import base64
import io
import json
import logging
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from vakra_engine.data.helpers.errors import VakraError

REDACTED = "[redacted]"
# Addresses with credentials are kept in this variable, so that worker processes inherit them.
_WITHHELD_URLS = "VAKRA_URL_CREDENTIALS"
_SECRET_PARAMETER = re.compile(r"key|token|secret|passw|auth|^sig", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"(API_?KEY|_TOKEN|_SECRET|_ACCESS_KEY|_PASSWORD)$")
# Local servers take placeholders such as `x` or `ollama`, which a model may well write itself.
_SHORTEST_REAL_KEY = 8
_MAX_DOTENV_BYTES = 2**18
_log = logging.getLogger(__name__)


def load_environment() -> None:
    """Read `.env` in the working folder. Variables that are already set win."""
    path = Path(".env").absolute()
    if not path.is_file():
        return
    from vakra_engine.data.helpers.text import read_text

    for name, value in _variables(path, read_text(path, max_bytes=_MAX_DOTENV_BYTES)).items():
        if value is not None:
            os.environ.setdefault(name, value)


@cache  # so that a bad line is reported once
def _variables(path: Path, text: str) -> dict[str, str | None]:
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    readable = []
    for binding in parse_stream(io.StringIO(text)):
        written = binding.original.string
        if binding.error or "\0" in written or "=" in (binding.key or ""):
            # The line may hold a key, so it is not shown.
            line = binding.original.line + written[: -len(written.lstrip())].count("\n")
            _log.warning("%s, line %d is not used. Write it like NAME=value.", path, line)
        else:
            readable.append(written)
    return dotenv_values(stream=io.StringIO("".join(readable)))


def read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if not (key.isascii() and key.isprintable()):
        raise VakraError(f"{variable} holds a character that no key has.", "Copy the key again.")
    return key


def keys_in_environment() -> list[str]:
    """List the values of all variables that look like keys. LiteLLM may use any of them."""
    return [
        value
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_REAL_KEY
    ]


def withhold_credentials(url: str) -> str:
    """Remove the user, password and key parameters from an address. `restore_credentials` undoes this."""
    parts = urlsplit(url)
    public = [pair for pair in parts.query.split("&") if not _SECRET_PARAMETER.search(pair.partition("=")[0])]
    host = parts.netloc.rpartition("@")[2]
    clean = urlunsplit((parts.scheme, host, parts.path.rstrip("/"), "&".join(public), ""))
    if _secrets_of(url):
        os.environ[_WITHHELD_URLS] = json.dumps({**_withheld(), clean: url})
    return clean


def restore_credentials(url: str) -> str:
    return _withheld().get(url, url)


def _withheld() -> dict[str, str]:
    withheld: dict[str, str] = json.loads(os.environ.get(_WITHHELD_URLS, "{}"))
    return withheld


def basic_token(url: str) -> str:
    """Encode the user and password of an address for HTTP basic authentication."""
    parts = urlsplit(url)
    if parts.username is None:
        return ""
    return base64.b64encode(f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()).decode()


def _secrets_of(url: str) -> list[str]:
    parts = urlsplit(url)
    pairs = (pair.partition("=") for pair in parts.query.split("&"))
    found = [value for name, _, value in pairs if _SECRET_PARAMETER.search(name)]
    return [
        unquote(secret) for secret in (*found, parts.password or parts.username, basic_token(url)) if secret
    ]


class Scrubber:
    """Removes keys from what a server sends back, whether plain, URL-encoded or JSON-escaped."""

    def __init__(self, keys: Iterable[str], urls: Iterable[str] = ()) -> None:
        secrets = [*keys, *(secret for url in urls for secret in _secrets_of(restore_credentials(url)))]
        spellings = {
            spelling
            for secret in filter(None, secrets)
            for spelling in (
                secret,
                quote(secret, safe=""),
                json.dumps(secret)[1:-1],
                secret.replace("/", "\\/"),
            )
        }
        ordered = sorted(spellings, key=len, reverse=True)
        self._long = [each.encode(errors="replace") for each in ordered if len(each) >= _SHORTEST_REAL_KEY]
        self._short = [each for each in ordered if len(each) < _SHORTEST_REAL_KEY]

    def reply(self, body: bytes) -> bytes:
        """Redact a model's reply. Short placeholder keys stay, since they may be ordinary words."""
        for secret in self._long:
            body = body.replace(secret, REDACTED.encode())
        return body

    def error(self, text: str) -> str:
        """Redact an error message, including short keys where they are whole words."""
        text = self.reply(text.encode(errors="replace")).decode(errors="replace")
        for secret in self._short:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", REDACTED, text)
        return text
