"""Deals with a server that refuses the form of a request, rather than what the request says.

Where another form asks the same thing, later requests take it. Otherwise the run stops, and names the flag.
"""

import asyncio
import re
from contextlib import suppress
from itertools import chain
from typing import Any

from vakra_engine.data.helpers.deadline import time_limit
from vakra_engine.models import failures
from vakra_engine.models.backends.base import Backend, Parts, Response
from vakra_engine.models.failures import CONNECTION_ERRORS, ModelWarnings, SettingRefused
from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.dialects import Dialect
from vakra_engine.models.protocol.responses_api import OUTPUT_ITEMS
from vakra_engine.models.protocol.server_errors import ServerErrorKind, classify, summary
from vakra_engine.models.protocol.tool_block import tool_block
from vakra_engine.models.settings import ModelSettings, extra_fields
from vakra_engine.tool_runtime.protocol import Tool

_WANTS_RESPONSES = re.compile(
    r"(v1)?/responses\b|responses (api|endpoint)|not a chat model|chat.?completions? (operation|api|endpoint)"
    r"|requested operation is unsupported",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"unsupported|not (be )?(support|permitted|allowed|valid)|unknown|unrecogni[sz]ed|unexpected|unmapped"
    r"|invalid|extra|additional|deprecated|must be",
    re.IGNORECASE,
)
# For each setting: its flag, and the words by which servers name it.
_SETTINGS = {
    "temperature": ("temperature", "temperature"),
    "reasoning": ("reasoning", r"reasoning(.?effort)?|effort|think(ing)?(.?(level|budget|config))?"),
    "max_output_tokens": ("max-output-tokens", r"max.?(completion|output|new)?.?tokens|num_predict"),
    "seed": ("model-seed", "(random_)?seed"),
}
_STANDARD_FIELDS = ("role", "content", "tool_calls", "id", "type", "function", OUTPUT_ITEMS)
_PROBE_TOOL = Tool("get_time", "Get the time", {"type": "object", "properties": {}}, "external")
_PROBE_TIMEOUT_S = 120


