"""The flags that choose a model, shared by every command that asks one."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

from vakra_engine.cli.options import flag
from vakra_engine.data.helpers.errors import VakraError

if TYPE_CHECKING:
    from vakra_engine.models.settings import ModelSettings


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    """Each field is a flag, through `spread_flags`. None leaves the setting at its default."""

    provider: Annotated[
        str | None,
        flag("ollama, openai, anthropic, watsonx, litellm or any of LiteLLM's. [default: ollama]", "NAME"),
    ] = None
    model: Annotated[str | None, flag("The model's name at the provider.", "NAME")] = None
    base_url: Annotated[
        list[str] | None, flag("The server's address; repeat for several servers of one model.", "URL")
    ] = None
    temperature: Annotated[
        str | None, flag("`none` leaves it out. [default: 0, unless the model is known to refuse it]", "T")
    ] = None
    context_size: Annotated[
        int | None, flag("The model's context. [default: for Ollama, what the tasks need]", "TOKENS")
    ] = None
    max_output_tokens: Annotated[int | None, flag("The most in one reply.", "TOKENS")] = None
    reasoning: Annotated[str | None, flag("off, on, or the provider's own level, such as low.", "LEVEL")] = (
        None
    )
    model_seed: Annotated[int | None, flag("Sampling seed. Each trial adds its number.", "N")] = None
    recover_text_calls: Annotated[
        bool, flag("Run tool calls that the model writes as text.", "--recover-text-calls")
    ] = False
    extra_body: Annotated[str | None, flag("Further fields for every request, as a JSON object.", "JSON")] = (
        None
    )
    no_cache: Annotated[bool, flag("Neither read nor write the reply cache.", "--no-cache")] = False
    key_variable: Annotated[str | None, flag("The environment variable that holds the key.", "NAME")] = None
    concurrency: Annotated[
        int | None, flag("The most tasks at once. [default: adapts to the server]", "N")
    ] = None
    requests_per_minute: Annotated[float | None, flag("Stay under this request rate.", "N")] = None
    tokens_per_minute: Annotated[float | None, flag("Stay under this token rate.", "N")] = None
    request_timeout: Annotated[
        float | None, flag("Ask again after this long. [default: adapts to the server]", "SECONDS")
    ] = None
    retries: Annotated[int | None, flag("Retries of a request that the server fails. [default: 14]", "N")] = (
        None
    )
    input_price: Annotated[float | None, flag("The price of a million input tokens.", "USD")] = None
    output_price: Annotated[float | None, flag("The price of a million output tokens.", "USD")] = None

    @property
    def chosen(self) -> bool:
        """Whether the user named a provider, a model or a server."""
        return bool(self.provider or self.model or self.base_url)

    def given(self) -> dict[str, Any]:
        """The flags that were used, named as the fields of `ModelSettings`."""
        values = dataclasses.asdict(self)
        values["base_urls"] = tuple(values.pop("base_url") or ()) or None
        values["seed"] = values.pop("model_seed")
        values["cache"] = False if values.pop("no_cache") else None
        values["recover_text_calls"] = self.recover_text_calls or None
        values["request_timeout_s"] = values.pop("request_timeout")
        given = {name: value for name, value in values.items() if value is not None}
        return (
            given
            if self.temperature is None
            else given | {"temperature": parse_temperature(self.temperature)}
        )

    def settings(self, **overrides: Any) -> "ModelSettings":
        from vakra_engine.models import ModelSettings, load_environment

        load_environment()
        return ModelSettings(**self.given() | overrides)


def parse_temperature(text: str, flag: str = "--temperature") -> float | None:
    try:
        return None if text.strip().lower() == "none" else float(text)
    except ValueError:
        raise VakraError(f"{flag} cannot be '{text}'.", "Give a number, or `none` to leave it out.") from None
