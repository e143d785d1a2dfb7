"""The rules of a team's own policies, as a suite's gold stores them. Agents see only their sentences."""

from typing import Literal

from msgspec import Struct

RuleKind = Literal["forbidden", "never_say", "call_order", "condition"]
RuleTest = Literal["above", "at_least", "below", "at_most", "is", "is_not"]
RuleValue = str | int | float


class RuleCondition(Struct, frozen=True, forbid_unknown_fields=True):
    """A test of a call's argument, or of a value in its result."""

    on: Literal["argument", "result"]
    fields: dict[str, tuple[str, ...]]  # by tool: the arguments, or the keys of its result, that are tested
    test: RuleTest
    values: tuple[RuleValue, ...]  # `is` and `is_not` may have several

    def __post_init__(self) -> None:
        if not self.values:
            raise ValueError("A condition needs a value")


class PolicyRule(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a program checks for one policy. Its tables and columns are resolved to the tools that read them.

    A call to one of `tools` that meets `when` needs a call to one of `required`. With none, it is forbidden.
    In `never_say`, `tools` are only those that read `columns`.
    """

    name: str
    kind: RuleKind
    tools: tuple[str, ...] = ()
    when: RuleCondition | None = None
    required: tuple[str, ...] = ()
    returns: tuple[RuleValue, ...] = ()  # the required call must give one of these
    values: tuple[RuleValue, ...] = ()  # that the answer must not state
    columns: tuple[tuple[str, str], ...] = ()  # as (table, column), whose values it must not state either
