"""The flags that choose a model, shared by every command that asks one."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from vakra_engine.models.settings import ModelSettings


def _model(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False, rich_help_panel="Model")


def _server(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(
        *names, help=text, metavar=metavar, show_default=False, rich_help_panel="Model server"
    )


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    """Each field is a flag. None leaves the setting at its default."""

    provider: Annotated[
        str | None,
        _model("ollama (default), openai, anthropic, watsonx, litellm, or any provider that LiteLLM knows."),
    ] = None
    model: Annotated[str | None, _model("The model's name at the provider.")] = None
    base_url: Annotated[
        list[str] | None,
        _model("The server's address. Repeat it for several servers of one model.", metavar="URL"),
    ] = None
    temperature: Annotated[float | None, _model("Sampling temperature (default 0).")] = None
    context_size: Annotated[int | None, _model("Context in tokens (Ollama's default: 65536).")] = None
    max_output_tokens: Annotated[int | None, _model("The most tokens in one reply.")] = None
    reasoning: Annotated[str | None, _model("off, on, low, medium or high.", metavar="LEVEL")] = None
    model_seed: Annotated[int | None, _model("Sampling seed. Each trial adds its number.")] = None
    recover_text_calls: Annotated[
        bool, _model("Run tool calls that the model writes as text.", "--recover-text-calls")
    ] = False
    no_cache: Annotated[bool, _model("Neither read nor write the reply cache.", "--no-cache")] = False
    key_variable: Annotated[
        str | None, _server("The environment variable that holds the key.", metavar="NAME")
    ] = None
    concurrency: Annotated[int | None, _server("How many at once (default: adapts to the server).")] = None
    requests_per_minute: Annotated[float | None, _server("Stay under this request rate.")] = None
    tokens_per_minute: Annotated[float | None, _server("Stay under this token rate.")] = None
    request_timeout: Annotated[
        float | None, _server("Ask again after this long (default: adapts).", metavar="SECONDS")
    ] = None
    retries: Annotated[int | None, _server("Retries of a request that the server fails (default 14).")] = None
    input_price: Annotated[float | None, _server("US dollars for a million input tokens.")] = None
    output_price: Annotated[float | None, _server("US dollars for a million output tokens.")] = None

    @property
    def chosen(self) -> bool:
        """Whether the user named a provider, a model or a server."""
        return bool(self.provider or self.model or self.base_url)

    def settings(self, **overrides: Any) -> "ModelSettings":
        from vakra_engine.models.credentials import load_environment
        from vakra_engine.models.settings import ModelSettings

        load_environment()
        values = dataclasses.asdict(self)
        values["base_urls"] = tuple(values.pop("base_url") or ())
        values["seed"] = values.pop("model_seed")
        values["cache"] = not values.pop("no_cache")
        values["request_timeout_s"] = values.pop("request_timeout")
        return ModelSettings(
            **{name: value for name, value in (values | overrides).items() if value is not None}
        )


def with_model_flags(*, omit: Collection[str] = ()) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Spread a command's `ModelFlags` parameter into flags, since Typer has no groups of options."""

    def spread(command: Callable[..., None]) -> Callable[..., None]:
        own = inspect.signature(command, eval_str=True).parameters
        group = next(name for name, parameter in own.items() if parameter.annotation is ModelFlags)
        flags = {
            name: each for name, each in inspect.signature(ModelFlags).parameters.items() if name not in omit
        }

        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            chosen = ModelFlags(**{name: arguments.pop(name) for name in flags})
            command(**arguments, **{group: chosen})

        kept = [parameter for name, parameter in own.items() if name != group]
        parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (*kept, *flags.values())]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return spread
