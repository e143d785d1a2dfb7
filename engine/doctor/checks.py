"""Checks the compiled core, the cache, the data and the model, in the order in which a run needs them."""

import pkgutil
import platform
import shutil
import sqlite3
import tempfile
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import anyio
from msgspec import Struct, structs

from vakra_engine import _core
from vakra_engine.data.helpers.cache import cache_root
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.models import (
    Model,
    ModelFailure,
    ModelInfo,
    ModelReply,
    ModelSettings,
    ModelUnavailable,
    gpu_spill,
    open_model,
)
from vakra_engine.tool_runtime.protocol import Tool

if TYPE_CHECKING:
    from vakra_engine.runs import RunSettings

_TASKS_MEASURED_IN_A_DOMAIN = 3
_LITTLE_SPACE = 2**30
_TOOL = Tool(
    "get_weather",
    "Get the weather in a city",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    "endpoint",
)
_MODEL_CHECKS = ("server", "model", "tool calling", "context")
_OTHER_MODEL = "Choose a model trained for tool calling, or check the server's chat template and tool parser."


class CheckResult(Struct, frozen=True):
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    next_step: str = ""


def check_up(model: ModelSettings, suite: Path | None = None, **choices: Any) -> list[CheckResult]:
    """Check the core, cache, data, server, model, tool calling and context size.

    Args:
        model: Is asked two short questions, never through the reply cache.
        suite: By default, the pulled dataset.
        choices: Other fields of `RunSettings`, such as `capabilities` or `top_k_tools`.
    """
    core, cache = _check_core(), _check_cache()
    if core.status == "failed":
        data, needed = CheckResult("data", "skipped", "Needs the core."), None
    else:
        from vakra_engine.runs import RunSettings  # which cannot be imported without the core

        data, needed = _check_data(RunSettings(suite=suite, model=model, **choices))
    once = structs.replace(model, cache=False, retries=min(model.retries, 2))
    return [core, cache, data, *anyio.run(_check_model, once, needed)]


def _check_core() -> CheckResult:
    reinstall = "Install the project again, with a C compiler at hand: pip install --force-reinstall ."
    try:
        for module in pkgutil.iter_modules(_core.__path__, f"{_core.__name__}."):
            import_module(module.name)
        from vakra_engine._core.builder import column_from_values
        from vakra_engine._core.filters import select_compared

        column = column_from_values([3, 1, 4])
        kept = column.take(select_compared(column, "greater_than", 2)).to_list()
    except (ImportError, ValueError) as error:  # Cython raises the latter for modules of different builds
        return CheckResult("core", "failed", f"The compiled core does not load: {error}.", reinstall)
    if kept != [3, 4]:
        return CheckResult(
            "core", "failed", f"The compiled core filtered [3, 1, 4] for over 2 as {kept}.", reinstall
        )
    return CheckResult(
        "core", "ok", f"Compiled, on Python {platform.python_version()} and SQLite {sqlite3.sqlite_version}."
    )


def _check_cache() -> CheckResult:
    root, elsewhere = cache_root(), "Set VAKRA_CACHE to another folder."
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
        free = shutil.disk_usage(root).free
    except OSError as error:
        return CheckResult(
            "cache", "warning", f"Cannot write to {root} ({error.strerror}), so runs are slower.", elsewhere
        )
    detail = f"{root} has {free / 2**30:,.1f} GiB free."
    return (
        CheckResult("cache", "warning", detail, elsewhere)
        if free < _LITTLE_SPACE
        else CheckResult("cache", "ok", detail)
    )


def _check_data(settings: "RunSettings") -> tuple[CheckResult, int | None]:
    """Check the suite, and measure the context that the longest of a few tasks from each domain needs."""
    from vakra_engine.runs import RunOptions
    from vakra_engine.runs.estimate import estimate
    from vakra_engine.runs.plan import make_plan

    try:
        plan = make_plan(settings, RunOptions())
        sample = estimate(structs.replace(settings, max_samples_per_domain=_TASKS_MEASURED_IN_A_DOMAIN))
    except VakraError as error:
        return _failed("data", error), None
    domains = len({key.domain for key in plan.keys})
    detail = f"{plan.suite.root} has {len(plan.keys):,} tasks in {domains} domain{'s' * (domains != 1)}."
    if sample.tasks_not_runnable:
        detail += f" The tools of {sample.tasks_not_runnable} of the {sample.tasks} tried are not available."
        return CheckResult(
            "data", "warning", detail, "`vakra audit` lists the tasks that cannot run."
        ), sample.context_needed
    return CheckResult("data", "ok", detail), sample.context_needed


async def _check_model(settings: ModelSettings, context_needed: int | None) -> list[CheckResult]:
    """Check the server and model with at most two short requests. Checks after a failed one are skipped."""
    findings: list[CheckResult] = []
    try:
        async with open_model(settings) as model:
            tool_calling = await _check_tool_calling(model)
            findings = [_server(settings, model.info), _model(settings, model.info), tool_calling]
            findings.append(_context(settings, model.info, context_needed))
            findings += check_memory(model.info, "memory")
    except VakraError as error:
        at = _MODEL_CHECKS.index(error.part if isinstance(error, ModelUnavailable) else "server")
        findings = [_server(settings, ModelInfo()), _model(settings, ModelInfo())][:at]
        findings.append(_failed(_MODEL_CHECKS[at], error))
    return findings + [
        CheckResult(check, "skipped", "Needs the check above.") for check in _MODEL_CHECKS[len(findings) :]
    ]


def check_memory(info: ModelInfo, check: str) -> list[CheckResult]:
    """A warning if a loaded model does not fit its GPU, or else nothing."""
    spill = gpu_spill(info)
    return [CheckResult(check, "warning", spill)] if spill else []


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


def _failed(check: str, error: VakraError) -> CheckResult:
    return CheckResult(check, "failed", error.problem, error.next_step)
