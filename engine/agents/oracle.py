"""Plays the gold calls through the live tools, to show the best possible score. No other agent sees gold."""

from collections.abc import Mapping, Sequence
from typing import Any

from vakra_engine.agents.answers import REFUSAL, shown, state, typed_value
from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import GoldTurn
from vakra_engine.scoring.answers.verbatim import AND_MORE
from vakra_engine.scoring.gold import GoldReplay, prepare_gold, refuses
from vakra_engine.scoring.observed_values import rows_in_response
from vakra_engine.scoring.reference import read_records
from vakra_engine.scoring.results import fields_of
from vakra_engine.scoring.stored_results import stored_start
from vakra_engine.scoring.typed.line import REFUSAL_LINE, typed_line
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.threads import in_thread_if_heavy
from vakra_engine.tool_runtime.toolbox import Toolbox

MAX_WHOLE_CHARS = 250_000  # a longer result is cut as for a model, so that memory does not follow its size


async def oracle(toolbox: Toolbox, episode: LiveEpisode, *, typed: bool = False) -> str:
    """Make gold's calls and state their results, as an `ANSWER:` line if `typed`."""
    episode.shortens_above = MAX_WHOLE_CHARS
    # Reading gold and its results is the harness's work, whose time depends on load.
    with episode.deadline.paused():
        task, gold = await read_records(toolbox.suite, episode.task.key, episode.task)
        if gold is None:
            raise VakraError(f"The oracle has no gold for task {task.key.uuid!r}.", "Use a split with gold.")
        if refuses(gold.last):
            return REFUSAL_LINE if typed else REFUSAL
        if gold.answer_only:
            return _spelled([stored_start(gold.last.answer)], typed)

        async def send(name: str, arguments: Mapping[str, Any]) -> Reply:
            step = await episode.call(name, arguments)
            return episode.replies[-1] or Reply(step.response, failed=True)

        replay = await prepare_gold(toolbox, task, gold.last, episode.opened).arun(send)

        def answer() -> str:
            played = GoldReplay.of(replay, episode.opened)
            if (results := _results(played, episode.steps, gold.last)) is None:
                return ""
            shows = (rows_in_response(played.replies[at], episode.steps[at].response) for at in played.final)
            says_more = not (typed or toolbox.rules.upstream_scoring) and any(shows)
            return _spelled(results, typed) + AND_MORE * says_more

        weight = sum(reply.weight() for reply in replay.replies)
        return await in_thread_if_heavy(task.key.domain, weight, answer)


def _spelled(results: Sequence[Any], typed: bool) -> str:
    return typed_line(typed_value(results)) if typed else state(results)


def _results(played: GoldReplay, steps: Sequence[Step], turn: GoldTurn) -> list[Any] | None:
    """What the tools showed, if gold ran. A stale stored answer therefore fails, as for any agent."""
    if not played.needed or any(reply.failed for reply in played.replies):
        return None
    if played.is_retrieval(played.needed[-1]):
        # Reading an answer out of passages takes a model, so here alone gold's words are used.
        return [stored_start(turn.answer)]
    final = [(played.replies[at], steps[at].response) for at in played.final]
    counts = [rows_in_response(reply, response) for reply, response in final]
    if all(count is None or reply.handle for count, (reply, _) in zip(counts, final, strict=True)):
        return [shown(response) for _, response in final]
    # A cut response is no longer JSON, so the rows that it shows are read from the result.
    results = (fields_of(reply.value, min(filter(None, counts))) for reply, _ in final)
    return [
        [list(row) for row in zip(*(field.cells for field in fields), strict=False)] for fields in results
    ]
