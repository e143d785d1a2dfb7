"""Each provider's defaults and limits. One that is not listed here is passed to LiteLLM by name."""

import re
from typing import Literal

from msgspec import Struct


class Provider(Struct, frozen=True, kw_only=True):
    client: Literal["ollama", "openai", "litellm"]
    default_model: str = ""
    upstream_model: str = ""  # upstream's default, where the provider has retired it or set the date
    default_url: str = ""
    url_variable: str = ""
    key_variable: str = ""
    key_header: str = ""  # the header for the key, if it is not sent as a bearer token
    context_size: int | None = None
    max_output_tokens: int | None = None
    timeout_variable: str = ""
    # These two hold only at the provider's own address.
    max_tools: int | None = None
    output_limit_field: str = "max_tokens"
    # These two are for LiteLLM.
    scope_variables: dict[str, str] = {}  # LiteLLM argument -> variable; one of them must be set
    marks_cached_prefix: bool = False  # the provider caches a prompt only up to a mark


# Variables and sizes are upstream's, and so are the default models that are still served.
PROVIDERS = {
    "ollama": Provider(
        client="ollama",
        default_model="llama3.1:8b",
        default_url="http://localhost:11434",
        url_variable="OLLAMA_BASE_URL",
        key_variable="OLLAMA_API_KEY",
        context_size=65_536,
    ),
    "openai": Provider(
        client="openai",
        default_model="gpt-5.4",
        upstream_model="gpt-4.1",
        default_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variable="OPENAI_API_KEY",
        max_tools=128,
        # OpenAI's reasoning models refuse the older name, and many compatible servers ignore this one.
        output_limit_field="max_completion_tokens",
    ),
    "anthropic": Provider(
        client="litellm",
        default_model="claude-sonnet-4-6",
        upstream_model="claude-3-5-sonnet-20241022",
        default_url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variable="ANTHROPIC_API_KEY",
        marks_cached_prefix=True,
    ),
    "watsonx": Provider(
        client="litellm",
        default_model="openai/gpt-oss-120b",
        default_url="https://us-south.ml.cloud.ibm.com",
        url_variable="WATSONX_URL",
        key_variable="WATSONX_APIKEY",
        max_output_tokens=4096,
        max_tools=128,
        scope_variables={"project_id": "WATSONX_PROJECT_ID", "space_id": "WATSONX_SPACE_ID"},
    ),
    # A LiteLLM proxy, which speaks OpenAI's protocol.
    "litellm": Provider(
        client="openai",
        default_model="GCP/gemini-3.5-flash",
        upstream_model="GCP/gemini-2.0-flash",
        url_variable="LITELLM_BASE_URL",
        key_variable="LITELLM_API_KEY",
    ),
    "rits": Provider(
        client="openai",
        default_model="llama-3-3-70b-instruct",
        key_variable="RITS_API_KEY",
        key_header="RITS_API_KEY",
        timeout_variable="RITS_REQUEST_TIMEOUT_SECONDS",
    ),
}
_THROUGH_LITELLM = Provider(client="litellm", max_tools=128)
# Models that refuse a temperature: always, and only while they reason.
_FIXED_TEMPERATURE = re.compile(
    r"(^|[/.])(o\d(-|$)|gpt-[5-9](?!\.[124](-mini|-nano)?(-20[\d-]+)?$|-chat)"
    r"|claude-([a-z]+-(4[-.][7-9]|[5-9])\b|mythos))"
)
_FIXED_WHILE_REASONING = re.compile(r"(^|[/.])(gpt-5|claude-)")


def provider_named(name: str) -> Provider:
    return PROVIDERS.get(name, _THROUGH_LITELLM)


def default_temperature(model: str, reasoning: str | None) -> float | None:
    """Return 0, or None for a model that is known to refuse a temperature."""
    name, reasons = model.lower(), reasoning not in (None, "off", "none")
    return (
        None if _FIXED_TEMPERATURE.search(name) or (reasons and _FIXED_WHILE_REASONING.search(name)) else 0.0
    )
