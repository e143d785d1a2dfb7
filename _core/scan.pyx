"""Reads a query's rows into vectors through SQLite's C interface, without the GIL or Python objects."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from vakra_engine._core.buffer cimport Buffer, allocate
from vakra_engine._core.builder cimport Builder
from vakra_engine._core.cell cimport (
    BLOB_CELL, TEXT_CELL, Cell, cell_value, float_cell, int_cell, null_cell, string_cell,
)

import ctypes
import sqlite3

cdef enum:  # from sqlite3.h
    OK = 0
    NOMEM = 7
    ROW = 100
    DONE = 101
    INTEGER = 1
    FLOAT = 2
    TEXT = 3
    BLOB = 4
    READ_ONLY_URI_WITHOUT_MUTEX = 0x8041

cdef Py_ssize_t BYTES_PER_CHECK = 64 << 20  # one step can copy a long text

ctypedef int (*OnHandle)(void*) noexcept nogil
ctypedef const char* (*TextOf)(void*) noexcept nogil
ctypedef int (*Open)(const char*, void**, int, const char*) noexcept nogil
ctypedef int (*Execute)(void*, const char*, void*, void*, char**) noexcept nogil
ctypedef int (*Prepare)(void*, const char*, int, void**, const char**) noexcept nogil
ctypedef int (*WithInt)(void*, int) noexcept nogil
ctypedef void (*SetProgressHandler)(void*, int, OnHandle, void*) noexcept nogil
ctypedef void* (*ValueAt)(void*, int) noexcept nogil
ctypedef int64_t (*IntegerOf)(void*) noexcept nogil
ctypedef double (*FloatOf)(void*) noexcept nogil


cdef void* _function(library, str name) except NULL:
    return <void*><size_t>ctypes.cast(getattr(library, f"sqlite3_{name}"), ctypes.c_void_p).value


@cython.final
cdef class Scan:
    """One query on a read-only connection of its own, after the statements of `setup`. For one thread.

    `library` is the SQLite that `sqlite3` uses, so that both give rows in one order. `check` is called every
    `check_steps` steps of the query, and stops it by raising. Errors are raised as `sqlite3` raises them.
    """

    cdef readonly Py_ssize_t rows  # read so far
    cdef object library, check, stopped_by
    cdef void* connection
    cdef void* statement
    cdef Py_ssize_t width
    cdef bint finished
    cdef OnHandle step, finalize, disconnect, type_of, size_of
    cdef TextOf message, text_of, blob_of
    cdef ValueAt value_at
    cdef IntegerOf integer_of
    cdef FloatOf float_of

    def __cinit__(self, library, str uri not None, str setup not None, str query not None, check, int check_steps):
        self.library, self.check = library, check
        self.step, self.finalize = <OnHandle>_function(library, "step"), <OnHandle>_function(library, "finalize")
        self.disconnect, self.message = <OnHandle>_function(library, "close"), <TextOf>_function(library, "errmsg")
        self.value_at = <ValueAt>_function(library, "column_value")
        self.type_of = <OnHandle>_function(library, "value_type")
        self.size_of = <OnHandle>_function(library, "value_bytes")
        self.text_of = <TextOf>_function(library, "value_text")
        self.blob_of = <TextOf>_function(library, "value_blob")
        self.integer_of = <IntegerOf>_function(library, "value_int64")
        self.float_of = <FloatOf>_function(library, "value_double")

        cdef bytes path = uri.encode(), before = setup.encode(), text = query.encode()
        if b"\0" in text:
            raise ValueError("the query contains a null character")
        self._expect((<Open>_function(library, "open_v2"))(path, &self.connection, READ_ONLY_URI_WITHOUT_MUTEX, NULL))
        (<WithInt>_function(library, "busy_timeout"))(self.connection, 1000)
        self._expect((<Execute>_function(library, "exec"))(self.connection, before, NULL, NULL, NULL))
        self._expect((<Prepare>_function(library, "prepare_v2"))(self.connection, text, -1, &self.statement, NULL))
        self.width = (<OnHandle>_function(library, "column_count"))(self.statement)
        (<SetProgressHandler>_function(library, "progress_handler"))(self.connection, check_steps, _on_progress, <void*>self)

    def __dealloc__(self):
        self._close()

    def close(self):
        self._close()

    cdef void _close(self) noexcept:
        if self.connection != NULL:
            self.finalize(self.statement)
            self.disconnect(self.connection)
        self.connection = self.statement = NULL
        self.finished = True

    cdef int _expect(self, int code) except -1:
        if self.stopped_by is not None:
            error, self.stopped_by = self.stopped_by, None
            raise error
        if code == NOMEM:
            raise MemoryError()
        if code != OK and code != DONE:
            error = sqlite3.OperationalError(self.message(self.connection).decode("utf-8", "replace"))
            error.sqlite_errorcode = code
            raise error
        return 0

    def read(self, Py_ssize_t most, check=None):
        """A vector for each column of the next `most` rows. `check` is called between long stretches of work."""
        cdef list builders = [Builder(check) for _ in range(self.width)]
        cdef Buffer addresses = allocate(self.width * sizeof(void*))
        cdef void** targets = <void**>addresses.data
        cdef Py_ssize_t index, unchecked = 0, last = self.rows + most
        cdef int code = ROW
        for index in range(self.width):
            targets[index] = <void*>builders[index]
        if not self.finished:
            with nogil:
                while self.rows < last:
                    code = self.step(self.statement)
                    if code != ROW:
                        break
                    for index in range(self.width):
                        unchecked += self._add(<Builder>targets[index], self.value_at(self.statement, <int>index))
                    self.rows += 1
                    if unchecked > BYTES_PER_CHECK:
                        unchecked = 0
                        (<Builder>targets[0]).pause()
            if code != ROW:
                self.finished = True
                self._expect(code)
        builders.reverse()
        return [(<Builder>builders.pop()).finish() for _ in range(self.width)]

    cdef inline Py_ssize_t _add(self, Builder builder, void* value) except -1 nogil:
        """Add one value, and return the bytes of it if it is a string."""
        cdef int kind = self.type_of(value)
        if kind == INTEGER:
            return builder.add(int_cell(self.integer_of(value)))
        if kind == FLOAT:
            return builder.add(float_cell(self.float_of(value)))
        if kind != TEXT and kind != BLOB:
            return builder.add(null_cell())
        cdef const char* data = self.text_of(value) if kind == TEXT else self.blob_of(value)
        cdef Cell cell = string_cell(TEXT_CELL if kind == TEXT else BLOB_CELL, data, self.size_of(value))
        if data == NULL:
            if cell.size or kind == TEXT:
                with gil:
                    raise MemoryError()
            cell.data = ""
        if kind == BLOB or _is_utf8(<const uint8_t*>cell.data, cell.size):
            builder.add(cell)
        else:
            with gil:
                builder.add_value(cell_value(cell))
        return cell.size


cdef int _on_progress(void* scan) noexcept nogil:
    with gil:
        return _passes_check(<Scan>scan) ^ 1


cdef int _passes_check(Scan scan) noexcept:
    try:
        scan.check()
    except BaseException as error:
        scan.stopped_by = error
        return 0
    return 1


cdef inline bint _is_utf8(const uint8_t* text, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at = 0, more
    cdef uint64_t word
    cdef uint8_t lead, low, high
    while at < size:
        if at + 8 <= size:
            memcpy(&word, text + at, 8)
            if not word & 0x8080808080808080ULL:
                at += 8
                continue
        lead = text[at]
        at += 1
        if lead < 0x80:
            continue
        more = 1 + (lead >= 0xE0) + (lead >= 0xF0)
        if lead < 0xC2 or lead > 0xF4 or at + more > size:
            return False
        # The second byte rules out overlong forms, surrogates and code points past U+10FFFF.
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        while more:
            if not low <= text[at] <= high:
                return False
            low, high = 0x80, 0xBF
            at += 1
            more -= 1
    return True
