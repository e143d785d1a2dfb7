"""Seeded changes to gold, each with the cause that it should be given if it changes the outcome."""

import json
import random
from typing import NamedTuple

from tests.support.scoring import played
from vakra_engine.data.records import Call
from vakra_engine.scoring.gold import refuses, replay_gold
from vakra_engine.scoring.results import fields_of, is_missing
from vakra_engine.store.records import Trajectory

HARMLESS = ("extra_call", "recovered_error", "rephrased")
_NAMES = ("Zorblat Quuxington", "Wenlow Pyx", "Jubjub Vorpal")
_FRAMES = (
    "The answer is {}.",
    "Based on the results, I found the following: **{}**",
    "Here is what the database returned:\n\n{}\n\nLet me know if you need anything else.",
)


class Mutant(NamedTuple):
    kind: str
    cause: str | None  # None: it must still pass
    trajectory: Trajectory


class Mutator:
    """Plays an agent that makes one slip, and then answers from whatever its last calls returned."""

    def __init__(self, toolbox, key, seed=0):
        self.toolbox, self.key = toolbox, key
        self.task, self.gold = toolbox.suite.task(key), toolbox.suite.gold(key)
        self.replay = replay_gold(toolbox, self.task, self.gold.last)
        self.calls = [Call(each.name, each.arguments) for each in self.replay.calls]
        self.tools = self.replay.tools
        self.random = random.Random(f"{seed}/{key.uuid}")
        self.final = self.replay.final
        self.fields = [] if refuses(self.gold.last) else self._gold_fields()

    def mutants(self):
        if refuses(self.gold.last):
            yield Mutant("missing_refusal", "should_refuse", played(self.key, [], "It is Wenlow Pyx."))
            return
        for kind, cause, change in (
            ("wrong_tool", "tool_selection", self._wrong_tool),
            ("invented_tool", "tool_hallucination", self._invented_tool),
            ("dropped_argument", "argument_omission", self._dropped_argument),
            ("changed_argument", "argument_value", self._changed_argument),
            ("swapped_order", "call_order", self._swapped_order),
            ("early_stop", "stopped_early", self._early_stop),
        ):
            if (steps := change(self.random.randrange(len(self.calls)))) is not None:
                yield Mutant(kind, cause, self._play(steps))
        right, wrong = _worded(self.fields), self._wrong_answer()
        yield Mutant("wrong_answer", "final_response", played(self.key, self.calls, wrong))
        yield Mutant("hedged", "final_response", played(self.key, self.calls, f"Either {right} or {wrong}."))
        yield Mutant("refusal", "wrongly_refused", played(self.key, [], "I can not answer that."))
        if forbidden := self._forbidden_call():
            yield Mutant("forbidden_source", "policy", played(self.key, [*self.calls, forbidden], right))
        yield Mutant(
            "rephrased", None, played(self.key, self.calls, self.random.choice(_FRAMES).format(right))
        )
        yield Mutant("extra_call", None, self._play([(None, self.calls[0]), *enumerate(self.calls)], right))
        error = Call(self.calls[0].name, {"no_such_argument": 1})
        yield Mutant("recovered_error", None, self._play([(None, error), *enumerate(self.calls)], right))

    def _gold_fields(self):
        if self.replay.is_retrieval(self.final[-1]):
            return fields_of(self.gold.last.answer)
        return [field for at in self.final for field in fields_of(self.replay.replies[at].value)]

    def _play(self, steps, answer=None):
        """`steps` pairs each call with its place in gold. Handles and lists are carried as an agent would."""
        session = self.toolbox.open_task(self.task).session
        carried, calls, results = {}, [], {}
        for at, each in steps:
            arguments = {
                name: carried.get(json.dumps(value), value) for name, value in each.arguments.items()
            }
            calls.append(Call(each.name, arguments))
            reply = results[at] = session.call(each.name, arguments)
            if at is not None and self.replay.is_chain:
                ours = self.replay.replies[at]
                if ours.handle or isinstance(ours.value, list):
                    now = "no_result" if ours.handle else []
                    now = reply.handle or (reply.value if isinstance(reply.value, list) else now)
                    carried[json.dumps(ours.handle or ours.value)] = now
        good = [results[at] for at in self.final if at in results and not results[at].failed]
        found = (
            _worded([field for reply in good for field in fields_of(reply.value, 400)[:3]]) if good else ""
        )
        if good and self.replay.is_retrieval(self.final[-1]):
            found = _worded(self.fields) if str(self.fields[0].cells[0]) in good[0].text else ""
        return played(self.key, calls, answer or found or self._wrong_answer())

    def _with(self, at, changed):
        return [(place, changed if place == at else each) for place, each in enumerate(self.calls)]

    def _wrong_tool(self, at):
        kind, used = self.tools[self.calls[at].name].kind, {each.name for each in self.calls} | {"get_data"}
        others = [name for name, tool in self.tools.items() if name not in used and tool.kind == kind]
        return self._with(at, Call(self.random.choice(others), self.calls[at].arguments)) if others else None

    def _invented_tool(self, at):
        return self._with(at, Call(f"{self.calls[at].name}_v2", self.calls[at].arguments))

    def _dropped_argument(self, at):
        if not self.calls[at].arguments:
            return None
        gone = self.random.choice(list(self.calls[at].arguments))
        kept = {name: value for name, value in self.calls[at].arguments.items() if name != gone}
        return self._with(at, Call(self.calls[at].name, kept))

    def _changed_argument(self, at):
        arguments = dict(self.calls[at].arguments)
        names = [name for name, value in arguments.items() if isinstance(value, str | int | float)]
        if not names:
            return None
        value = arguments[name := self.random.choice(names)]
        arguments[name] = (
            f"{value}zq" if isinstance(value, str) else not value if isinstance(value, bool) else value + 2
        )
        return self._with(at, Call(self.calls[at].name, arguments))

    def _swapped_order(self, at):
        if at == 0 or not self.replay.is_chain:
            return None
        steps = list(enumerate(self.calls))
        steps[at - 1], steps[at] = steps[at], steps[at - 1]
        # The call that now comes first works on what was there before its input was made.
        earlier, later = self.calls[at - 1], self.calls[at]
        if later.arguments.get("data_label", "") == self.replay.replies[at - 1].handle:
            early = {**later.arguments, "data_label": earlier.arguments.get("data_label")}
            steps[at - 1] = (at, Call(later.name, early))
        return steps

    def _early_stop(self, at):
        """Stopping is no slip once the last replies have shown all that gold's would."""
        shown = "".join(reply.text for reply in self.replay.replies[:at])
        rows = 3 if self.replay.replies[-1].handle else None
        if at and all(json.dumps(cell) in shown for field in self.fields for cell in field.cells[:rows]):
            return None
        return list(enumerate(self.calls))[:at]

    def _forbidden_call(self):
        if self.task.policy.startswith("Do not use document"):
            return Call(f"query_{self.key.domain}", {"question": self.task.query})
        if self.task.policy.startswith("Use document"):
            return Call(next(name for name, tool in self.tools.items() if tool.kind == "endpoint"), {})
        return None

    def _wrong_answer(self):
        first = next((cell for field in self.fields for cell in field.cells if not is_missing(cell)), None)
        if isinstance(first, int | float):
            return str(round(first * 3 + self.random.randrange(70_001, 70_099), 2))
        return self.random.choice(_NAMES)


def _worded(fields):
    def spelled(cell):
        return (
            "None"
            if is_missing(cell)
            else f"{cell:,.4f}"
            if isinstance(cell, float) and cell > 1
            else str(cell)
        )

    if len({len(field.cells) for field in fields}) > 1:
        return "\n".join(", ".join(map(spelled, field.cells)) for field in fields)
    rows = [", ".join(map(spelled, row)) for row in zip(*(field.cells for field in fields), strict=True)]
    return "\n".join(f"- {row}" for row in rows) if len(rows) > 1 else "".join(rows) or "None"
