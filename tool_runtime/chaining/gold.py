"""Gold calls name earlier results by label. The live tools take handles and values."""

from collections.abc import Iterable, Mapping
from typing import Any

from vakra_engine._core.chain import labels_in, replay_chain, resolve_labels
from vakra_engine.data.records import OPENING_CALL, Call
from vakra_engine.tool_runtime.protocol import Reply, ToolSession

HANDLE_ARGUMENTS = ("data_label", "data_label_1", "data_label_2")


def live_call(call: Call, earlier: Mapping[str, Reply]) -> Call:
    """A gold call as an agent would make it, given the replies to earlier labelled calls."""
    if call.name == OPENING_CALL:
        return Call("get_data", {}, call.label)
    arguments = resolve_labels(call.arguments, earlier)
    # The live tools take an empty key for a column's name, and not for "no key".
    if arguments.get("key_name") == "":
        del arguments["key_name"]
    return Call(call.name, arguments, call.label)


def replay_gold(session: ToolSession, calls: Iterable[Call]) -> list[tuple[Call, Reply]]:
    """Each gold call in its live form, with its reply. The session is on the task's starting table."""
    return replay_chain(calls, live_call, session.call)


def labels_used(call: Call) -> tuple[str, ...]:
    """The labels of the results that a gold call consumes."""
    return labels_in(call.arguments)


def handles_used(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    """The handles of the tables that a live call reads."""
    return tuple(arguments[name] for name in HANDLE_ARGUMENTS if isinstance(arguments.get(name), str))
