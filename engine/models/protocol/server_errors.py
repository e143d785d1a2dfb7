"""Classifies the errors that servers send. It goes mostly by their text, since many share an HTTP status."""

import re
from typing import Any, Literal

from vakra_engine.data.helpers.text import printable
from vakra_engine.models.protocol import wire

ServerErrorKind = Literal[
    # These affect one request.
    "busy",
    "loading",
    "transient",
    "malformed_call",
    "context_overflow",
    "rate_quota",  # the request alone is larger than the account's tokens for a minute or a day
    "rejected",
    # These would affect every request, so they stop the run.
    "key",
    "quota",
    "unknown_model",
    "wrong_address",
    "no_tools",
    "too_many_tools",
    "unsupported_setting",
    "no_memory",
]
_CHARS_SEARCHED = 2_000
_CHARS_SHOWN = 400

_BY_TEXT: dict[ServerErrorKind, tuple[str, ...]] = {
    # Tried first, because these errors quote the model, whose text could match any later pattern.
    "malformed_call": (
        r"(pars\w+|invalid|malformed|incomplete)[ _](\w+ ){0,3}(tool|function)[ _-]?call(?!.?id)",
        "unexpected_tool_call",
        "tool_use_failed",
        "failed to call a function",
        "tool call validation failed",
        "failed to parse input at pos",
        "unexpected tokens remaining in message header",
        "xml syntax error",
        "output_parse_failed",
        "does not match the expected .{0,30}format",
    ),
    "rate_quota": (r"too large.{0,300}(tokens per (min|hour|day)|\b[IO]?TP[MHD]\b)",),
    "loading": ("loading (the )?model", "model.{0,80}is (still |currently )?loading"),
    "context_overflow": (
        "context[ _-]?(length|window|size)",
        "prompt is too long",
        "maximum (model|allowed|prompt|input|sequence) (input |token )?length",
        "max_(model|seq)_len",
        "input length .{0,40}(exceed|longer)",
        "model token limit",
        "input is too long",
        "request too large",
        "input tokens? .{0,40}exceed",
        "number of input tokens",
        "too many (input )?tokens(?!,| per)",
    ),
    "quota": (
        "insufficient_quota",
        "credit balance is too low",
        "insufficient (credits|balance)",
        "budget has been exceeded",
        "spend_limit_reached",
    ),
    "no_tools": (
        "does not support tools",
        "enable-auto-tool-choice",
        "requires --jinja",
        "tool (use|calling) is not supported",
        "no endpoints found that support tool",
        "does not support (tool|function)[ _](use|call)",
    ),
    "too_many_tools": ("'tools'.{0,20}(too long|maximum number)", "too many tools"),
    "unsupported_setting": (
        "unsupported (value|parameter)",
        "does not support (thinking|parameters)",
        "UnsupportedParams",
        "temperature.{0,20}(may only be set|is deprecated|is not supported)",
    ),
    "no_memory": ("requires more (system|gpu) memory", "unable to load model"),
    "unknown_model": (
        r"model:? (\S+ )?(is |was |has been )?(not found|does not exist|not supported|decommissioned)",
        "model_not_(found|supported)",
        "(invalid|unknown|no such) model",
        "not_found_error",
    ),
    "key": ("(invalid|incorrect).{0,3}api.?key", "api.?key (is )?not valid", "api key could not be found"),
}
_PATTERNS = {
    kind: re.compile("|".join(patterns), re.IGNORECASE | re.DOTALL) for kind, patterns in _BY_TEXT.items()
}
# Ollama passes on the errors of each model family's call parser as they are, with HTTP 500. Each parser has
# its own words, so they are known by a fault and a part of a call, with nothing about the server itself.
_PARSER_FAULT = re.compile(
    r"incomplete|invalid|malformed|unterminated|unclosed|truncated|missing|empty|mismatch|undeclared|unknown"
    r"|duplicate|expected|pars(e|ing)|repair|not (found|declared|match)|^no ",
    re.IGNORECASE,
)
_PART_OF_A_CALL = re.compile(
    r"\b(tools?|functions?|calls?|arg(ument)?s?|parameters?|invoke|recipient|json|xml|entry|value|string"
    r"|character|format)(?![a-z])",
    re.IGNORECASE,
)
_ABOUT_THE_SERVER = re.compile(
    r"runner|server|memory|cuda|gpu|connection|\bload|template|grammar|schema|option|request|response|upstream"
    r"|exception|llama|tensor",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'")
# HTTP 429 and 5xx are retried, unless the text shows one of these kinds.
_UNDER_429: tuple[ServerErrorKind, ...] = ("rate_quota", "quota")
_UNDER_5XX: tuple[ServerErrorKind, ...] = ("malformed_call", "context_overflow", "no_tools", "no_memory")
_UNDER_4XX = tuple(kind for kind in _PATTERNS if kind != "loading")


def classify(status: int, body: str) -> ServerErrorKind:
    """Decide what kind of error a response is. Some servers send errors with HTTP 200."""
    if status in (401, 403, 407):
        return (
            "rejected" if status == 403 and re.search("moderation|flagged", body[:_CHARS_SEARCHED]) else "key"
        )
    if status == 429:
        return _by_text(body, _UNDER_429) or "busy"
    if status == 503 and _by_text(body, ("loading",)):
        return "loading"
    if status == 500 and _is_from_a_call_parser(body):
        return "malformed_call"
    if status == 200 and body[:100].lstrip().lower().startswith(("<!doctype", "<html")):
        return "wrong_address"
    if status == 200 or status >= 500:
        return _by_text(body, _UNDER_5XX) or (
            "busy" if status == 529 or "server busy" in body else "transient"
        )
    if kind := _by_text(body, _UNDER_4XX):
        return kind
    if status < 400 or status in (404, 405):
        return "wrong_address"
    by_status: dict[int, ServerErrorKind] = {
        402: "quota",
        408: "transient",
        409: "transient",
        413: "context_overflow",
    }
    return by_status.get(status, "rejected")


def _by_text(body: str, kinds: tuple[ServerErrorKind, ...]) -> ServerErrorKind | None:
    return next((kind for kind in kinds if _PATTERNS[kind].search(body, 0, _CHARS_SEARCHED)), None)


def _is_from_a_call_parser(body: str) -> bool:
    error = _error(body)
    # Ollama's own API gives the error as a string, and its `/v1` as an `api_error`.
    message = error.get("message") if wire.mapping(error).get("type") == "api_error" else error
    own_words = _QUOTED.sub("", wire.text(message)[:_CHARS_SEARCHED])[:_CHARS_SHOWN]
    return bool(
        _PARSER_FAULT.search(own_words)
        and (_PART_OF_A_CALL.search(own_words) or own_words.startswith("expected"))
        and not _ABOUT_THE_SERVER.search(own_words.partition(":")[0])
    )


def _error(body: str) -> Any:
    try:
        document = wire.mapping(wire.decode(body))
    except ValueError:
        return {}
    return document.get("error") or document


def summary(status: int, body: str) -> str:
    """Return the status and the server's error message, shortened and safe to print."""
    error = _error(body)
    message = wire.text(error) or wire.text(wire.mapping(error).get("message")) or body
    message = " ".join(printable(message[:_CHARS_SHOWN]).split()).rstrip(".")
    return f"HTTP {status}: {message}" if message else f"HTTP {status}"
