"""An agent's calls, with what they really return. The responses that it recorded are never used."""

from collections.abc import Sequence

from msgspec import Struct

from vakra_engine._core.replay import Replay
from vakra_engine.data.records import Call, Task
from vakra_engine.scoring.results import bounded
from vakra_engine.store.records import Step, Trajectory
from vakra_engine.tool_runtime.faults import FaultSettings, settled
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.tool_runtime.toolbox import Toolbox

NO_RESULT = Reply("", failed=True)


class ExecutedCall(Struct, frozen=True):
    """A call of the agent's own. Remedies, and calls that an injected fault stopped, are not among them."""

    position: int  # among the trajectory's steps
    call: Call
    reply: Reply
    is_malformed: bool = False


def executed_calls(
    trajectory: Trajectory, replies: Sequence[Reply | None], *, faulty: bool
) -> list[ExecutedCall]:
    """Pair the agent's own calls with their replies. This may block."""
    steps = trajectory.steps
    known = [NO_RESULT if reply is None else reply for reply in replies]
    kept = settled([step.name for step in steps], known) if faulty else enumerate(known)
    return [
        ExecutedCall(
            at, Call(steps[at].name, steps[at].arguments), bounded(reply), steps[at].malformed is not None
        )
        for at, reply in kept
    ]


async def replay_steps(
    toolbox: Toolbox, task: Task, trajectory: Trajectory, faults: FaultSettings | None
) -> list[Reply]:
    """Play the trajectory's calls again, on a fresh session."""
    opened = await toolbox.aopen_task(task, faults, trajectory.trial)
    steps, faulty = trajectory.steps, faults is not None
    skipped = {
        at: NO_RESULT for at, step in enumerate(steps) if not _reached_a_tool(step, trajectory, faulty)
    }
    # A step holds the model's raw arguments, which the harness converted before the call.
    replay = Replay([Call(step.name, step.arguments) for step in steps], opened.tools, known=skipped)
    return (await replay.arun(opened.session.acall)).replies


def _reached_a_tool(step: Step, trajectory: Trajectory, faulty: bool) -> bool:
    """Whether to make a call again. One that failed gave nothing, and only keeps the faults in step."""
    if step.malformed is not None:
        return False
    if trajectory.offered is None or not step.failed:
        return True
    return faulty and step.name in trajectory.offered
