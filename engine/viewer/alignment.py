"""Lines two sequences of calls up, and finds the arguments in which they differ."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from vakra_engine.store.records import Step
from vakra_engine.viewer.results import MAX_CELL, as_json, shortened

# Handles are numbered in the order of calls, so they differ between two chains that do the same.
HANDLE_ARGUMENTS = {"data_label", "data_label_1", "data_label_2"}
MAX_ARGUMENTS = 40


class AlignedCalls(NamedTuple):
    """One row of two aligned sequences: an index into each, or None where that side has no call."""

    left: int | None
    right: int | None


class ShownArgument(NamedTuple):
    name: str
    value: str | None  # None where only the other call passes it
    differs: bool


def align(
    left: Sequence[Step], right: Sequence[Step], anchor: AlignedCalls | None = None
) -> list[AlignedCalls]:
    """Pairs calls by name, in order. The calls of `anchor`, if it has two, always share a row."""
    left_indexes, right_indexes = range(len(left)), range(len(right))
    match anchor:
        case (int(at_left), int(at_right)) if at_left in left_indexes and at_right in right_indexes:
            return [
                *_align(left, right, left_indexes[:at_left], right_indexes[:at_right]),
                anchor,
                *_align(left, right, left_indexes[at_left + 1 :], right_indexes[at_right + 1 :]),
            ]
    return list(_align(left, right, left_indexes, right_indexes))


def _align(
    left: Sequence[Step], right: Sequence[Step], lefts: range, rights: range
) -> Iterator[AlignedCalls]:
    names = [left[index].name for index in lefts], [right[index].name for index in rights]
    for _, left_from, left_to, right_from, right_to in SequenceMatcher(None, *names).get_opcodes():
        yield from map(AlignedCalls._make, zip_longest(lefts[left_from:left_to], rights[right_from:right_to]))


def compared_arguments(step: Step, other: Step | None = None) -> list[ShownArgument]:
    """Lists a call's arguments, and marks those that differ from `other`'s if it calls the same tool."""
    mine = step.arguments
    theirs = other.arguments if other is not None and other.name == step.name else mine
    names = sorted(mine | theirs, key=lambda name: (name not in HANDLE_ARGUMENTS, name))
    return [
        ShownArgument(
            shortened(name, MAX_CELL),
            shortened(as_json(mine[name]), MAX_CELL) if name in mine else None,
            name not in mine
            or name not in theirs
            or (name not in HANDLE_ARGUMENTS and mine[name] != theirs[name]),
        )
        for name in names[:MAX_ARGUMENTS]
    ]
