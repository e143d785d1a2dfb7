"""What, besides the rules, decides a verdict."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from vakra_engine.data.helpers.errors import VakraError

if TYPE_CHECKING:
    from vakra_engine.models.settings import ModelSettings

MAX_JUDGE_CONCURRENCY = 1_024
MAX_K = 100
NO_TEMPERATURE = "none"
_RETRIES = 4  # fewer than an agent's: a task that the judge fails can be scored again
# The fields of `ModelSettings` that are here with `judge_` before them. The first change verdicts.
_SAMPLING = ("temperature", "reasoning", "context_size", "max_output_tokens", "seed", "extra_body")
_ACCESS = (
    "key_variable",
    "requests_per_minute",
    "tokens_per_minute",
    "request_timeout_s",
    "retries",
    "input_price",
    "output_price",
    "cache",
)
_MODEL_FLAG = re.compile(
    rf"--(provider|model|base-url|{'|'.join(name.replace('_', '-') for name in _SAMPLING + _ACCESS)})\b"
)


class ScoringSettings(Struct, frozen=True, omit_defaults=True):
    """The judge and the policy check. Each `judge_` field is the judge's own field of `ModelSettings`.

    Attributes:
        judge_provider: Where the judge runs. Ollama by default.
        judge_model: Decides what a program cannot, and reviews prose that a program passed.
        judge_concurrency: The most requests that the judge is sent at once.
        policy_hook: Your own policy check, as `module:name`.
        judge_temperature: A number, or "none" to leave it out of requests.
        k: How many times the judge is asked whether an answer is grounded. The first judgment decides.
        policy_judge_path: IBM's policy judge, a Python file that replaces the built-in check.
    """

    judge_provider: str | None = None
    judge_model: str | None = None
    judge_base_url: str | None = None
    judge_concurrency: int = 8
    policy_hook: str | None = None
    judge_temperature: float | str | None = None
    judge_reasoning: str | None = None
    judge_context_size: int | None = None
    judge_max_output_tokens: int | None = None
    judge_seed: int | None = None
    judge_extra_body: str | dict[str, Any] | None = None
    judge_key_variable: str | None = None
    judge_requests_per_minute: float | None = None
    judge_tokens_per_minute: float | None = None
    judge_request_timeout_s: float | None = None
    judge_retries: int | None = None
    judge_input_price: float | None = None
    judge_output_price: float | None = None
    judge_cache: bool | None = None
    k: int | None = None
    policy_judge_path: str | None = None

    def __post_init__(self) -> None:
        if not self.judge_model and (self.judge_provider or self.judge_base_url or self._model_fields()):
            raise VakraError("The judge has no model.", "Name one with --judge-model.")
        for flag, value, most in (
            ("--judge-concurrency", self.judge_concurrency, MAX_JUDGE_CONCURRENCY),
            ("--k", self.k, MAX_K),
        ):
            if value is not None and not 1 <= value <= most:
                raise VakraError(f"{flag} cannot be {value}.", f"Give a number from 1 to {most:,}.")
        if self.policy_hook and self.policy_judge_path:
            raise VakraError("There are two policy checks.", "Give --policy-hook or --policy-judge-path.")
        if self.policy_judge_path:
            path = Path(self.policy_judge_path).expanduser().absolute()
            structs.force_setattr(self, "policy_judge_path", str(path))
        if self.judge_temperature is not None:
            structs.force_setattr(self, "judge_temperature", _temperature(self.judge_temperature))
        if self._model_fields() and (judge := self.judge):
            structs.force_setattr(self, "judge_extra_body", judge.extra_body)

    @property
    def judge(self) -> "ModelSettings | None":
        """The judge's model, if there is one."""
        if not self.judge_model:
            return None
        from vakra_engine.models.settings import ModelSettings

        fields: dict[str, Any] = {"retries": _RETRIES} | self._model_fields()
        if self.judge_temperature == NO_TEMPERATURE:
            fields["temperature"] = None
        try:
            return ModelSettings(
                provider=self.judge_provider or "ollama",
                model=self.judge_model,
                base_urls=(self.judge_base_url,) if self.judge_base_url else (),
                concurrency=self.judge_concurrency,
                **fields,
            )
        except VakraError as error:
            next_step = _MODEL_FLAG.sub(r"--judge-\1", error.next_step)
            problem = _MODEL_FLAG.sub(r"--judge-\1", error.problem)
            raise VakraError(f"The judge cannot be set up. {problem}", next_step) from None

    def identity(self) -> dict[str, Any]:
        """The given settings that can change a verdict, besides the judge's name and the policy hook."""
        names = (*(f"judge_{name}" for name in _SAMPLING), "k", "policy_judge_path")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def _model_fields(self) -> dict[str, Any]:
        fields = {name: getattr(self, f"judge_{name}") for name in _SAMPLING + _ACCESS}
        return {name: value for name, value in fields.items() if value is not None}


def _temperature(given: float | str) -> float | str:
    if isinstance(given, str) and given.strip().lower() == NO_TEMPERATURE:
        return NO_TEMPERATURE
    try:
        return float(given)
    except ValueError:
        raise VakraError(f"--judge-temperature cannot be {given!r}.", "Give a number, or none.") from None
