"""The explorer's chain of calls. It lives in the address, and each request replays it in a fresh session.

A chain that comes from a run is replayed as that run made it: under its rules, its faults and its shortlist.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from vakra_engine._core.replay import MAX_LIST_PASSED, Replay, coerce_arguments
from vakra_engine.agents.episode import MAX_CALLS
from vakra_engine.agents.rebuilt_tools import ArgumentsRefused, arguments_sent
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import Call, Task, TaskKey
from vakra_engine.data.rules import CORRECTED, RULES
from vakra_engine.scoring.results import fields_of
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.faults import FaultSettings, with_faults
from vakra_engine.tool_runtime.protocol import Reply, refusal
from vakra_engine.tool_runtime.toolbox import OpenTask, Toolbox
from vakra_engine.viewer.query import NotFound, UrlQuery, url
from vakra_engine.viewer.results import kept_text
from vakra_engine.viewer.run_index import Run
from vakra_engine.viewer.site import Site
from vakra_engine.viewer.trajectory_pages import TrajectoryView, read_trajectory

CHAINING = 1
MAX_ADDRESS = 200_000
_LIST_OF_CALL = re.compile(r"\$([1-9]\d{0,5})\$")


class Origin(NamedTuple):
    """The stored trajectory that a chain comes from. Its unchanged calls have their place in it as label."""

    run: Run
    view: TrajectoryView

    @property
    def calls(self) -> list[Call]:
        steps = enumerate(self.view.trajectory.steps)
        return [Call(step.name, step.arguments, str(at)) for at, step in steps]

    def step_of(self, call: Call) -> Step | None:
        steps, label = self.view.trajectory.steps, call.label or ""
        return steps[int(label)] if label.isdecimal() and len(label) < 9 and int(label) < len(steps) else None

    def never_ran(self, step: Step) -> bool:
        """Whether the harness answered the call itself, since it was malformed or its tool not on offer."""
        offered = self.view.trajectory.offered
        return step.malformed is not None or (
            step.failed and offered is not None and step.name not in offered
        )


class ExplorerLocation(NamedTuple):
    """Where the explorer is. Capability 1 needs a task, for its starting table."""

    suite_name: str
    toolbox: Toolbox
    capability_id: int
    domain: str
    task: Task | None
    origin: Origin | None

    @property
    def state(self) -> dict[str, Any]:
        return {
            "suite": self.suite_name,
            "capability": self.capability_id,
            "domain": self.domain,
            "uuid": self.task.key.uuid if self.task else None,
            "run": self.origin.run.name if self.origin else None,
            "trial": (self.origin.view.trajectory.trial or None) if self.origin else None,
        }

    def open(self) -> OpenTask:
        task = self.task or Task(TaskKey(self.capability_id, self.domain, ""), "")
        opened = self.toolbox.open_task(task)
        if not (self.origin and (info := self.origin.run.info).faults):
            return opened
        faults, trial = FaultSettings(info.faults, info.fault_seed), self.origin.view.trajectory.trial
        return opened._replace(session=with_faults(opened.session, faults, task.key, trial))

    def calls(self, query: UrlQuery) -> list[Call]:
        """The calls in the address. Without any, they are those of the run."""
        if self.origin and not query.get("calls"):
            return self.origin.calls
        try:
            calls = msgspec.convert(json.loads(query.get("calls") or "[]"), list[Call])
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise VakraError(
                f"The calls in this address cannot be read: {error}.", "Start a new chain."
            ) from error
        if len(calls) > MAX_CALLS:
            raise VakraError(
                f"The explorer replays up to {MAX_CALLS:,} calls.", "Use `vakra replay` for more."
            )
        return calls

    def encoded(self, calls: Sequence[Call]) -> str:
        if list(calls) == (self.origin.calls if self.origin else []):
            return ""
        return json.dumps(msgspec.to_builtins(calls), separators=(",", ":"))

    def address(self, calls: Sequence[Call], **more: Any) -> str:
        address = url("/explorer", self.state, calls=self.encoded(calls), **more)
        if len(address) > MAX_ADDRESS:
            raise VakraError("These calls are too long for the explorer.", "Use `vakra replay` for them.")
        return address

    def replay(self, opened: OpenTask, calls: Sequence[Call]) -> list[Reply]:
        known = {
            at: refusal(step.response)
            for at, call in enumerate(calls)
            if self.origin and (step := self.origin.step_of(call)) and self.origin.never_ran(step)
        }
        replay: Replay[Call, Reply] = Replay(calls, known=known)

        def send(name: str, arguments: Mapping[str, Any]) -> Reply:
            if (tool := opened.tools.get(name)) is None:
                return opened.session.call(name, arguments)
            if not calls[len(replay.replies)].label:
                arguments = {key: _with_list(value, replay.replies) for key, value in arguments.items()}
            if self.toolbox.rules.true_schemas:
                return opened.session.call(name, coerce_arguments(arguments, tool.input_schema))
            try:
                return opened.session.call(name, arguments_sent(tool, arguments))
            except ArgumentsRefused as error:
                return refusal(str(error))

        return replay.run(send).replies

    def unchanged(self, calls: Sequence[Call]) -> Sequence[Step]:
        """The run's steps for as many of the first calls as are still its own."""
        if not self.origin:
            return ()
        pairs = enumerate(zip(calls, self.origin.calls, strict=False))
        count = next((at for at, (ours, theirs) in pairs if ours != theirs), len(calls))
        return self.origin.view.trajectory.steps[:count]


