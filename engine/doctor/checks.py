"""All the checks, in the order in which a run depends on them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
from msgspec import structs

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.doctor.finding import CheckResult, failed
from vakra_engine.doctor.installation import check_cache, check_core
from vakra_engine.doctor.serving import check_model
from vakra_engine.models import ModelSettings

if TYPE_CHECKING:
    from vakra_engine.runs import RunSettings

_TASKS_MEASURED_IN_A_DOMAIN = 3


def check_up(model: ModelSettings, suite: Path | None = None, **choices: Any) -> list[CheckResult]:
    """Check the core, cache, data, server, model, tool calling and context size.

    Args:
        model: Is asked two short questions, never through the reply cache.
        suite: By default, the pulled dataset.
        choices: Other fields of `RunSettings`, such as `capabilities` or `top_k_tools`.
    """
    core, cache = check_core(), check_cache()
    if "failed" in (core.status, cache.status):
        data, needed = CheckResult("data", "skipped", "Needs the core and the cache."), None
    else:
        from vakra_engine.runs import RunSettings  # which cannot be imported without the core

        data, needed = _check_data(RunSettings(suite=suite, model=model, **choices))
    once = structs.replace(model, cache=False, retries=min(model.retries, 2))
    return [core, cache, data, *anyio.run(check_model, once, needed)]


def _check_data(settings: "RunSettings") -> tuple[CheckResult, int | None]:
    """The finding, and the context that the longest of a few tasks from each domain needs."""
    from vakra_engine.runs import RunOptions
    from vakra_engine.runs.estimate import estimate
    from vakra_engine.runs.plan import make_plan

    try:
        plan = make_plan(settings, RunOptions())
        sample = estimate(structs.replace(settings, max_samples_per_domain=_TASKS_MEASURED_IN_A_DOMAIN))
    except VakraError as error:
        return failed("data", error), None
    domains = len({key.domain for key in plan.keys})
    detail = f"{plan.suite.root} has {len(plan.keys):,} tasks in {domains} domain{'s' * (domains != 1)}."
    if sample.tasks_not_runnable:
        detail += f" The tools of {sample.tasks_not_runnable} of the {sample.tasks} tried are not available."
        return CheckResult(
            "data", "warning", detail, "`vakra audit` lists the tasks that cannot run."
        ), sample.context_needed
    return CheckResult("data", "ok", detail), sample.context_needed