class RefusalHandler:
    def __init__(
        self, settings: ModelSettings, backend: Backend, dialect: Dialect, warnings: ModelWarnings
    ) -> None:
        self._settings = settings
        self._backend = backend
        self._dialect = dialect
        self._warnings = warnings
        self._renamed: dict[str, str | None] = {}  # a request's field, and its other name; None leaves it out
        self._not_echoed: set[str] = set()
        self._probe_lock = asyncio.Lock()
        self._probe_refused: bool | None = None
        self.changes = 0
        """How often the form has changed. A request that was sent in an earlier one is just sent again."""
        self.accepted: set[str] = set()
        """The fields of the requests that the server has answered."""

    def in_accepted_form(self, options: dict[str, Any], parts: Parts) -> Parts:
        """Return a request's body as this server takes it. The first of `parts` is `options`, encoded."""
        context = self._backend.context
        if not self.changes and (context is None or context.tokens == options["options"]["num_ctx"]):
            return parts
        fields = {new: value for name, value in options.items() if (new := self._renamed.get(name, name))}
        if context:
            fields["options"] = fields["options"] | {"num_ctx": context.tokens}
        parts = ((wire.encode(fields)[:-1],), *parts[1:])
        if not self._not_echoed:
            return parts
        body = _decoded(parts)
        for echo in _echoes(body):
            for name in self._not_echoed:
                echo.pop(name, None)
        return ((wire.encode(body),),)

    async def handle(self, url: str, options: dict[str, Any], parts: Parts, status: int, raw: str) -> bool:
        """Look at a server's error. Return whether the form has changed, so that it is worth asking again.

        Raises:
            SettingRefused: No request with these settings can succeed.
        """
        kind, detail = classify(status, raw), summary(status, raw)
        if not _may_concern_form(kind, status, detail):
            return False
        said = f"{detail} {_parameter(raw)}"
        suspects = self._flags_named(said)
        if self._change_form(options, parts, kind, said, suspects):
            self.changes += 1
            return True
        if kind == "unsupported_setting":
            raise self._refused(url, detail, suspects or self._flags_given() or self._flags("temperature"))
        # A server that has taken these settings is refusing only this request.
        if self.accepted or kind not in ("rejected", "transient", "context_overflow", "wrong_address"):
            return False
        if kind == "context_overflow":
            limit = self._settings.max_output_tokens
            suspects = self._flags("max-output-tokens") if limit and _names(str(limit), detail) else []
        elif suspects:
            raise self._refused(url, detail, suspects)
        elif kind == "rejected":
            suspects = self._flags_given()
        if suspects and await self._refuses_any_request(url, options):
            raise self._refused(url, detail, suspects)
        return False

    def _change_form(
        self, options: dict[str, Any], parts: Parts, kind: ServerErrorKind, said: str, suspects: list[str]
    ) -> bool:
        if kind == "context_overflow":
            return False
        if _WANTS_RESPONSES.search(said) and self._backend.use_responses_api():
            return True
        sent = {self._renamed.get(name, name) for name in options}
        if "max_tokens" in sent and _names("max_completion_tokens", said) and _REFUSAL.search(said):
            self._renamed["max_tokens"] = "max_completion_tokens"
            return True
        echoed = {name for echo in _echoes(_decoded(parts)) for name in echo} - {*_STANDARD_FIELDS}
        refused = {name for name in echoed - self._not_echoed if _names(re.escape(name), said)}
        if (
            refused
            and _REFUSAL.search(said)
            and not re.search("missing|required|signature", said, re.IGNORECASE)
        ):
            self._not_echoed |= refused
            self._warn(
                "echo", f"refuses the field {min(refused)[:40]!r} of its own replies, so it is not sent back"
            )
            return True
        is_optional = self._warnings.is_judge and "temperature" in self._settings._defaulted
        if is_optional and "temperature" in sent and _names("temperature", said):
            self._renamed["temperature"] = None
            self._warn("temperature", "refuses temperature 0, so it judges at its own")
            return True
        field = self._dialect.schema_field
        is_untried = field in sent - self.accepted and field not in extra_fields(self._settings)
        is_named = _names(r"(response_|text\.)?format|(json_)?schema|grammar|structured", said)
        if is_untried and (is_named or (kind in ("rejected", "unsupported_setting") and not suspects)):
            self._renamed[field] = None
            self._warn("schema", "refuses a JSON schema for its reply, so it is asked without one")
            return True
        return False

    def _warn(self, topic: str, what: str) -> None:
        self._warnings.add(topic, f"{self._settings.label} {what}.")

    def _flags(self, *names: str) -> list[str]:
        return [self._warnings.flag(name) for name in names]

    def _flags_named(self, said: str) -> list[str]:
        """List the flags whose fields an error names. The model's own name may hold such a word."""
        settings, extra = self._settings, extra_fields(self._settings)
        said = re.sub(rf"(?<!\w){re.escape(settings.model)}(?!\w)", "", said)
        named = [
            flag
            for field, (flag, words) in _SETTINGS.items()
            if getattr(settings, field) is not None and field not in extra and _names(words, said)
        ]
        inner = (name for value in extra.values() for name in wire.mapping(value))
        is_extra = any(_names(re.escape(name), said) for name in (*extra, *inner))
        return self._flags(*named, *["extra-body"] * is_extra)

    def _flags_given(self) -> list[str]:
        settings = self._settings
        given = [
            flag
            for field, (flag, _) in _SETTINGS.items()
            if getattr(settings, field) is not None and (field != "temperature" or settings.temperature)
        ]
        return self._flags(*given, *["extra-body"] * bool(settings.extra_body))

    async def _refuses_any_request(self, url: str, options: dict[str, Any]) -> bool:
        """Ask a trivial question under the same settings, once, to see whether they are what is refused."""
        async with self._probe_lock:
            if self._probe_refused is None:
                self._probe_refused = False
                tools = () if self._warnings.is_judge else (_PROBE_TOOL,)
                parts = (
                    (wire.encode(options)[:-1],),
                    tool_block(tools, for_ollama=self._dialect.is_ollama).parts,
                    (b',"messages":[{"role":"user","content":"Say OK."}]}',),
                )
                with suppress(*CONNECTION_ERRORS), time_limit(_PROBE_TIMEOUT_S):
                    response = await self._backend.chat(url, self.in_accepted_form(options, parts))
                    self._probe_refused = _is_refusal(response)
        return self._probe_refused

    def _refused(self, url: str, detail: str, flags: list[str]) -> SettingRefused:
        advice = [
            f"Change {flag}, or leave it out with `{flag} none`."
            if flag.endswith("temperature")
            else f"Change or remove {flag}."
            for flag in flags
        ]
        server = failures.server_name(self._settings, url)
        problem = f"{server} refused a setting for '{self._settings.model}' ({detail})."
        return SettingRefused(problem, " Or: ".join(advice), "model", tuple(flags))


def _may_concern_form(kind: ServerErrorKind, status: int, detail: str) -> bool:
    if status == 500:  # as llama.cpp gives when a template refuses a value
        return kind == "transient" and bool(_REFUSAL.search(detail))
    return status in (400, 404, 405, 422) and kind not in ("key", "quota", "malformed_call", "rate_quota")


def _is_refusal(response: Response) -> bool:
    kind = classify(response.status, response.body.decode(errors="replace"))
    return response.status != 200 and kind in ("rejected", "unsupported_setting", "context_overflow")


def _names(words: str, said: str) -> bool:
    return bool(re.search(rf"(?<!\w)({words})(?!\w)", said, re.IGNORECASE))


def _parameter(raw: str) -> str:
    """Return the field that an error in OpenAI's form is about."""
    found = re.search(r'"param": ?"([^"]{1,100})"', raw)
    return found[1] if found else ""


def _decoded(parts: Parts) -> dict[str, Any]:
    return wire.mapping(wire.decode(b"".join(chain.from_iterable(parts))))


def _echoes(body: dict[str, Any]) -> list[dict[str, Any]]:
    """List the model's earlier messages and calls in a request."""
    messages = [message for message in body["messages"] if message["role"] == "assistant"]
    return [*messages, *(call for message in messages for call in message.get("tool_calls", ()))]
