"""Says how an episode ended and who is to blame, and makes its trajectory."""

import traceback
from collections.abc import Iterator

from msgspec import Struct, structs

from vakra_engine.agents.episode import LiveEpisode, StepLimitReached
from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError, first_error
from vakra_engine.models import ModelFailure
from vakra_engine.models.credentials import Scrubber, keys_in_environment
from vakra_engine.store.records import Ending, Step, Trajectory

MAX_RESPONSE_CHARS = 256_000  # stored of one call's response
MAX_RESPONSES_CHARS = 4_000_000  # of a trajectory's; past that, each keeps `MIN_RESPONSE_CHARS`
MIN_RESPONSE_CHARS = 1_000
MAX_ANSWER_CHARS = 16_000_000
TOO_LARGE = (TaskTooLarge, MemoryError)
_PACKAGE = "vakra_engine."


class AgentFailed(Exception):
    """The agent went wrong, as the message says. No line of Python is at fault."""


class End(Struct, frozen=True):
    ending: Ending
    answer: str = ""
    error: str = ""


def end_by(error: BaseException, episode: LiveEpisode, last_failure: ModelFailure | None = None) -> End:
    """The end that an error brings. One that no task could get past is raised again.

    Args:
        last_failure: Why the agent's last request had no reply. A crash after that is put down to it.
    """
    error = first_error(error)
    if isinstance(error, StepLimitReached):
        return End("step_limit", error=f"No answer after {len(episode.steps):,} calls.")
    if isinstance(error, TOO_LARGE):
        return End("too_large", error=problem_of(error))
    if isinstance(error, VakraError):
        raise error
    if failure := error if isinstance(error, ModelFailure) else last_failure:
        return End(failure.ending, error=str(failure))
    return End("agent_error", error=str(error) if isinstance(error, AgentFailed) else _described(error))


def problem_of(error: BaseException) -> str:
    error = first_error(error)
    return "The task ran out of memory." if isinstance(error, MemoryError) else str(error)


def trajectory_of(episode: LiveEpisode, end: End) -> Trajectory:
    task, notes, steps = episode.task, episode.notes, tuple(_bounded(episode.steps))
    if len(end.answer) > MAX_ANSWER_CHARS:
        problem = f"The answer has {len(end.answer):,} characters, and the limit is {MAX_ANSWER_CHARS:,}."
        end = End("too_large", error=problem)
    if steps and end.ending != "answered" and not episode.conditions.rules.keeps_partial_trajectory:
        notes, steps = [*notes, f"The calls made before the end ({len(steps):,}) were discarded."], ()
    return Trajectory(
        task.key,
        episode.trial,
        task.query,
        end.ending,
        end.answer,
        steps,
        turn_id=task.turn_id,
        turns=tuple(episode.turns),
        offered=episode.offered,
        notes=tuple(notes),
        error=end.error,
        usage=episode.usage,
        duration_s=episode.deadline.elapsed_s,
    )


def _bounded(steps: list[Step]) -> Iterator[Step]:
    """Cut long responses for the store. Scoring replays the calls, and so has them whole."""
    room = MAX_RESPONSES_CHARS
    for step in steps:
        limit = max(MIN_RESPONSE_CHARS, min(MAX_RESPONSE_CHARS, room))
        room -= min(limit, len(step.response))
        if (left_out := len(step.response) - limit) > 0:
            yield structs.replace(
                step, response=f"{step.response[:limit]} [{left_out:,} more characters not stored]"
            )
        else:
            yield step


def _described(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    # The first code that is not the engine's is the agent's, and its last line there says most.
    foreign = [frame for frame, _ in frames if not frame.f_globals.get("__name__", "").startswith(_PACKAGE)]
    own = [each for each in frames if not foreign or each[0].f_globals is foreign[0].f_globals]
    place = f" ({own[-1][0].f_code.co_filename}, line {own[-1][1]})" if own else ""
    # A client library may quote the request that failed, key and all.
    return Scrubber(keys_in_environment(), ()).error(f"{type(error).__name__}: {error}{place}")
