"""The flags that choose a model, shared by every command that asks one."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from vakra_engine.data.helpers.errors import VakraError

if TYPE_CHECKING:
    from vakra_engine.models.settings import ModelSettings


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    """Each field is a flag, through `spread_flags`. None leaves the setting at its default."""

    provider: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="ollama, openai, anthropic, watsonx, litellm or any of LiteLLM's. [default: ollama]",
        ),
    ] = None
    model: Annotated[str | None, Option(metavar="NAME", help="The model's name at the provider.")] = None
    base_url: Annotated[
        list[str] | None,
        Option(metavar="URL", help="The server's address; repeat for several servers of one model."),
    ] = None
    temperature: Annotated[
        str | None,
        Option(
            metavar="T", help="`none` leaves it out. [default: 0, unless the model is known to refuse it]"
        ),
    ] = None
    context_size: Annotated[
        int | None,
        Option(metavar="TOKENS", help="The model's context. [default: for Ollama, what the tasks need]"),
    ] = None
    max_output_tokens: Annotated[int | None, Option(metavar="TOKENS", help="The most in one reply.")] = None
    reasoning: Annotated[
        str | None, Option(metavar="LEVEL", help="off, on, or the provider's own level, such as low.")
    ] = None
    model_seed: Annotated[
        int | None, Option(metavar="N", help="Sampling seed. Each trial adds its number.")
    ] = None
    recover_text_calls: Annotated[
        bool, Option("--recover-text-calls", help="Run tool calls that the model writes as text.")
    ] = False
    extra_body: Annotated[
        str | None, Option(metavar="JSON", help="Further fields for every request, as a JSON object.")
    ] = None
    no_cache: Annotated[bool, Option("--no-cache", help="Neither read nor write the reply cache.")] = False
    key_variable: Annotated[
        str | None, Option(metavar="NAME", help="The environment variable that holds the key.")
    ] = None
    concurrency: Annotated[
        int | None, Option(metavar="N", help="The most tasks at once. [default: adapts to the server]")
    ] = None
    requests_per_minute: Annotated[
        float | None, Option(metavar="N", help="Stay under this request rate.")
    ] = None
    tokens_per_minute: Annotated[float | None, Option(metavar="N", help="Stay under this token rate.")] = None
    request_timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Ask again after this long. [default: adapts to the server]"),
    ] = None
    retries: Annotated[
        int | None, Option(metavar="N", help="Retries of a request that the server fails. [default: 14]")
    ] = None
    input_price: Annotated[
        float | None, Option(metavar="USD", help="The price of a million input tokens.")
    ] = None
    output_price: Annotated[
        float | None, Option(metavar="USD", help="The price of a million output tokens.")
    ] = None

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
