"""A trajectory's calls, with what they really return. Recorded responses are never used."""

from collections.abc import Sequence

from msgspec import Struct

from vakra_engine.data.records import Call, Task
from vakra_engine.scoring.gold import tools_by_name
from vakra_engine.store.records import Step, Trajectory
from vakra_engine.tool_runtime.coercion import coerce_arguments
from vakra_engine.tool_runtime.faults import FaultSettings, settled, with_faults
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
    steps = trajectory.steps
    known = [NO_RESULT if reply is None else reply for reply in replies]
    kept = settled([step.name for step in steps], known) if faulty else enumerate(known)
    return [
        ExecutedCall(at, Call(steps[at].name, steps[at].arguments), reply, steps[at].malformed is not None)
        for at, reply in kept
    ]


async def replay_steps(
    toolbox: Toolbox, task: Task, trajectory: Trajectory, faults: FaultSettings | None
) -> list[Reply | None]:
    """Play the trajectory's calls again, on a fresh session."""
    session = await toolbox.asession(task.key.capability_id, task.key.domain, task.start)
    if faults:
        session = with_faults(session, faults, task.key, trajectory.trial)
    if task.start:
        await session.acall("get_data", {})
    tools = tools_by_name(session.tools)
    replies: list[Reply | None] = []
    for step in trajectory.steps:
        if not _reached_a_tool(step, trajectory, faulty=faults is not None):
            replies.append(None)
            continue
        # A step holds the model's raw arguments, which the harness converted before the call.
        schema = tools[step.name].input_schema if step.name in tools else None
        replies.append(await session.acall(step.name, coerce_arguments(step.arguments, schema)))
    return replies


def _reached_a_tool(step: Step, trajectory: Trajectory, *, faulty: bool) -> bool:
    """A call that failed gave the agent nothing. It is made again only to keep the faults in step."""
    if step.malformed is not None:
        return False
    if trajectory.offered is None or not step.failed:
        return True
    return faulty and step.name in trajectory.offered
