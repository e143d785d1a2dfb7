"""The tool explorer: its page, and the addresses that change its chain."""

from collections.abc import Sequence
from typing import NamedTuple

from vakra_engine.agents.shortening import shorten
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import Call
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.protocol import Reply, Tool
from vakra_engine.viewer.advice import advice_on
from vakra_engine.viewer.chains import CHAINING, MAX_ADDRESS, ExplorerLocation, gives_again, list_in, locate
from vakra_engine.viewer.forms import form_fields, read_arguments
from vakra_engine.viewer.query import NotFound, UrlQuery, number, pages
from vakra_engine.viewer.rendering import render
from vakra_engine.viewer.results import shortened, show_result
from vakra_engine.viewer.site import Site
from vakra_engine.viewer.trajectory_pages import CALLS_ON_A_PAGE

MAX_RESPONSE_CHARS = 4_000_000
TOOLS_LISTED = 300


class ReplayedCall(NamedTuple):
    place: int
    step: Step
    advice: str  # on an error: the field at fault, and the mend
    in_run: Step | None = None  # the run's own step, if the replay gave something else


def explorer(site: Site, query: UrlQuery) -> str:
    if not (sources := site.locations()):
        return render("no_suite")
    place = locate(site, query)
    suite, calls = place.toolbox.suite, place.calls(query)
    keys = suite.keys([CHAINING], [place.domain]) if place.capability_id == CHAINING else []
    context = {
        "query": query,
        "place": place,
        "suites": list(sources),
        "capabilities": suite.capabilities(),
        "domains": suite.domains(place.capability_id),
        "tasks": [(key.uuid, shortened(suite.task(key).query, 120)) for key in keys],
        "carried": _carried(place, calls),
    }
    try:
        opened = place.open()
    except VakraError as problem:
        return render("explorer", **context, problem=problem)
    is_set_aside = bool(query.get("choosing")) and not all(call.name in opened.tools for call in calls)
    calls = [] if is_set_aside else calls
    at = min(number(query, "edit", len(calls)), len(calls))
    edited = calls[at] if at < len(calls) else None
    shown = pages(query, CALLS_ON_A_PAGE, len(calls), max(0, min(at, len(calls) - 1)) // CALLS_ON_A_PAGE + 1)
    replies, stored = place.replay(opened, calls), place.unchanged(calls)
    steps = [
        _replayed(place, index, calls[index], replies[index], stored)
        for index in range(len(calls))[shown.rows]
    ]
    name = query.get("tool") or (edited.name if edited else "")
    tool = opened.tools.get(name)
    tables = [show_result(each.text) for each in (opened.opening, *replies[:at]) if each and each.handle]
    handles = [table.handle for table in tables if table.handle]
    columns = list(dict.fromkeys(column for table in tables for column in table.columns))
    lists = [f"${index + 1}$" for index in range(at)[-CALLS_ON_A_PAGE:] if tool and list_in(replies[index])]
    arguments = edited.arguments if edited and edited.name == name else {}
    matching = _matching(opened.session.tools, query.get("q", ""))
    state = {
        **place.state,
        "calls": place.encoded(calls),
        "q": query.get("q"),
        "edit": at if edited else None,
    }
    return render(
        "explorer",
        **context,
        problem=None,
        state=state,
        notices=_notices(site, place, calls, replies, is_set_aside),
        opening=[_step(Call("get_data", {}), opened.opening)] if opened.opening else [],
        steps=steps,
        pages=shown,
        edit=at if edited else None,
        tool=tool,
        tool_name=name,
        fields=form_fields(tool.input_schema, arguments, handles, columns, lists) if tool else [],
        tools=matching[:TOOLS_LISTED],
        matching=len(matching),
        offered=len(opened.session.tools),
    )


def change_chain(site: Site, query: UrlQuery) -> str:
    """The address of the chain after a call is added, changed or removed."""
    place = locate(site, query)
    calls = place.calls(query)
    at = min(number(query, "edit", len(calls)), len(calls))
    if query.get("remove"):
        del calls[at : at + 1]
        return place.address(calls, q=query.get("q"))
    name = query.get("tool", "")
    tool = place.open().tools.get(name)
    if tool is None:
        raise NotFound(f"There is no tool called '{name}' here.", "Go back, and choose one from the list.")
    before = calls[at].arguments if at < len(calls) else {}
    calls[at : at + 1] = [Call(name, read_arguments(tool.input_schema, query, before))]
    page = at // CALLS_ON_A_PAGE + 1 if len(calls) > CALLS_ON_A_PAGE else None
    return f"{place.address(calls, q=query.get('q'), page=page)}#step-{at + 1}"


def open_trajectory(site: Site, query: UrlQuery) -> str:
    """The address of a stored trajectory in the explorer, with one of its steps ready to change."""
    place = locate(site, query)
    calls = place.calls(query)
    at = number(query, "step", len(calls))
    return place.address(calls) if at >= len(calls) else f"{place.address(calls, edit=at)}#call"


def _carried(place: ExplorerLocation, calls: Sequence[Call]) -> str:
    """The calls that go along to another suite or task, where they are no run's any more."""
    text = place._replace(origin=None).encoded([Call(call.name, call.arguments) for call in calls])
    return text if len(text) <= MAX_ADDRESS // 4 else ""


def _notices(
    site: Site, place: ExplorerLocation, calls: Sequence[Call], replies: Sequence[Reply], is_set_aside: bool
) -> list[str]:
    """Says whether the replay gave what the run gave, and if not, why."""
    if is_set_aside:
        return ["Your chain's tools are not here, so this one is new. The browser's Back button restores it."]
    if not place.origin:
        return []
    run, stored = place.origin.run, place.unchanged(calls)
    faults = f" and its faults ({run.info.faults.replace(',', ', ')})" if run.info.faults else ""
    lines = [f"These calls come from {run.name}, and are replayed under its {run.info.rules} rules{faults}."]
    change = site.change_since(run.info, place.origin.view.trajectory.key)
    if differing := [at for at, step in enumerate(stored) if not gives_again(replies[at], step)]:
        cause = change or "The tools have changed since, or the run had those of an attached server."
        lines.append(f"Call {differing[0] + 1} does not give what it gave in the run. {cause}")
    elif stored or change:
        lines.append(" ".join(filter(None, ("The run's own calls give what they gave then.", change))))
    if len(stored) < min(len(calls), len(place.origin.calls)):
        lines.append(
            f"From call {len(stored) + 1} on, the chain is not the run's. "
            "Handles are numbered in the order of calls, so later ones may name other tables."
        )
    return lines


def _replayed(
    place: ExplorerLocation, at: int, call: Call, reply: Reply, stored: Sequence[Step]
) -> ReplayedCall:
    own = place.origin.step_of(call) if place.origin else None
    step = _step(call, reply, own.malformed if own else None)
    differs = at < len(stored) and not gives_again(reply, stored[at])
    return ReplayedCall(at, step, advice_on(step), stored[at] if differs else None)


def _step(call: Call, reply: Reply, malformed: str | None = None) -> Step:
    text = shorten(reply.head(MAX_RESPONSE_CHARS + 1), MAX_RESPONSE_CHARS, reply.length())
    return Step(call.name, call.arguments, text, reply.failed, malformed=malformed, fault=reply.fault)


def _matching(tools: Sequence[Tool], text: str) -> list[Tool]:
    """Tools that hold every word, those that hold them in their name first."""
    words = text.casefold().split()
    found = [
        tool for tool in tools if all(word in f"{tool.name} {tool.description}".casefold() for word in words)
    ]
    return sorted(found, key=lambda tool: -sum(word in tool.name.casefold() for word in words))
