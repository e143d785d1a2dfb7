"""Checks the records that users build in Python, whose constructors check no types."""

from functools import cache

import msgspec
from msgspec import Struct, structs

from vakra_engine.data.helpers.errors import VakraError

_fields = cache(structs.fields)  # it evaluates every annotation


def convert_fields(record: Struct) -> None:
    """Give each field its declared type, as a list becomes a tuple, or say which has a bad value."""
    for field in _fields(type(record)):
        try:
            structs.force_setattr(
                record, field.name, msgspec.convert(getattr(record, field.name), field.type)
            )
        except (msgspec.ValidationError, UnicodeError) as error:
            raise VakraError(
                f"{type(record).__name__}.{field.name} has a bad value. {error}.", "Correct it."
            ) from None
