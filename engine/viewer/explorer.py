"""The tool explorer. The chain lives in the address, and each request replays it in a fresh session."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from vakra_engine._core.replay import Replay
from vakra_engine.agents.shortening import shorten
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import Call, Task, TaskKey
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.faults import CONTROL_TOOLS
from vakra_engine.tool_runtime.protocol import Reply, Tool
from vakra_engine.tool_runtime.toolbox import OpenTask, Toolbox
from vakra_engine.viewer.forms import form_fields, read_arguments
from vakra_engine.viewer.query import NotFound, UrlQuery, number, task_state, url
from vakra_engine.viewer.rendering import render
from vakra_engine.viewer.results import shortened, show_result
from vakra_engine.viewer.site import Site, SuiteLocation
from vakra_engine.viewer.trajectory_pages import read_trajectory

CHAINING = 1
MAX_CALLS = 100
MAX_ADDRESS = 200_000
MAX_RESPONSE_CHARS = 4_000_000
TOOLS_LISTED = 300


class ExplorerLocation(NamedTuple):
    """Where the explorer is. Capability 1 needs a task, for its starting table."""

    suite_name: str
    toolbox: Toolbox
    capability_id: int
    domain: str
    task: Task | None

    @property
    def state(self) -> dict[str, Any]:
        uuid = self.task.key.uuid if self.task else None
        return {
            "suite": self.suite_name,
            "capability": self.capability_id,
            "domain": self.domain,
            "uuid": uuid,
        }

    def open(self) -> OpenTask:
        return self.toolbox.open_task(self.task or Task(TaskKey(self.capability_id, self.domain, ""), ""))


def explorer(site: Site, query: UrlQuery) -> str:
    sources = site.locations()
    if not sources:
        return render("no_suite")
    place = _place(site, sources, query)
    suite = place.toolbox.suite
    keys = suite.keys([CHAINING], [place.domain]) if place.capability_id == CHAINING else []
    context = {
        "query": query,
        "place": place,
        "suites": list(sources),
        "capabilities": suite.capabilities(),
        "domains": suite.domains(place.capability_id),
        "tasks": [(key.uuid, shortened(suite.task(key).query, 120)) for key in keys],
    }
    calls = _calls(query)
    try:
        opened = place.open()
    except VakraError as problem:
        return render("explorer", **context, problem=problem)
    session = opened.session
    opening = [_step(Call("get_data", {}), opened.opening)] if opened.opening else []
    replay: Replay[Call, Reply] = Replay(calls, opened.tools)
    steps = list(map(_step, calls, replay.run(session.call).replies))
    at = min(number(query, "edit", len(calls)), len(calls))
    edited = calls[at] if at < len(calls) else None
    name = query.get("tool") or (edited.name if edited else "")
    tool = opened.tools.get(name)
    earlier = [shown for step in (*opening, *steps[:at]) if (shown := show_result(step.response)).handle]
    handles = [shown.handle for shown in earlier if shown.handle]
    columns = list(dict.fromkeys(column for shown in earlier for column in shown.columns))
    arguments = edited.arguments if edited and edited.name == name else {}
    matching = _matching(session.tools, query.get("q", ""))
    return render(
        "explorer",
        **context,
        problem=None,
        state={**place.state, "calls": _encoded(calls), "q": query.get("q"), "edit": at if edited else None},
        opening=opening,
        steps=steps,
        edit=at if edited else None,
        tool=tool,
        tool_name=name,
        fields=form_fields(tool.input_schema, arguments, handles, columns) if tool else [],
        tools=matching[:TOOLS_LISTED],
        matching=len(matching),
        offered=len(session.tools),
    )


def change_chain(site: Site, query: UrlQuery) -> str:
    """The address of the chain after a call is added, changed or removed."""
    place = _place(site, site.locations(), query)
    calls = _calls(query)
    at = min(number(query, "edit", len(calls)), len(calls))
    if query.get("remove"):
        del calls[at : at + 1]
        return _address(place.state, calls, q=query.get("q"))
    name = query.get("tool", "")
    tool = place.open().tools.get(name)
    if tool is None:
        raise NotFound(f"There is no tool called '{name}' here.", "Go back, and choose one from the list.")
    before = calls[at].arguments if at < len(calls) else {}
    calls[at : at + 1] = [Call(name, read_arguments(tool.input_schema, query, before))]
    return f"{_address(place.state, calls, q=query.get('q'))}#step-{at + 1}"


def open_trajectory(site: Site, query: UrlQuery) -> str:
    """The address of a stored trajectory in the explorer, with one of its steps ready to change."""
    run = site.runs.run(query.get("run", ""))
    trajectory = read_trajectory(run, query).trajectory
    kept = {
        index: Call(step.name, step.arguments)
        for index, step in enumerate(trajectory.steps)
        if not (run.info.faults and (step.name in CONTROL_TOOLS or (step.failed and step.fault)))
    }
    at = sum(index < number(query, "step", len(trajectory.steps)) for index in kept)
    state = {"suite": site.suite_name_of(run.info), **task_state(trajectory.key)}
    calls = list(kept.values())[:MAX_CALLS]
    if at >= len(calls):
        return _address(state, calls)
    return f"{_address(state, calls, edit=at)}#call"


def _place(site: Site, sources: Mapping[str, SuiteLocation], query: UrlQuery) -> ExplorerLocation:
    """The location that an address names. With `choosing`, a choice that no longer fits becomes the first."""

    def pick(name: str, choices: Sequence[str]) -> str:
        asked = query.get(name, "")
        if asked in choices:
            return asked
        if choices and (not asked or query.get("choosing")):
            return choices[0]
        raise NotFound(f"There is no {name} '{asked}' here.", "Open the explorer from the top of the page.")

    suite_name = pick("suite", list(sources))
    toolbox = site.toolbox(sources[suite_name])
    suite = toolbox.suite
    capability_id = int(pick("capability", [str(found) for found in suite.capabilities()]))
    domain = pick("domain", suite.domains(capability_id))
    task = None
    if capability_id == CHAINING or (query.get("uuid") and not query.get("choosing")):
        uuid = pick("uuid", [key.uuid for key in suite.keys([capability_id], [domain])])
        task = suite.task(TaskKey(capability_id, domain, uuid))
    return ExplorerLocation(suite_name, toolbox, capability_id, domain, task)


def _step(call: Call, reply: Reply) -> Step:
    text = shorten(reply.head(MAX_RESPONSE_CHARS + 1), MAX_RESPONSE_CHARS, reply.length())
    return Step(call.name, call.arguments, text, reply.failed)


def _matching(tools: Sequence[Tool], text: str) -> list[Tool]:
    """Tools that hold every word, those that hold them in their name first."""
    words = text.casefold().split()
    found = [
        tool for tool in tools if all(word in f"{tool.name} {tool.description}".casefold() for word in words)
    ]
    return sorted(found, key=lambda tool: -sum(word in tool.name.casefold() for word in words))


def _calls(query: UrlQuery) -> list[Call]:
    try:
        calls = msgspec.convert(json.loads(query.get("calls") or "[]"), list[Call])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise VakraError(
            f"The calls in this address cannot be read: {error}.", "Start a new chain."
        ) from error
    if len(calls) > MAX_CALLS:
        raise VakraError(f"The explorer replays up to {MAX_CALLS} calls.", "Use `vakra replay` for more.")
    return calls


def _encoded(calls: Sequence[Call]) -> str:
    return json.dumps(msgspec.to_builtins(calls), separators=(",", ":")) if calls else ""


def _address(state: dict[str, Any], calls: Sequence[Call], **more: Any) -> str:
    address = url("/explorer", state, calls=_encoded(calls), **more)
    if len(address) > MAX_ADDRESS:
        raise VakraError("These calls are too long for the explorer.", "Use `vakra replay` for them.")
    return address
