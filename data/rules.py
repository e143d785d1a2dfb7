"""The two sets of rules. Every difference between them is a field here."""

from typing import Literal

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError, suggest

RulesName = Literal["corrected", "official"]


class Rules(Struct, frozen=True, kw_only=True):
    name: RulesName
    blob_placeholder: bool  # a blob previews as a placeholder instead of failing the call
    offers_getters: bool  # tools are listed for each task, not once before the first
    policy_on_single_turn: bool  # a one-turn task shows the model its policy
    shortens_long_text: bool  # oversized history and tool results are cut by a recorded rule
    keeps_partial_trajectory: bool  # calls made before a step limit or deadline are kept
    true_schemas: bool  # optional arguments are offered as optional, and defaults are not sent
    shared_prefix_first: bool  # the starting table goes with the question, not in the system prompt
    upstream_loop: bool  # no default step limit; a malformed call ends the task; a call in text is run once
    upstream_shortlist: bool  # tools are ranked by upstream's method
    upstream_scoring: bool  # text match on the last 20 responses, then the judge
    other_turn_is_missing: bool  # an imported prediction that answers another turn counts as missing
    query_steps: int  # of SQLite, for one endpoint query; upstream allows 30 s, or about a billion


CORRECTED = Rules(
    name="corrected",
    blob_placeholder=True,
    offers_getters=True,
    policy_on_single_turn=True,
    shortens_long_text=True,
    keeps_partial_trajectory=True,
    true_schemas=True,
    shared_prefix_first=True,
    upstream_loop=False,
    upstream_shortlist=False,
    upstream_scoring=False,
    other_turn_is_missing=True,
    query_steps=50_000_000_000,
)
OFFICIAL = Rules(
    name="official",
    blob_placeholder=False,
    offers_getters=False,
    policy_on_single_turn=False,
    shortens_long_text=False,
    keeps_partial_trajectory=False,
    true_schemas=False,
    shared_prefix_first=False,
    upstream_loop=True,
    upstream_shortlist=True,
    upstream_scoring=True,
    other_turn_is_missing=False,
    query_steps=1_000_000_000,
)
RULES: dict[RulesName, Rules] = {"corrected": CORRECTED, "official": OFFICIAL}


def rules_named(name: str) -> Rules:
    for rules in RULES.values():
        if rules.name == name:
            return rules
    raise VakraError(f"There are no rules called '{name}'.", suggest(name, RULES))
