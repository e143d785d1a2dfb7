# cython: boundscheck=True, wraparound=True
"""Checks a call's arguments against a chaining tool's parameters, in the words of the `jsonschema` package."""

cimport cython

from msgspec import UNSET

cdef dict TYPES = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
cdef str NO_OPTION = "is not valid under any of the given schemas"
cdef Py_ssize_t LONGEST_QUOTE = 2000


class BadArguments(Exception):
    """The arguments do not fit the tool's schema."""


@cython.final
cdef class _Schema:
    """The part of JSON Schema that the chaining tools use."""

    cdef tuple options, types
    cdef list choices
    cdef _Schema members
    cdef object constant, minimum
    cdef bint is_integer
    cdef str wrong_type

    def __cinit__(self, dict schema):
        self.options = tuple(map(_Schema, schema.get("anyOf", ())))
        self.types, self.is_integer = TYPES.get(schema.get("type")), schema.get("type") == "integer"
        self.wrong_type = f"is not of type {schema.get('type')!r}"
        self.choices, self.constant, self.minimum = schema.get("enum"), schema.get("const"), schema.get("minimum")
        members = schema.get("items") or schema.get("additionalProperties")
        self.members = _Schema(members) if type(members) is dict else None

    cdef str problem(self, value):
        if self.options:
            for option in self.options:
                if (<_Schema>option).problem(value) is None:
                    return None
            return NO_OPTION
        for kind in self.types:
            if type(value) is kind:
                break
        else:
            if not (self.is_integer and type(value) is float and value.is_integer()):
                return self.wrong_type
        if self.choices is not None and value not in self.choices:
            return f"is not one of {self.choices!r}"
        if self.constant is not None and value != self.constant:
            return f"{self.constant!r} was expected"
        if self.minimum is not None and value < self.minimum:
            return f"is less than the minimum of {self.minimum}"
        if self.members is not None:
            for member in value if type(value) is list else value.values():
                if self.members.problem(member) is not None:
                    return NO_OPTION
        return None


@cython.final
cdef class Signature:
    """A tool's `parameters`, each with a `name`, a `schema` and a `default`, which is `UNSET` if it has none."""

    def __cinit__(self, str title, *parameters, bint open_ended=False):
        self.title, self.parameters, self.open_ended = title, parameters, open_ended
        self.names = tuple([each.name for each in parameters])
        self._checks = tuple([(each.name, each.default, _Schema(each.schema)) for each in parameters])

    cpdef list bind(self, arguments):
        """Each parameter's value, in order. Arguments that do not fit raise `BadArguments`."""
        cdef dict given = arguments if type(arguments) is dict else dict(arguments)
        cdef list values = []
        cdef Py_ssize_t unread = len(given)
        cdef _Schema schema
        unset = UNSET
        for check in self._checks:
            name, default, schema = <tuple>check
            value = given.get(name, unset)
            if default is unset if value is unset else schema.problem(value) is not None:
                raise BadArguments(self._violation(given))
            unread -= value is not unset
            values.append(default if value is unset else value)
        if unread and not self.open_ended:
            raise BadArguments(self._violation(given))
        return values

    cdef str _violation(self, dict arguments):
        """The fault that `jsonschema` would put first."""
        unknown = sorted([str(name) for name in arguments if name not in self.names])
        if unknown and not self.open_ended:
            names, verb = ", ".join([_quoted(name) for name in unknown]), "was" if len(unknown) == 1 else "were"
            return f"Additional properties are not allowed ({names} {verb} unexpected)"
        for name, default, schema in self._checks:
            if default is UNSET and name not in arguments:
                return f"{name!r} is a required property"
        for name, default, schema in sorted(self._checks, reverse=True):
            if name in arguments and (problem := (<_Schema>schema).problem(arguments[name])):
                return f"{_quoted(arguments[name])} {problem}" if problem.startswith("is ") else problem


cdef str _quoted(value):
    try:
        text = repr(value)
    except (RecursionError, ValueError):
        return f"A very large {type(value).__name__}"
    return text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}..."
