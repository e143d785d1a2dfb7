"""One trajectory beside its reference."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from vakra_engine.data.helpers.lazy import lazy
from vakra_engine.data.records import Call
from vakra_engine.scoring.answers.refusals import gives_up
from vakra_engine.scoring.executed_calls import ExecutedCall
from vakra_engine.scoring.gold import is_retriever
from vakra_engine.scoring.matching import Matches, find_matches
from vakra_engine.scoring.observed_values import ShownStart, shown_start
from vakra_engine.scoring.policy import Source as SourceKind
from vakra_engine.scoring.reasoning import without_reasoning
from vakra_engine.scoring.reference import Reference
from vakra_engine.scoring.traced_results import TracedResult, trace
from vakra_engine.scoring.typed.line import TypedLine, read_typed_line
from vakra_engine.store.records import AnswerForm, Trajectory
from vakra_engine.tool_runtime.faults import CONTROL_TOOLS
from vakra_engine.tool_runtime.threads import in_thread_if_heavy

T = TypeVar("T")


class Case:
    """What is scored: an agent's calls and answer, with what has been worked out from them."""

    def __init__(self, reference: Reference, trajectory: Trajectory, played: Sequence[ExecutedCall]) -> None:
        self.reference = reference
        self.trajectory = trajectory
        self.played = played
        results = sum(step.reply.weight() for step in played)
        self._weight = len(trajectory.answer) + reference.work + results

    async def compute(self, work: Callable[["Case"], T]) -> T:
        """Apply `work` to this case, on a thread if it is large."""
        return await in_thread_if_heavy(self.trajectory.key.domain, self._weight, lambda: work(self))

    @lazy
    def answer(self) -> str:
        """The answer without the model's reasoning, as the corrected rules read it."""
        return without_reasoning(self.trajectory.answer)

    @lazy
    def typed(self) -> TypedLine:
        return read_typed_line(self.answer)

    @property
    def answer_form(self) -> AnswerForm:
        return self.typed.form

    @property
    def judged_text(self) -> str:
        """The part of the answer that counts: its typed line alone, if it has one."""
        return self.typed.text if self.typed.form == "typed" else self.answer

    @property
    def gives_up(self) -> bool:
        """Whether the answer declines, or says that it found nothing to answer with."""
        return self.typed.refuses or gives_up(self.judged_text)

    @lazy
    def sources(self) -> list[TracedResult]:
        return trace(self.played, self.reference)

    @lazy
    def matches(self) -> Matches:
        return find_matches(self.reference, self.sources)

    @property
    def is_matched(self) -> bool:
        return bool(self.matches) and None not in self.matches.values()

    @lazy
    def shown(self) -> ShownStart | None:
        """Gold's rows as the agent had them, if it reached them all but was shown only their start."""
        return shown_start(self.reference, self.matches, self.sources, self.trajectory.steps)

    @property
    def shown_rows(self) -> int | None:
        return self.shown.rows if self.shown else None

    @property
    def has_gold_results(self) -> bool:
        """Whether the agent's results are gold's, so that gold's values need no further tracing."""
        return (self.is_matched or self.shown is not None) and not self.reference.is_stale

    @lazy
    def calls(self) -> dict[int, Call]:
        """Every call that the agent tried, by position: one that a fault stopped still breaks a policy."""
        steps = enumerate(self.trajectory.steps)
        tools = self.reference.tools
        kept = ((at, step) for at, step in steps if step.name in tools or step.name not in CONTROL_TOOLS)
        return {at: Call(step.name, step.arguments) for at, step in kept}

    def kind_of(self, call: Call) -> SourceKind:
        return "retriever" if is_retriever(call.name, self.reference.tools) else "api"
