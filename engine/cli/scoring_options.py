"""The flags that choose a judge and a policy check, shared by every command that scores."""

import dataclasses
from typing import Annotated

from vakra_engine.cli.options import flag


@dataclasses.dataclass(frozen=True)
class ScoringFlags:
    """Holds the flags of the commands that score, named as the fields of `ScoringSettings`."""

    judge_provider: Annotated[str | None, flag("Where the judge runs. [default: ollama]", "NAME")] = None
    judge_model: Annotated[
        str | None, flag("Decides what a program cannot, and reviews prose that passed.", "NAME")
    ] = None
    judge_base_url: Annotated[str | None, flag("The address of the judge's server.", "URL")] = None
    judge_concurrency: Annotated[int, flag("The most judge requests at once.", "N")] = 8
    judge_temperature: Annotated[str | None, flag("A number, or none. [default: 0]", "T")] = None
    judge_reasoning: Annotated[str | None, flag("The judge's --reasoning.", "LEVEL")] = None
    judge_context_size: Annotated[int | None, flag("The judge's context.", "TOKENS")] = None
    judge_max_output_tokens: Annotated[int | None, flag("The most in one judgment.", "TOKENS")] = None
    judge_seed: Annotated[int | None, flag("The judge's sampling seed.", "N")] = None
    judge_extra_body: Annotated[str | None, flag("Further fields for the judge's requests.", "JSON")] = None
    judge_key_variable: Annotated[str | None, flag("The variable that holds the judge's key.", "NAME")] = None
    judge_requests_per_minute: Annotated[float | None, flag("The judge's request rate.", "N")] = None
    judge_tokens_per_minute: Annotated[float | None, flag("The judge's token rate.", "N")] = None
    judge_request_timeout_s: Annotated[
        float | None, flag("Ask the judge again after this long.", "--judge-request-timeout", "SECONDS")
    ] = None
    judge_retries: Annotated[int | None, flag("Retries of a judge's request. [default: 4]", "N")] = None
    judge_input_price: Annotated[float | None, flag("For a million of the judge's input tokens.", "USD")] = (
        None
    )
    judge_output_price: Annotated[float | None, flag("For a million of its output tokens.", "USD")] = None
    judge_cache: Annotated[
        bool | None, flag("Neither read nor write the judge's replies.", " /--judge-no-cache")
    ] = None
    policy_hook: Annotated[str | None, flag("Your own policy check, as module:name.", "MODULE:NAME")] = None
    policy_judge_path: Annotated[str | None, flag("IBM's policy judge, if you were given it.", "FILE")] = None
