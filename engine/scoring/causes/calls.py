"""Lines an agent's calls up with gold's, and names the first that is wrong."""

from collections.abc import Sequence

from msgspec import structs

from vakra_engine._core.table import Table
from vakra_engine.data.helpers.errors import nearest
from vakra_engine.data.records import Call
from vakra_engine.scoring.case import Case
from vakra_engine.scoring.causes.arguments import Tag, difference, origin, spelled, tag_of
from vakra_engine.scoring.causes.endings import Diagnosis
from vakra_engine.scoring.executed_calls import ExecutedCall
from vakra_engine.scoring.gold import excerpt
from vakra_engine.scoring.matching import Matches
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.results import count_rows
from vakra_engine.store.records import Cause, Evidence
from vakra_engine.tool_runtime.chaining import handles_used
from vakra_engine.tool_runtime.faults import CONTROL_TOOLS

_MAX_STEPS_READ = 500
_FILTERS = ("filter_data", "select_data_")


def diagnose_calls(case: Case) -> Diagnosis:
    """Why some needed result is missing."""
    played = [step for step in case.played if step.call.name != "get_data"]
    found = _Alignment(case.reference, played, case.trajectory.offered).diagnose(case.matches)
    if found.cause == "tool_not_offered":
        return found
    return _unrecovered_fault(case, found.evidence) or _call_as_text(case, found) or found


def _unrecovered_fault(case: Case, wrong: Evidence) -> Diagnosis | None:
    """A call that an injected fault blocked or cut short for good, if no mistake came before it."""
    reference, steps = case.reference, case.trajectory.steps[-_MAX_STEPS_READ:]
    struck = {
        at: Call(step.name, step.arguments)
        for at, step in enumerate(steps, len(case.trajectory.steps) - len(steps))
        if step.fault and step.name not in CONTROL_TOOLS
    }
    whole = [step.call for step in case.played[-_MAX_STEPS_READ:] if not step.reply.fault]

    def is_same(call: Call, other: Call, *, carried: bool) -> bool:
        return call.name == other.name and not difference(call, other, reference, carried=carried).size

    lost = {
        at: call
        for at, call in struck.items()
        if not any(is_same(call, each, carried=True) for each in whole)
    }
    assert wrong.gold_step is not None
    found = [
        (at, index)
        for index, gold in enumerate(reference.replay.calls[: wrong.gold_step + 1])
        for at, call in lost.items()
        if not case.matches.get(index) and is_same(gold, call, carried=False)
    ]
    if wrong.step is None:  # nothing else stands in the missing call's place
        found += [(at, wrong.gold_step) for at in reversed(lost)]
    if not found:
        return None
    at, index = found[0]
    step = case.trajectory.steps[at]
    harm = "blocked" if step.failed else "cut short"
    summary = f"The call to {step.name} was {harm} by the fault {step.fault}, and the agent did not recover."
    return Diagnosis(
        "unrecovered_fault", Evidence(summary, at, index, reference.replay.calls[index], lost[at])
    )


def _call_as_text(case: Case, found: Diagnosis) -> Diagnosis | None:
    """A last reply that holds a call which was never run: the model had not meant to stop."""
    turns, steps = case.trajectory.turns, case.trajectory.steps
    if found.cause != "stopped_early" or not turns or "text_call" not in turns[-1].repairs:
        return None
    if steps and steps[-1].turn == len(turns) - 1:
        return None
    summary = "The model wrote its call as text, so it was not run."
    return Diagnosis("malformed_call", structs.replace(found.evidence, summary=summary))


