"""Prepares a run: chooses and checks its tasks, finds its folder, and says what is recorded about it."""

import json
import pickle
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from vakra_engine.agents import shortening
from vakra_engine.agents.user_agent import load_agent
from vakra_engine.data.database import connect_read_only
from vakra_engine.data.helpers.cache import content_key
from vakra_engine.data.helpers.errors import VakraError, missing_extra
from vakra_engine.data.helpers.text import read_text
from vakra_engine.data.records import TaskKey
from vakra_engine.data.rules import CORRECTED, RULES
from vakra_engine.data.suite import Suite
from vakra_engine.models import price_of, public_fields
from vakra_engine.runs import schedule
from vakra_engine.runs.agent_identity import agent_name, code_digest
from vakra_engine.runs.selection import chosen_keys, open_suite
from vakra_engine.runs.settings import (
    DEFAULTS,
    REACT,
    RunOptions,
    RunSettings,
    with_defaults,
)
from vakra_engine.store.info import (
    ModelIdentity,
    PromptFile,
    RunDetails,
    RunIdentity,
    RunInfo,
    ScoringIdentity,
)
from vakra_engine.store.reader import RunReader

RUNS_FOLDER = Path("runs")
MAX_PROMPT_FILE_BYTES = 4 * 2**20
_MAX_NAME_PART = 48
_MAX_COMMAND_LABEL = 80


class Plan(Struct, frozen=True):
    asked: RunSettings  # with the suite's and upstream's folders filled in
    defaults: int  # which of `DEFAULTS` fills in the rest
    settings: RunSettings  # `asked` with those defaults
    options: RunOptions
    suite: Suite
    keys: list[TaskKey]  # every chosen task, in the suite's order
    order: list[TaskKey]  # those to run, in an order whose every prefix is a fair sample
    round_size: int
    agent_code: str = ""  # a digest of the user's agent, as it was when the run was planned

    @property
    def domains(self) -> list[tuple[int, str]]:
        """Each capability and domain whose tools are the suite's own."""
        attached = self.settings.attached_domains
        return sorted({(key.capability_id, key.domain) for key in self.order if key.domain not in attached})


def make_plan(settings: RunSettings, options: RunOptions) -> Plan:
    """Read the suite, and refuse now what would otherwise stop the run halfway."""
    suite = open_suite(settings)
    keys = chosen_keys(suite, settings)
    settings = structs.replace(
        settings,
        suite=suite.root,
        split=suite.split,
        upstream=suite.upstream and suite.upstream.root,
        _system_prompt=_prompt_file(settings.system_prompt, "--system-prompt"),
        _examples=_prompt_file(settings.examples, "--examples"),
    )
    if settings.model and options.concurrency:
        settings = structs.replace(
            settings, model=structs.replace(settings.model, concurrency=options.concurrency)
        )
    if options.until_ci is None:
        order = schedule.stratified_order(keys, settings.seed)[: options.sample]
        size = schedule.round_size(order)
    else:
        # The interval assumes a plain random order, and can only be looked at between rounds.
        order = schedule.random_order(keys, settings.seed)[: options.sample]
        size = min(schedule.round_size(order), max(32, round(options.until_ci**-2)))
    plan = Plan(settings, max(DEFAULTS), with_defaults(settings), options, suite, keys, order, size)
    _check_agent(plan)
    _check_tools(plan)
    _check_limits(plan)
    _check_tracing(options)
    return structs.replace(plan, agent_code=code_digest(settings))


def label_of(settings: RunSettings) -> str:
    name = agent_name(settings)
    if settings.agent_command and len(name := " ".join(name.split())) > _MAX_COMMAND_LABEL:
        # The digest tells apart commands that differ only in the part left out.
        half = _MAX_COMMAND_LABEL // 2
        name = f"{name[:half]}...{name[-half:]} ({content_key(name)[:6]})"
    if settings.model is None:
        return name
    return settings.model.label if settings.agent == REACT else f"{name} {settings.model.label}"


