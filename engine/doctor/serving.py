"""Checks of a model: that its server answers, that it calls tools, and that the tasks fit its context."""

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.doctor.finding import CheckResult, failed
from vakra_engine.models import (
    Model,
    ModelFailure,
    ModelInfo,
    ModelReply,
    ModelSettings,
    ModelUnavailable,
    open_model,
)
from vakra_engine.tool_runtime.protocol import Tool

_TOOL = Tool(
    "get_weather",
    "Get the weather in a city",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    "endpoint",
)
_CHECKS = ("server", "model", "tool calling", "context")
_OTHER_MODEL = "Choose a model trained for tool calling, or check the server's chat template and tool parser."


async def check_model(settings: ModelSettings, context_needed: int | None) -> list[CheckResult]:
    """Makes two short requests at most. The checks after a failed one are skipped."""
    findings: list[CheckResult] = []
    try:
        async with open_model(settings) as model:
            tool_calling = await _check_tool_calling(model)
            findings = [_server(settings, model.info), _model(settings, model.info), tool_calling]
            findings.append(_context(settings, model.info, context_needed))
    except VakraError as error:
        at = _CHECKS.index(error.part if isinstance(error, ModelUnavailable) else "server")
        findings = [_server(settings, ModelInfo()), _model(settings, ModelInfo())][:at]
        findings.append(failed(_CHECKS[at], error))
    return findings + [
        CheckResult(check, "skipped", "Needs the check above.") for check in _CHECKS[len(findings) :]
    ]


def _server(settings: ModelSettings, info: ModelInfo) -> CheckResult:
    version = f" (version {info.server_version})" if info.server_version else ""
    return CheckResult("server", "ok", f"{' or '.join(settings.urls) or settings.provider} answers{version}.")


def _model(settings: ModelSettings, info: ModelInfo) -> CheckResult:
    facts = (settings.model, info.parameter_size, info.quantisation, info.digest and info.digest[:12])
    return CheckResult("model", "ok", ", ".join(filter(None, facts)) + ".")


async def _check_tool_calling(model: Model) -> CheckResult:
    conversation = model.conversation([_TOOL])
    conversation.add_user("What is the weather in Paris?")
    try:
        reply = await conversation.reply()
        if problem := _problem_with(reply):
            return problem
        for call in reply.calls:
            conversation.add_result(call, '{"sky": "clear", "celsius": 18}')
        await conversation.reply()
    except ModelFailure as failure:
        if failure.ending == "incomplete_reply":
            return CheckResult("tool calling", "warning", str(failure), "Raise --max-output-tokens.")
        if failure.fault == "server" and not conversation.usage.output_tokens:
            raise ModelUnavailable(str(failure), "See the server's log.") from None
        return CheckResult("tool calling", "failed", str(failure), _OTHER_MODEL)
    return CheckResult("tool calling", "ok", "The model called a tool, and the server took its result.")


def _problem_with(reply: ModelReply) -> CheckResult | None:
    if not reply.calls and "text_call" in reply.turn.repairs:
        advice = "Turn on the server's tool parser, or add --recover-text-calls."
        return CheckResult("tool calling", "failed", "The model wrote its call as text.", advice)
    if not reply.calls:
        return CheckResult(
            "tool calling", "failed", f"The model called no tool, and said {reply.text[:80]!r}.", _OTHER_MODEL
        )
    if reply.calls[0].name != _TOOL.name or "city" not in reply.calls[0].arguments:
        return CheckResult(
            "tool calling", "failed", "The model's call had the wrong name or arguments.", _OTHER_MODEL
        )
    return None


def _context(settings: ModelSettings, info: ModelInfo, needed: int | None) -> CheckResult:
    size = info.context_size
    if needed is None:
        return CheckResult(
            "context", "skipped", f"{f'{size:,} tokens. ' if size else ''}The need depends on the data."
        )
    if size is None:
        detail = (
            f"The longest task needs about {needed:,} tokens, and the server does not say what it allows."
        )
        return CheckResult("context", "warning", detail, "See that it allows as many.")
    detail = f"{size:,} tokens, and the longest task needs about {needed:,}."
    if needed <= size:
        return CheckResult("context", "ok", detail)
    can_grow = settings.is_local and size == settings.context_size
    advice = "Raise --context-size" if can_grow else "Choose a model with a longer context"
    return CheckResult("context", "failed", detail, f"{advice}, or offer fewer tools with --top-k-tools.")