class _Alignment:
    def __init__(
        self, reference: Reference, played: Sequence[ExecutedCall], offered: Sequence[str] | None
    ) -> None:
        self._reference = reference
        self._gold = reference.replay.calls
        self._offered = offered
        self._unpaired = list(played[-_MAX_STEPS_READ:])  # the steps that no gold call accounts for
        self._pairs: dict[int, ExecutedCall] = {}

    def diagnose(self, matches: Matches) -> Diagnosis:
        replay = self._reference.replay
        for index, source in matches.items():
            if source and not replay.is_chain:
                self._pair(index, source.played)
        lacking = [index for index, source in matches.items() if source is None]
        if not replay.is_chain:
            return self._without_a_step(lacking[0])
        for carried in (True, False):
            for index in sorted(set(range(len(self._gold))) - self._pairs.keys()):
                self._pair(index, self._equal_step(index, carried=carried))
        lineage = self._reference.lineage
        settled = {at for index in matches.keys() - lacking for at in lineage(index)}
        wanted = (set(range(len(self._gold))) - settled) | {at for index in lacking for at in lineage(index)}
        for index in sorted(wanted - self._pairs.keys()):
            if not self._is_done_another_way(index):
                return self._without_a_step(index)
        found = self._extra_call() or self._misordered() or self._misconnected(sorted(wanted))
        return found or self._without_a_step(lacking[0])

    def _pair(self, index: int, step: ExecutedCall | None) -> None:
        if step:
            self._pairs[index] = step
            self._unpaired = [each for each in self._unpaired if each is not step]

    def _equal_step(self, index: int, *, carried: bool) -> ExecutedCall | None:
        gold, reference = self._gold[index], self._reference
        named = (step for step in self._unpaired if step.call.name == gold.name and not step.is_malformed)
        equal = [step for step in named if not difference(gold, step.call, reference, carried=carried).size]
        # A handle's name says nothing of its table, so only a list can show that an input is gold's.
        if carried and handles_used(gold.arguments):
            return None
        wanted = without_handle(self._reference.replay.replies[index].text)
        return min(
            equal,
            key=lambda step: (without_handle(step.reply.text) != wanted, step.reply.failed),
            default=None,
        )

    def _is_done_another_way(self, index: int) -> bool:
        """Whether a gold step's table was reached by another call, or the step changes nothing."""
        replay = self._reference.replay
        if not isinstance(replay.replies[index].value, Table) or index in replay.needed:
            return False
        wanted = without_handle(replay.replies[index].text)
        step = next((step for step in self._unpaired if without_handle(step.reply.text) == wanted), None)
        self._pair(index, step)
        before = [*(replay.replies[at] for at in self._reference.lineage(index)), replay.opening][1]
        is_idle = before is not None and count_rows(before) == count_rows(replay.replies[index])
        is_idle = is_idle and self._gold[index].name.startswith(_FILTERS)
        return step is not None or (is_idle and not self._unpaired)

    def _without_a_step(self, index: int) -> Diagnosis:
        gold, reference = self._gold[index], self._reference
        if self._offered is not None and gold.name not in self._offered:
            return self._found("tool_not_offered", f"Gold's tool {gold.name} was not on offer.", index)
        if attempts := [step for step in self._unpaired if step.call.name == gold.name]:
            step = min(reversed(attempts), key=lambda step: difference(gold, step.call, reference).size)
            return self._wrong_call(index, step)
        if substitute := self._substitute_step(index):
            return self._wrong_tool(index, substitute)
        if any(later > index for later in self._pairs):
            return self._found("tool_selection", f"The agent skipped gold's call to {gold.name}.", index)
        return self._found("stopped_early", f"The agent stopped before gold's call to {gold.name}.", index)

    def _substitute_step(self, index: int) -> ExecutedCall | None:
        """The call made in this one's place. Those before the last step that agrees were exploration."""
        after = max((step.position for at, step in self._pairs.items() if at < index), default=-1)
        later_tools = {
            call.name for at, call in enumerate(self._gold) if at > index and at not in self._pairs
        }
        unpaired = [step for step in self._unpaired if step.position > after]
        paired_tools = {step.call.name for step in self._pairs.values()}
        fresh = [step for step in unpaired if not (step.reply.failed and step.call.name in paired_tools)]
        others = [step for step in fresh if step.call.name not in later_tools]
        invented = [step for step in others if step.call.name not in self._reference.tools]
        unrecovered = [step for step in invented if not self._was_put_right(step)]
        return next(iter(unrecovered or [step for step in others if step not in invented] or fresh), None)

    def _was_put_right(self, step: ExecutedCall) -> bool:
        later = (each for each in (*self._unpaired, *self._pairs.values()) if each.position > step.position)
        meant = nearest(step.call.name, self._reference.tools)
        return any(each.call.name == meant and each.call.arguments == step.call.arguments for each in later)

    def _wrong_tool(self, index: int, step: ExecutedCall) -> Diagnosis:
        name, tools = step.call.name, self._reference.tools
        if name not in tools:
            closest = nearest(name[:200], tools, cutoff=0)
            summary = f"There is no tool named {excerpt(name)}; the nearest is {closest}."
            return self._found("tool_hallucination", summary, index, step, nearest_tool=closest)
        if step.is_malformed:
            return self._found("malformed_call", f"The arguments of {name} could not be read.", index, step)
        summary = f"The agent called {name} where gold calls {self._gold[index].name}."
        return self._found("tool_selection", summary, index, step)

    def _wrong_call(self, index: int, step: ExecutedCall) -> Diagnosis:
        gold = self._gold[index]
        if step.is_malformed:
            return self._wrong_tool(index, step)
        omitted, changed = difference(gold, step.call, self._reference)
        if omitted:
            return self._found(
                "argument_omission", f"The call to {gold.name} lacks {omitted[0]}.", index, step
            )
        if changed:
            return self._wrong_value(index, step, changed[0])
        problem = f"failed: {excerpt(step.reply.text)}" if step.reply.failed else "gave another result."
        return self._found("argument_value", f"The call to {gold.name} {problem}", index, step)

    def _wrong_value(self, index: int, step: ExecutedCall, name: str) -> Diagnosis:
        gold, given = self._gold[index], step.call.arguments.get(name)
        source = origin(self._reference, index, name)
        if source in self._pairs and self._pairs[source].position > step.position:
            return self._too_early(index, step, source)
        wanted = spelled(gold.arguments[name]) if name in gold.arguments else "none"
        summary = f"{gold.name} was given {name}={spelled(given)}, where gold gives {wanted}."
        return self._found(
            "argument_value", summary, index, step, tag=tag_of(self._reference, index, name, given)
        )

    def _too_early(self, index: int, step: ExecutedCall, needs: int) -> Diagnosis:
        summary = f"The agent called {self._gold[index].name} before {self._gold[needs].name}, unlike gold."
        return self._found("call_order", summary, index, step)

    def _extra_call(self) -> Diagnosis | None:
        """A call that gold does not make, whose table the agent went on with."""
        made_by = {step.reply.handle: step for step in self._unpaired if step.reply.handle}
        for index, step in sorted(self._pairs.items()):
            for handle in handles_used(step.call.arguments):
                if handle in made_by and made_by[handle].position < step.position:
                    summary = (
                        f"The agent's call to {made_by[handle].call.name} is one that gold does not make."
                    )
                    return self._found("tool_selection", summary, index, made_by[handle])
        return None

    def _misordered(self) -> Diagnosis | None:
        for index, step in sorted(self._pairs.items(), key=lambda pair: pair[1].position):
            for earlier in list(self._reference.lineage(index))[1:]:
                if earlier in self._pairs and self._pairs[earlier].position > step.position:
                    return self._too_early(index, step, earlier)
        return None

    def _misconnected(self, wanted: Sequence[int]) -> Diagnosis | None:
        """Find the call that was given the wrong input, when every call is gold's and in order."""
        steps = [(index, self._pairs[index]) for index in wanted if index in self._pairs]
        wrong = [pair for pair in steps if not self._has_gold_result(*pair)]
        for index, step in [pair for pair in wrong if pair[1].reply.failed] or wrong:
            if changed := difference(self._gold[index], step.call, self._reference, carried=True).changed:
                return self._wrong_value(index, step, changed[0])
        return self._wrong_call(*wrong[0]) if wrong else None

    def _has_gold_result(self, index: int, step: ExecutedCall) -> bool:
        return without_handle(step.reply.text) == without_handle(self._reference.replay.replies[index].text)

    def _found(
        self,
        cause: Cause,
        summary: str,
        index: int,
        step: ExecutedCall | None = None,
        *,
        nearest_tool: str | None = None,
        tag: Tag | None = None,
    ) -> Diagnosis:
        position, actual = (step.position, step.call) if step else (None, None)
        return Diagnosis(
            cause, Evidence(summary, position, index, self._gold[index], actual, nearest_tool, tag)
        )


def without_handle(text: str) -> str:
    """A response without its handle, whose number depends on the calls before it."""
    return text.partition(",")[2] if text.startswith('{"handle"') else text