def locate(site: Site, query: UrlQuery) -> ExplorerLocation:
    """The location that an address names. With `choosing`, a choice that no longer fits becomes the first."""

    def pick(name: str, choices: Sequence[str]) -> str:
        asked = query.get(name, "")
        if asked in choices:
            return asked
        if choices and (not asked or query.get("choosing")):
            return choices[0]
        raise NotFound(f"There is no {name} '{asked}' here.", "Open the explorer from the top of the page.")

    origin, sources = None, site.locations()
    if query.get("run"):
        run = site.runs.run(query["run"])
        origin = Origin(run, read_trajectory(run, query))
    suite_name = site.suite_name_of(origin.run.info) if origin else pick("suite", list(sources))
    toolbox = site.toolbox(sources[suite_name], RULES[origin.run.info.rules] if origin else CORRECTED)
    suite = toolbox.suite
    capability_id = int(pick("capability", [str(found) for found in suite.capabilities()]))
    domain = pick("domain", suite.domains(capability_id))
    task = None
    if capability_id == CHAINING or (query.get("uuid") and not query.get("choosing")):
        uuid = pick("uuid", [key.uuid for key in suite.keys([capability_id], [domain])])
        task = suite.task(TaskKey(capability_id, domain, uuid))
    return ExplorerLocation(suite_name, toolbox, capability_id, domain, task, origin)


def gives_again(reply: Reply, step: Step) -> bool:
    """Whether a reply is what a run stored, as far as that kept it."""
    text, is_cut = kept_text(step.response)
    return reply.head(len(text) + (not is_cut)) == text


def list_in(reply: Reply) -> list[Any] | None:
    """The values of a result that is one list or column, of a size that can be passed on."""
    if reply.failed or not reply.head(1).startswith(("[", "{")):
        return None
    value = reply.value if reply.handle else reply.columns() or reply.value
    if reply.handle and len(value.names) > 1:
        return None
    fields = fields_of(value, MAX_LIST_PASSED + 1)
    return list(fields[0].cells) if len(fields) == 1 and len(fields[0].cells) <= MAX_LIST_PASSED else None


def _with_list(value: Any, earlier: Sequence[Reply]) -> Any:
    """`$2$` stands for the list that call 2 gave."""
    found = _LIST_OF_CALL.fullmatch(value) if isinstance(value, str) else None
    items = list_in(earlier[int(found[1]) - 1]) if found and int(found[1]) <= len(earlier) else None
    return value if items is None else items
