"""Tasks, gold and predictions, in the one shape that every published form is read into."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.json_array import LargeValue as LargeValue
from vakra_engine.data.policy_rules import PolicyRule

Family = Literal["slot_filling", "selection"]
OPENING_CALL = "initialize_active_data"


class Capability(Struct, frozen=True):
    id: int
    title: str
    folder: str
    evaluator_name: str
    leaderboard_key: str


CAPABILITIES = {
    1: Capability(1, "API chaining", "capability_1_bi_apis", "capability_bi_apis", "api_chaining"),
    2: Capability(
        2, "Tool selection", "capability_2_dashboard_apis", "capability_dashboard_apis", "tool_selection"
    ),
    3: Capability(
        3, "Multi-hop", "capability_3_multihop_reasoning", "capability_multihop_reasoning", "multihop"
    ),
    4: Capability(4, "Multi-turn", "capability_4_multiturn", "capability_multiturn", "multiturn"),
}


def check_capabilities(numbers: Iterable[int]) -> None:
    for number in numbers:
        if number not in CAPABILITIES:
            raise VakraError(f"There is no capability {number!r}.", "Choose from 1, 2, 3 and 4.")


class TaskKey(Struct, frozen=True, order=True):
    """Names one task. A uuid alone does not: capabilities may share one."""

    capability_id: int
    domain: str
    uuid: str


class Call(Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: dict[str, Any]
    label: str | None = None  # capability 1 gold only: later calls write `$label$` for this result


class SourceTable(Struct, frozen=True):
    alias: str
    table: str
    prefix: str


class StartingTable(Struct, frozen=True, cache_hash=True):
    """What a capability 1 task starts from: upstream's "universe"."""

    universe_id: str
    domain: str
    family: Family
    tables: tuple[SourceTable, ...]
    joins: tuple[tuple[str, str], ...]  # pairs of `alias.column`


class Exchange(Struct, frozen=True):
    """An earlier turn of a dialogue."""

    query: str
    answer: Any = None


class Task(Struct, frozen=True):
    """All that an agent may see of a task."""

    key: TaskKey
    query: str
    turn_id: int = 0
    history: tuple[Exchange, ...] = ()
    policy: str = ""
    start: StartingTable | None = None


class GoldTurn(Struct, frozen=True):
    """One turn of gold. An answer or a response of over 4 MB is a `LargeValue`, which stays on disk."""

    turn_id: int
    query: str
    answer: Any
    calls: tuple[Call, ...]  # as published: the opening call, labels and old tool names included
    responses: tuple[Any, ...] = ()  # capability 1 stores only the final ones; some records none


class Gold(Struct, frozen=True):
    key: TaskKey
    turns: tuple[GoldTurn, ...]
    policy: str = ""
    rules: tuple[PolicyRule, ...] = ()  # what a program checks for the policy, where it is a team's own
    answer_only: bool = False  # it was written without calls, so only the answer is checked

    @property
    def last(self) -> GoldTurn:
        """The only turn that is scored."""
        return self.turns[-1]


class Prediction(Struct, frozen=True):
    """A record of upstream's prediction files."""

    key: TaskKey
    turn_id: int
    query: str
    answer: str
    calls: tuple[Call, ...]
    failed: bool = False
    error: str = ""
    duration_s: float = 0.0
    too_large: bool = False  # it failed because its record is past a limit, not through its agent
    ending: str = ""  # how it ended, where `vakra export` wrote it
