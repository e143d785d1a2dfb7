# cython: auto_pickle=False, binding=False
"""Replays a chain of gold calls, which name earlier results by label and not by handle.

Calls have `name`, `arguments` and `label`. Replies have `failed`, `value` and `handle`.
"""

from vakra_engine._core.table cimport Table

cdef dict TABLE_ARGUMENTS = {
    f"{name}{suffix}": f"data_label{suffix}"
    for name in ("data", "data_source", "data_label")
    for suffix in ("", "_1", "_2")
}
cdef tuple SCALAR_ARGUMENTS = ("value", "n", "limit", "start_index", "end_index")


def replay_chain(calls, to_live, run):
    """Pairs of a live call and its reply. A label can only name an earlier result, so none is cyclic."""
    cdef dict earlier = {}
    cdef list played = []
    for call in calls:
        live = to_live(call, earlier)
        reply = run(live.name, live.arguments)
        if call.label:
            earlier[call.label] = reply
        played.append((live, reply))
    return played


def labels_in(arguments):
    """The labels that these arguments refer to, in order, without repeats."""
    cdef dict labels = {}
    for value in arguments.values():
        for item in value if type(value) is list else [value]:
            label = _label(item)
            if label is not None:
                labels[label] = None
    return tuple(labels)


def resolve_labels(arguments, earlier):
    """The arguments as the live tools take them: handles for tables, and values elsewhere."""
    cdef dict live = {}
    for name, value in arguments.items():
        if name in TABLE_ARGUMENTS:
            reply = earlier.get(_label(value))
            live[TABLE_ARGUMENTS[name]] = value if reply is None or reply.handle is None else reply.handle
        elif type(value) is list:
            live[name] = [_resolved(item, earlier, True) for item in value]
        else:
            live[name] = _resolved(value, earlier, name in SCALAR_ARGUMENTS)
    return live


cdef object _label(value):
    if type(value) is not str or len(value) < 3 or value[0] != "$" or value[-1] != "$":
        return None
    return value[1:-1].removesuffix(".data_path")


cdef object _resolved(reference, earlier, bint scalar):
    reply = earlier.get(_label(reference))
    if reply is None:
        return reference
    if reply.failed:
        # No tool takes this shape, so the failure spreads and is not mistaken for text.
        return {"failed": reference}
    value = reply.value
    if type(value) is Table:
        columns = [column.to_list() for column in (<Table>value).columns]
        value = columns[0] if len(columns) == 1 else columns
    return value[0] if scalar and type(value) is list and len(value) == 1 else value
