cimport cython


@cython.final
cdef class Signature:
    cdef readonly str title
    cdef readonly tuple parameters
    cdef readonly bint open_ended  # it takes other arguments too, and ignores them
    cdef tuple names, _checks

    cpdef list bind(self, arguments)
    cdef str _violation(self, dict arguments)
