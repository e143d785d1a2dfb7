# cython: boundscheck=True, wraparound=True
"""Replays a list of calls: gold's, an agent's, or those of a file.

Calls have `name`, `arguments` and `label`. Replies are those of `tool_runtime.protocol`.
"""

cimport cython

from vakra_engine._core.table cimport Column, Table

from vakra_engine._core.distinct import distinct_rows

MAX_LIST_PASSED = 20_000  # items; more than a model is ever shown

cdef dict TABLE_ARGUMENTS = {
    f"{name}{suffix}": f"data_label{suffix}"
    for name in ("data", "data_source", "data_label")
    for suffix in ("", "_1", "_2")
}
cdef tuple SCALAR_ARGUMENTS = ("value", "n", "limit", "start_index", "end_index")
cdef dict BOOLEAN_WORDS = dict.fromkeys(("true", "t", "1", "yes", "y"), True) | dict.fromkeys(
    ("false", "f", "0", "no", "n"), False
)


@cython.final
cdef class Replay:
    """Makes each call in turn, and keeps the `calls` as they were sent and their `replies`.

    `tools`: by name. Arguments are converted to the types of their schemas.
    `labelled`: for a gold chain, which writes `$label$` for an earlier result, the replies labelled so far.
    `known`: by position, replies that stand in for making the call.
    """

    cdef readonly list calls, replies
    cdef list _given
    cdef dict _tools, _labelled, _known

    def __cinit__(self, calls, dict tools=None, dict labelled=None, dict known=None):
        self.calls, self.replies, self._given = [], [], list(calls)
        self._tools, self._known = tools or {}, known or {}
        self._labelled = None if labelled is None else dict(labelled)

    def run(self, send):
        """Make the calls with `send(name, arguments)`, and return this replay."""
        while (call := self._next()) is not None:
            self._record(send(call.name, call.arguments or {}))
        return self

    async def arun(self, send):
        """As `run`, where `send` is async."""
        while (call := self._next()) is not None:
            self._record(await send(call.name, call.arguments or {}))
        return self

    @property
    def needed(self):
        """The positions of the calls whose results no later call consumes."""
        cdef set consumed = set()
        cdef list needed = []
        if self._labelled is None:
            return tuple(range(len(self._given)))
        for position in reversed(range(len(self._given))):
            call = self._given[position]
            if call.label not in consumed:
                needed.append(position)
            # A label may be used again, and then names the newest result before it.
            consumed.discard(call.label)
            consumed.update(labels_in(call.arguments))
        return tuple(reversed(needed))

    cdef object _next(self):
        """The next call that has to be made, in the form that its tool takes."""
        while (position := len(self.calls)) < len(self._given):
            call = self._given[position]
            arguments = call.arguments
            if self._labelled is not None:
                arguments = _resolve_labels(arguments, self._labelled)
            if self._tools and (tool := self._tools.get(call.name)) is not None:
                arguments = coerce_arguments(arguments, tool.input_schema)
            if arguments is not call.arguments:
                call = type(call)(call.name, arguments, call.label)
            self.calls.append(call)
            if not self._known or position not in self._known:
                return call
            self._record(self._known[position])
        return None

    cdef _record(self, reply):
        self.replies.append(reply)
        if self._labelled is not None and (label := self.calls[-1].label):
            self._labelled[label] = reply


cpdef list labels_in(arguments):
    """The labels that these arguments refer to."""
    cdef list labels = []
    for value in arguments.values():
        for item in value if type(value) is list else (value,):
            if (label := _label(item)) is not None:
                labels.append(label)
    return labels


cdef dict _resolve_labels(arguments, dict earlier):
    """Handles for tables, and values elsewhere. A label can only name an earlier result, so none is cyclic."""
    cdef dict live = {}
    for name, value in arguments.items():
        if name in TABLE_ARGUMENTS:
            reply = earlier.get(_label(value))
            live[TABLE_ARGUMENTS[name]] = value if reply is None or reply.handle is None else reply.handle
        elif type(value) is list:
            live[name] = [_resolved(item, earlier, True) for item in value]
        elif name == "truncate_array" or name == "unique_array":
            live[name] = _list_argument(value, earlier, name, _resolved(arguments.get("n"), earlier, True))
        # The live tools take an empty key for a column's name, and not for "no key".
        elif name != "key_name" or value != "":
            live[name] = _resolved(value, earlier, name in SCALAR_ARGUMENTS)
    return live


cdef object _list_argument(reference, dict earlier, name, n):
    reply = earlier.get(_label(reference))
    table = None if reply is None or reply.failed else reply.value if reply.handle else reply.columns()
    if table is not None and len(table.columns) == 1 and len(table) > MAX_LIST_PASSED:
        return items_read(table.columns[0], name, n).to_list()
    value = _resolved(reference, earlier, False)
    if name == "truncate_array" and type(value) is list and len(value) > MAX_LIST_PASSED:
        return value[:_count(n)]
    return value


def items_read(Column column not None, name, n):
    """The items that decide the result when a column is the argument `name` of a tool that takes a list.

    They stand in for a long list, which is then never made: the first `n` for `truncate`, and the distinct
    ones for `select_unique_values`.
    """
    if name == "truncate_array":
        return column.head(min(_count(n), len(column)))
    return column.take(distinct_rows(column))


cdef object _count(n):
    n = _coerce(n, {"type": "integer"})
    return max(0, n) if type(n) is int else 0


cdef object _label(value):
    if type(value) is not str or len(value) < 3 or value[0] != "$" or value[-1] != "$":
        return None
    return value[1:-1].removesuffix(".data_path")


cdef object _resolved(reference, dict earlier, bint scalar):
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


cpdef dict coerce_arguments(arguments, input_schema):
    """Convert arguments to their schema's types, as upstream's evaluator does: gold spells `1` as `"1"`.

    A value that does not convert, or whose schema is a union, is kept.
    """
    properties = input_schema.get("properties") if input_schema else None
    if not isinstance(properties, dict):
        return dict(arguments)
    return {name: _coerce(value, properties.get(name)) for name, value in arguments.items()}


cdef object _coerce(value, schema):
    if not isinstance(schema, dict):
        return value
    kind = schema.get("type")
    if isinstance(kind, list):
        kind = ([each for each in kind if each != "null"] or [None])[0]
    if kind == "array":
        return [_coerce(item, schema.get("items")) for item in (value if isinstance(value, list) else [value])]
    if kind == "object" and isinstance(value, dict):
        return coerce_arguments(value, schema)
    try:
        if kind == "string":
            return str(value)
        if kind == "integer":
            return int(value) if _is_whole(value) else value
        if kind == "number":
            return float(value) if type(value) is str or type(value) is int else value
    except (ValueError, OverflowError):
        return value
    if kind == "boolean" and isinstance(value, str):
        return BOOLEAN_WORDS.get(value.strip().lower(), value)
    return bool(value) if kind == "boolean" and isinstance(value, (int, float)) else value


cdef bint _is_whole(value) except -1:
    if isinstance(value, str):
        return value.strip().removeprefix("-").isdigit()
    return value.is_integer() if isinstance(value, float) else type(value) is bool
