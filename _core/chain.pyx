# cython: boundscheck=True, wraparound=True
"""One call of a chain: binds its arguments, looks up its tables by handle, and runs its operation."""

cimport cython

from vakra_engine._core.responses cimport PREVIEW_ROWS, preview, refuse_blobs
from vakra_engine._core.signature cimport Signature
from vakra_engine._core.table cimport Column, Table

from vakra_engine._core.table import ToolFailure

cdef tuple HANDLE_ARGUMENTS = ("data_label", "data_label_1", "data_label_2")
# Roughly: row ids, once for the result and once for each joined table that is read through it.
cdef Py_ssize_t BYTES_PER_ROW = 16, BYTES_PER_CELL = 8, BYTES_PER_COLUMN = 200


class SessionFull(Exception):
    """The session's tables would take more memory than it may use."""


class UnknownKeys(Exception):
    """The table lacks some columns. The arguments are those names, and the names that it has."""


@cython.final
cdef class Handles:
    """The tables of one session, under the names that upstream gives them.

    `refuses_blobs`: as upstream does, fail a call whose reply would show a blob.
    """

    cdef readonly dict tables
    cdef dict _counts
    cdef Py_ssize_t _room
    cdef bint _refuses_blobs

    def __cinit__(self, Py_ssize_t max_bytes, bint refuses_blobs=False):
        self.tables, self._counts, self._room, self._refuses_blobs = {}, {}, max_bytes, refuses_blobs

    def store(self, str kind not None, Table table not None):
        """Keep a table, and return its handle."""
        cdef Py_ssize_t width = len(table.names), per_row = BYTES_PER_ROW
        if kind == "retrieved" or kind == "concatenated":
            per_row = 0 if kind == "retrieved" else BYTES_PER_CELL * width
        cdef Py_ssize_t size = table.count * per_row + width * BYTES_PER_COLUMN
        if size > self._room:
            raise SessionFull
        self._room -= size
        cdef Py_ssize_t number = self._counts.get(kind, 0) + 1
        self._counts[kind] = number
        cdef str first = table.names[0] if width else ""
        cdef Py_ssize_t end = first.find("_")
        handle = f"{kind}_{first[:end] if end >= 0 else 'data'}_{number}"
        self.tables[handle] = table
        for column in table.columns if self._refuses_blobs else ():
            refuse_blobs(column, PREVIEW_ROWS)
        if not table.is_loaded:
            preview(table, handle)  # it reads the database, which may be closed by the time that it is asked for
        return handle

    cdef Table _table(self, str handle):
        if (table := self.tables.get(handle)) is None:
            recent = list(self.tables)[-20:]
            raise ToolFailure(f"no table has the handle {handle[:200]!r}. Available handles: {recent}")
        return table


@cython.final
cdef class Operation:
    """A chaining tool. `run` takes its arguments in the signature's order, with tables in place of handles."""

    cdef readonly Signature signature
    cdef readonly str handle_kind
    cdef object _run
    cdef tuple _integers
    cdef Py_ssize_t _tables, _key

    def __cinit__(self, Signature signature not None, run, str handle_kind=""):
        self.signature, self._run, self.handle_kind = signature, run, handle_kind
        schemas = [each.schema for each in signature.parameters]
        self._integers = tuple([at for at, schema in enumerate(schemas) if schema.get("type") == "integer"])
        self._tables = len([name for name in signature.names if name in HANDLE_ARGUMENTS])  # they come first
        self._key = signature.names.index("key_name") if "key_name" in signature.names else 0

    def apply(self, arguments, Handles handles not None):
        """The call's result. A bad call raises `BadArguments`, `UnknownKeys`, `ToolFailure` or `BlobInResponse`."""
        cdef list values = self.signature.bind(arguments)
        cdef Py_ssize_t at
        for at in self._integers:
            if type(values[at]) is float:
                # JSON Schema lets `3.0` pass as an integer, and pydantic takes it if it fits in 64 bits.
                if abs(values[at]) >= 9223372036854775808.0:
                    raise ToolFailure(f"{self.signature.names[at]} is too large to be read as an integer")
                values[at] = int(values[at])
        for at in range(self._tables):
            values[at] = handles._table(values[at])
        if self._key and "key_name" in arguments:
            keys, names = values[self._key], (<Table?>values[0]).names
            if unknown := [key for key in ((keys,) if type(keys) is str else keys) if key not in names]:
                raise UnknownKeys(unknown, list(names))
        result = self._run(*values)
        if type(result) is Column and handles._refuses_blobs:
            refuse_blobs(result, len(result))
        return result


def handles_used(arguments):
    """The handles of the tables that a call reads."""
    return tuple([arguments[name] for name in HANDLE_ARGUMENTS if isinstance(arguments.get(name), str)])
