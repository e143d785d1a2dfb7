"""Replays each task's gold, and compares what comes back with what is stored."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from vakra_engine.data.helpers.errors import InputChanged, TaskTooLarge, VakraError
from vakra_engine.data.records import Gold, GoldTurn, Task, TaskKey
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.scoring.gold import GoldReplay, disagreement, replay_gold, stored_passages
from vakra_engine.scoring.results import passages_of
from vakra_engine.tool_runtime.mcp import attach_servers
from vakra_engine.tool_runtime.toolbox import Toolbox, ToolsUnavailable

Kind = Literal[
    "missing_tool",
    "error",
    "contradicted",
    "clock",
    "passage_not_found",
    "no_gold",
    "other_turn",
    "not_run",
    "too_large",
    "tool_timeout",
]
Defect = tuple[Kind, str]


class Finding(Struct, frozen=True):
    uuid: str
    capability_id: int
    domain: str
    turn_id: int
    kind: Kind
    evidence: str


class Audit(Struct, frozen=True):
    tasks: int
    unpassable: tuple[Finding, ...]  # at most one for each task
    warnings: tuple[Finding, ...]  # defects that leave the task passable, for now
    unchecked: tuple[
        Finding, ...
    ]  # tasks whose tools cannot run here, or that are past a limit of size or time


def audit_suite(
    suite: Path | str | None = None,
    *,
    upstream: Path | str | None = None,
    split: str = "train",
    capabilities: Iterable[int] = (),
    domains: Iterable[str] = (),
    attach: Iterable[str] = (),
    on_progress: Callable[[int, int], None] | None = None,
) -> Audit:
    """Replay a suite's gold under the corrected rules. `on_progress` gets the tasks done and their total."""
    opened = Suite(suite, split, upstream)
    keys = opened.keys(capabilities, domains)
    if not any(map(opened.has_gold, keys)):
        raise VakraError(f"Split {split!r} of {opened.root} has no gold to audit.", "Use --split train.")
    found: dict[str, list[Finding]] = {"unpassable": [], "warnings": [], "unchecked": []}
    with (
        ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
        # Closed first, which stops the loads that the pool would wait for.
        Toolbox(opened, CORRECTED, attached=attach_servers(list(attach))) as toolbox,
    ):
        for done, findings in enumerate(pool.map(partial(_findings, toolbox), keys), 1):
            for group, finding in findings:
                found[group].append(finding)
            if on_progress:
                on_progress(done, len(keys))
    return Audit(len(keys), **{group: tuple(findings) for group, findings in found.items()})


def _findings(toolbox: Toolbox, key: TaskKey) -> list[tuple[str, Finding]]:
    """A task's findings, each with its group in the `Audit`."""
    try:
        return list(_examine(toolbox, key))
    except (TaskTooLarge, MemoryError) as error:
        evidence = error.problem if isinstance(error, TaskTooLarge) else "It ran out of memory."
        return [("unchecked", Finding(key.uuid, key.capability_id, key.domain, 0, "too_large", evidence))]


def _examine(toolbox: Toolbox, key: TaskKey) -> Iterator[tuple[str, Finding]]:
    def finding(turn_id: int, defect: Defect) -> Finding:
        return Finding(key.uuid, key.capability_id, key.domain, turn_id, *defect)

    gold = toolbox.suite.gold(key)
    if gold is None:
        yield "unpassable", finding(0, ("no_gold", "The task has no gold record."))
        return
    last = gold.last.turn_id
    # A missing database or catalog is the user's to mend, so it stops the audit; a bad table is a finding.
    try:
        if key.capability_id == 1:
            toolbox.suite.database(key.domain)
        else:
            toolbox.session(key.capability_id, key.domain)
    except ToolsUnavailable as error:
        yield "unchecked", finding(last, ("not_run", str(error)))
        return
    try:
        task = toolbox.suite.task(key)
        replay = replay_gold(toolbox, task, gold.last)
    except (TaskTooLarge, InputChanged):
        raise
    except VakraError as error:
        yield "unpassable", finding(last, ("error", error.problem))
        return
    if defect := _defect(toolbox, key, gold.last, replay):
        yield "unchecked" if replay.is_over_budget else "unpassable", finding(last, defect)
    else:
        yield from (
            ("warnings", finding(last, warning)) for warning in _warnings(toolbox, task, gold, replay)
        )
    for turn in gold.turns[:-1]:
        if defect := _defect(toolbox, key, turn, replay_gold(toolbox, task, turn)):
            yield "warnings", finding(turn.turn_id, (defect[0], f"In an earlier turn: {defect[1]}"))


def _defect(toolbox: Toolbox, key: TaskKey, turn: GoldTurn, replay: GoldReplay) -> Defect | None:
    if problem := replay.problem:
        if replay.is_over_budget:
            return "tool_timeout", problem
        return "error" if all(call.name in replay.tools for call in replay.calls) else "missing_tool", problem
    if difference := disagreement(replay, turn):
        if volatile := _volatile_tool(toolbox, key, replay):
            return "clock", f"{volatile} depends on the clock or on chance. {difference}"
        return "contradicted", difference
    return None


def _warnings(toolbox: Toolbox, task: Task, gold: Gold, replay: GoldReplay) -> Iterator[Defect]:
    if volatile := _volatile_tool(toolbox, gold.key, replay):
        yield "clock", f"{volatile} depends on the clock or on chance, so the stored answer may stop holding."
    if task.turn_id != gold.last.turn_id:
        yield (
            "other_turn",
            f"The input asks turn {task.turn_id}, but gold's last turn is {gold.last.turn_id}.",
        )
    for index in filter(replay.is_retrieval, replay.needed):
        stored = {" ".join(passage.split()) for passage in stored_passages(gold.last, index)}
        returned = {" ".join(passage.split()) for passage in passages_of(replay.replies[index].value)}
        if lost := stored - returned:
            name = replay.calls[index].name
            yield (
                "passage_not_found",
                f"Gold's query to {name} misses {len(lost)} of its {len(stored)} passages.",
            )


def _volatile_tool(toolbox: Toolbox, key: TaskKey, replay: GoldReplay) -> str | None:
    endpoints = (call.name for call in replay.calls if replay.tools[call.name].kind == "endpoint")
    return next((name for name in endpoints if toolbox.endpoints.is_volatile(key.domain, name)), None)