def locate(plan: Plan, output: Path | None, parent: Path = RUNS_FOLDER) -> tuple[Plan, Path]:
    """Find the run's folder. If the run began under older defaults, the plan returned has those."""
    for number in sorted(DEFAULTS, reverse=True):
        older = structs.replace(plan, defaults=number, settings=with_defaults(plan.asked, number))
        folder = output or parent / folder_name(older)
        # The writer explains a store that is half made or damaged.
        with suppress(VakraError), RunReader(folder) as reader:
            if reader.info.defaults == number:
                return older, folder
    return plan, output or parent / folder_name(plan)


def folder_name(plan: Plan) -> str:
    """Name a run by its agent and tasks. The hash at the end tells apart runs of different settings."""
    settings = plan.settings
    domains = sorted({key.domain for key in plan.keys}) if settings.domains else []
    parts = [
        "" if settings.agent == REACT else agent_name(settings).rpartition("/")[2],
        settings.model.model if settings.model else "",
        plan.suite.root.name,
        "c" + "".join(map(str, settings.capabilities)) if settings.capabilities else "",
        "+".join(domains) if len(domains) <= 2 else f"{len(domains)}-domains",
        "" if settings.rules == CORRECTED.name else settings.rules,
        settings.faults or "",
        Path(settings.system_prompt).stem if settings.system_prompt else "",
        "failures" if settings.failed_in else "",
    ]
    # The hash has always covered these two even where they are None.
    identity = {"model": None, "shortening": None} | msgspec.to_builtins(_identity(plan))
    others = [agent_name(settings), settings.suite, settings.split, settings.rules, settings.faults]
    digest = content_key(json.dumps([identity, *others, settings.fault_seed], sort_keys=True))[:6]
    plain = (re.sub(r"[^\w.+]+", "-", part).strip("-.")[:_MAX_NAME_PART] for part in parts)
    return "_".join([*filter(None, plain), digest])


def describe(plan: Plan, label: str | None = None) -> RunInfo:
    settings, model = plan.settings, plan.settings.model
    return RunInfo(
        label=label or label_of(settings),
        agent=agent_name(settings),
        model=model.model if model else None,
        provider=model.provider if model else None,
        rules=settings.rules,
        suite=str(settings.suite),
        split=settings.split,
        upstream=str(settings.upstream) if settings.upstream else None,
        suite_digests=plan.suite.digests(plan.keys),
        trials=settings.trials,
        planned=len(plan.order) * settings.trials,
        faults=settings.faults,
        fault_seed=settings.fault_seed,
        settings=_identity(plan),
        defaults=plan.defaults,
        details=RunDetails(
            options=msgspec.to_builtins(plan.options),
            model=public_fields(model) if model else None,
            attached=tuple(settings.attached_domains),
            seed=settings.seed,
            system_prompt=settings._system_prompt,
            examples=settings._examples,
        ),
        failed_in=str(settings.failed_in) if settings.failed_in else None,
        named_tasks=bool(settings.tasks),
        notes=tuple(_notes(plan)),
    )


def _prompt_file(path: str | Path | None, flag: str) -> PromptFile | None:
    if path is None:
        return None
    if not (text := read_text(Path(path), max_bytes=MAX_PROMPT_FILE_BYTES).strip()):
        raise VakraError(f"{path} is empty.", f"Write in it, or leave out {flag}.")
    return PromptFile(str(path), text)


def _digest(file: PromptFile | None) -> str:
    return content_key(file.text)[:12] if file else ""


