"""The flags that choose a model, shared by every command that asks one."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from vakra_engine.models.settings import ModelSettings


def _flag(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    """Each field is a flag, through `spread_flags`. None leaves the setting at its default."""

    provider: Annotated[
        str | None,
        _flag("ollama (default), openai, anthropic, watsonx, litellm, or any provider that LiteLLM knows."),
    ] = None
    model: Annotated[str | None, _flag("The model's name at the provider.")] = None
    base_url: Annotated[
        list[str] | None,
        _flag("The server's address. Repeat it for several servers of one model.", metavar="URL"),
    ] = None
    temperature: Annotated[float | None, _flag("Sampling temperature (default 0).")] = None
    context_size: Annotated[int | None, _flag("Context in tokens (Ollama's default: 65536).")] = None
    max_output_tokens: Annotated[int | None, _flag("The most tokens in one reply.")] = None
    reasoning: Annotated[str | None, _flag("off, on, low, medium or high.", metavar="LEVEL")] = None
    model_seed: Annotated[int | None, _flag("Sampling seed. Each trial adds its number.")] = None
    recover_text_calls: Annotated[
        bool, _flag("Run tool calls that the model writes as text.", "--recover-text-calls")
    ] = False
    no_cache: Annotated[bool, _flag("Neither read nor write the reply cache.", "--no-cache")] = False
    key_variable: Annotated[
        str | None, _flag("The environment variable that holds the key.", metavar="NAME")
    ] = None
    concurrency: Annotated[int | None, _flag("How many at once (default: adapts to the server).")] = None
    requests_per_minute: Annotated[float | None, _flag("Stay under this request rate.")] = None
    tokens_per_minute: Annotated[float | None, _flag("Stay under this token rate.")] = None
    request_timeout: Annotated[
        float | None, _flag("Ask again after this long (default: adapts).", metavar="SECONDS")
    ] = None
    retries: Annotated[int | None, _flag("Retries of a request that the server fails (default 14).")] = None
    input_price: Annotated[float | None, _flag("US dollars for a million input tokens.")] = None
    output_price: Annotated[float | None, _flag("US dollars for a million output tokens.")] = None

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
        return {name: value for name, value in values.items() if value is not None}

    def settings(self, **overrides: Any) -> "ModelSettings":
        from vakra_engine.models import ModelSettings, load_environment

        load_environment()
        return ModelSettings(**self.given() | overrides)
