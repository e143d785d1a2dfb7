"""Finds the price of a model's tokens, in the settings or in the table that LiteLLM ships."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec
from msgspec import Struct

from vakra_engine.models.protocol import wire
from vakra_engine.models.providers import provider_named
from vakra_engine.models.settings import ModelSettings


class Price(Struct, frozen=True):
    """US dollars for one token."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def cost(self, input_tokens: float, output_tokens: float, read: int = 0, written: int = 0) -> float:
        """Price a request. `read` and `written` count its input tokens from and to the provider's cache."""
        plain = max(0, input_tokens - read - written)
        return (
            plain * self.input
            + read * self.cache_read
            + written * self.cache_write
            + output_tokens * self.output
        )


def price_of(settings: ModelSettings) -> Price | None:
    """Return the model's price, or None if it is unknown. A local model is free."""
    if settings.input_price is not None and settings.output_price is not None:
        each = settings.input_price / 1e6
        return Price(each, settings.output_price / 1e6, each, each)
    if settings.is_local:
        return Price(0.0, 0.0, 0.0, 0.0)
    if provider_named(settings.provider).client == "ollama":
        return None  # Ollama's cloud is paid for, though LiteLLM lists it as free
    price = _listed_price(settings.provider, settings.model)
    # A router such as `openrouter/auto` is listed at 0, and charges what the model that it picks does.
    return None if settings.model.endswith("auto") and price and not price.output else price


@cache
def _listed_price(provider: str, model: str) -> Price | None:
    # Read as a file, because importing LiteLLM takes seconds.
    package = find_spec("litellm")
    path = (
        Path(package.origin).with_name("model_prices_and_context_window_backup.json")
        if package and package.origin
        else None
    )
    if path is None or not path.is_file():
        return None
    table = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
    for name in (f"{provider}/{model}", model):
        entry = wire.mapping(msgspec.json.decode(table[name])) if name in table else {}
        sold_here = wire.text(entry.get("litellm_provider")).startswith(provider)
        if sold_here and "input_cost_per_token" in entry and "output_cost_per_token" in entry:
            each = entry["input_cost_per_token"]
            return Price(
                each,
                entry["output_cost_per_token"],
                entry.get("cache_read_input_token_cost") or each,
                entry.get("cache_creation_input_token_cost") or each,
            )
    return None