def _identity(plan: Plan) -> RunIdentity:
    settings, scoring = plan.settings, plan.settings.scoring
    names = json.dumps(sorted((key.capability_id, key.domain, key.uuid) for key in plan.keys))
    return RunIdentity(
        capabilities=tuple(sorted({key.capability_id for key in plan.keys})),
        tasks=f"{len(plan.keys)} tasks ({content_key(names)[:8]})",
        trials=settings.trials,
        model=ModelIdentity(**settings.model.identity()) if settings.model else None,
        top_k_tools=settings.top_k_tools,
        max_iterations=settings.max_iterations,
        timeout_s=settings.timeout_s,
        wording="upstream" if settings.upstream else "own",
        shortening=shortening.RULE if RULES[settings.rules].shortens_long_text else None,
        scoring=ScoringIdentity(
            scoring.judge_provider, scoring.judge_model, scoring.policy_hook, scoring.identity()
        ),
        answers=str(settings.answers),
        tool_order=str(settings.tool_order),
        system_prompt=_digest(settings._system_prompt),
        examples=_digest(settings._examples),
        agent_code=plan.agent_code if DEFAULTS[plan.defaults].tracks_agent_code else "",
        chosen_by_failure=settings.failed_in is not None,
    )


def _notes(plan: Plan) -> Iterator[str]:
    if plan.settings.is_baseline:
        pass
    elif plan.settings.upstream:
        yield "Prompts are upstream's."
    else:
        yield "Prompts are this project's own wording, since no copy of upstream was given."
    for what, file in (("Instructions", plan.settings._system_prompt), ("Examples", plan.settings._examples)):
        if file:
            yield f"{what} from {file.path}, as it was when the run began."
    if len(plan.order) < len(plan.keys):
        yield f"A sample of {len(plan.order):,} of {len(plan.keys):,} tasks (seed {plan.settings.seed})."


def _check_agent(plan: Plan) -> None:
    settings = plan.settings
    if settings.agent == "oracle" and (
        key := next((k for k in plan.order if not plan.suite.has_gold(k)), None)
    ):
        raise VakraError(
            f"The oracle repeats gold's calls, and task {key.uuid!r} of {key.domain!r} has no gold.",
            "Choose a split with gold, or another agent.",
        )
    if settings.agent_command:
        from vakra_engine.agents.command import check_command

        check_command(settings.agent_command)
    elif settings.agent != REACT and not settings.is_baseline:
        load_agent(settings.agent)
    if callable(settings.agent) and (plan.options.workers or plan.options.executor == "ray"):
        _check_importable(settings)


def _check_importable(settings: RunSettings) -> None:
    """Refuse a function that a worker, which is another process, could not find."""
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        pickle.dumps(settings.agent)
        if not agent_name(settings).startswith("__main__:"):
            return
    raise VakraError(
        f"Workers cannot import the agent {agent_name(settings)}.",
        "Define it at the top level of a module other than your script, or run without workers.",
    )


def _check_tools(plan: Plan) -> None:
    served = [(number, domain) for number, domain in plan.domains if number == 1 or domain != "bpo"]
    for domain in sorted({domain for _, domain in served}):
        connect_read_only(plan.suite.database(domain)).close()
    if with_endpoints := sorted({domain for number, domain in served if number != 1}):
        from vakra_engine.tool_runtime.endpoints import EndpointTools

        with closing(EndpointTools(plan.suite, RULES[plan.settings.rules], plan.suite.upstream)) as endpoints:
            for domain in with_endpoints:
                if not endpoints.has(domain):
                    endpoints.session(domain)  # raises the error that says what is missing


def _check_tracing(options: RunOptions) -> None:
    if options.trace_endpoint is None:
        return
    try:
        from vakra_engine.runs.tracing import check_endpoint
    except ImportError:
        raise missing_extra("--phoenix", "phoenix") from None
    check_endpoint(options.trace_endpoint)


def _check_limits(plan: Plan) -> None:
    model, options = plan.settings.model, plan.options
    if options.max_cost is not None and model and price_of(model) is None:
        raise VakraError(
            f"--max-cost needs a price, and that of {model.label} is not known.",
            "Give it with --input-price and --output-price.",
        )
    if options.until_ci is not None and plan.settings.failed_in:
        raise VakraError(
            "--until-ci bounds an accuracy, and tasks that were chosen by failure give none.",
            "Use --sample instead.",
        )
    if options.until_ci is not None and not any(map(plan.suite.has_gold, plan.order)):
        raise VakraError(
            f"--until-ci needs gold, and split {plan.settings.split!r} has none.", "Use --sample instead."
        )
