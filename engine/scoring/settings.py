"""What, besides the rules, decides a verdict."""

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError

MAX_JUDGE_CONCURRENCY = 1_024


class ScoringSettings(Struct, frozen=True, omit_defaults=True):
    """The judge and the policy check.

    Attributes:
        judge_provider: Where the judge runs. Ollama by default.
        judge_model: Decides what a program cannot. Without one, such tasks stay `undecided`.
        judge_concurrency: The most requests that the judge is sent at once.
        policy_hook: Your own policy check, as `module:name`.
    """

    judge_provider: str | None = None
    judge_model: str | None = None
    judge_base_url: str | None = None
    judge_concurrency: int = 8
    policy_hook: str | None = None

    def __post_init__(self) -> None:
        if not self.judge_model and (self.judge_provider or self.judge_base_url):
            raise VakraError("The judge has no model.", "Name one with --judge-model.")
        if not 1 <= self.judge_concurrency <= MAX_JUDGE_CONCURRENCY:
            raise VakraError(
                f"--judge-concurrency cannot be {self.judge_concurrency}.",
                f"Give a number from 1 to {MAX_JUDGE_CONCURRENCY:,}.",
            )
