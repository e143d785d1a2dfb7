"""Explains the chaining tools' errors, which repeat upstream's and name neither the field nor the mend."""

import re

from vakra_engine.store.records import Step

_KEEP_TEXT = "First keep only the rows with text, by a `contains` filter whose value is a full stop."
# The first pattern that fits gives the advice. `{column}` is the call's `key_name`.
_ADVICE = {
    r"'NoneType' object is not subscriptable": (
        f"`key_name` is {{column}}, which has empty cells, and `substring` cuts only text. {_KEEP_TEXT}"
    ),
    r"object is not subscriptable|\.str accessor|\.str\.contains|expected string or bytes": (
        "`key_name` is {column}, which does not hold only text. Choose a column of text, or compare numbers."
    ),
    r"bad operand type for abs|needs numbers": (
        "`key_name` is {column}, which does not hold only numbers. Choose a column of numbers."
    ),
    r"slice indices must be integers": "Give `start_index` and `end_index` as whole numbers.",
    r"unhashable type: 'slice'": "`truncate_array` must be a list, and `n` a whole number.",
    r"unhashable type": "The list holds lists or objects. Pass a list of plain values.",
    r": 'pattern'$": '`operation_args` needs a `pattern`, as in {{"pattern": "%Y"}}.',
    r"has no attribute 'replace'|first argument must be string": (
        '`value` must be text for this condition. Put quotes round a number: "12".'
    ),
    r"not supported between instances of": (
        "`value` is not of the kind that {column} holds, or that column has empty cells. "
        'Give a number for numbers, and text in quotes for text: "12".'
    ),
    r"not supported between": (
        f"`key_name` is {{column}}, which mixes text with empty cells or numbers. {_KEEP_TEXT}"
    ),
    r"Empty data can't be|list index out of range|needs at least one value": (
        "The table in `data_label` has no rows. Mend the filter that made it."
    ),
    r"Can't aggregate '\*'": "Name a column in `key_name`. Only `count` does without one.",
    r"unterminated|unbalanced|nothing to repeat|bad escape|missing \)|bad character range": (
        "`value` is read as a regular expression. Put a backslash before any of ( ) [ ] + * ? in it."
    ),
    r"the tables have different columns": "`data_label_1` and `data_label_2` must have the same columns.",
    r"Incompatible list lengths": "Both lists must have the same length, or one of them a single value.",
}


def advice_on(step: Step) -> str:
    """The field at fault in a failed call and its mend, or nothing if the error says so itself."""
    if not step.failed:
        return ""
    column = f"`{str(step.arguments.get('key_name', 'the column'))[:80].replace('`', '')}`"
    error = step.response[:500]
    if error.rpartition(": ")[2] == repr(step.arguments.get("key_name")):
        return f"`key_name` is {column}, which the table in `data_label` lacks. Choose one of its columns."
    found = (advice for pattern, advice in _ADVICE.items() if re.search(pattern, error))
    return next(found, "").format(column=column)
