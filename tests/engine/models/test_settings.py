import os
from importlib.util import find_spec
from pathlib import Path

import msgspec
import pytest

from tests.support.asking import WEATHER, first_reply
from tests.support.model_server import ModelServer, raw, say
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.models import (
    ModelFailure,
    ModelSettings,
    ModelUnavailable,
    estimate_tokens,
    model,
    open_model,
    price_of,
    with_upstream_defaults,
)

pytestmark = pytest.mark.anyio
KEY = "sk-test/0123456789+abcdef"


def everything_cached():
    return b"".join(
        path.read_bytes() for path in Path(os.environ["VAKRA_CACHE"]).rglob("*") if path.is_file()
    )


def test_settings_survive_being_stored():
    settings = ModelSettings(provider=" OpenAI", base_urls="localhost:8000/v1/", temperature=1)
    assert (settings.label, settings.base_urls) == ("openai/gpt-5.4", ("http://localhost:8000/v1",))
    assert msgspec.json.decode(msgspec.json.encode(settings), type=ModelSettings) == settings


def test_only_what_changes_results_is_part_of_the_identity():
    assert (
        ModelSettings(concurrency=3, cache=False).identity() == ModelSettings(context_size=65_536).identity()
    )
    assert ModelSettings(recover_text_calls=True).identity() != ModelSettings().identity()


def test_the_extra_body_is_part_of_the_identity_only_where_it_is_given():
    assert "extra_body" not in ModelSettings(extra_body="{}").identity()
    assert ModelSettings(extra_body='{"b": 1, "a": 2}').identity()["extra_body"] == '{"a":2,"b":1}'


@pytest.mark.parametrize(
    ("name", "reasoning", "temperature"),
    [
        *(
            (name, None, 0)
            for name in ("gpt-4.1", "gpt-5.4-mini", "gpt-oss-120b", "claude-sonnet-4-5-20250929")
        ),
        *((name, None, None) for name in ("o3", "gpt-5", "gpt-5.6-terra", "gpt-6-sol", "claude-opus-4-7")),
        ("gpt-5.4", "high", None),
    ],
)
def test_the_default_temperature_is_one_that_the_model_takes(name, reasoning, temperature):
    settings = ModelSettings(provider="openai", model=name, reasoning=reasoning)
    assert (settings.temperature, with_upstream_defaults(settings).temperature) == (temperature, 0)


def test_upstreams_default_replaces_only_a_model_that_was_not_named():
    assert with_upstream_defaults(ModelSettings(provider="openai")).model == "gpt-4.1"
    named = ModelSettings(provider="openai", model=ModelSettings(provider="openai").model, temperature=None)
    assert with_upstream_defaults(named).identity() == named.identity()


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("gpu-box", "http://gpu-box:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ("::1", "http://[::1]:11434"),
        ("[::]:9", "http://[::1]:9"),
        ("'gpu-box/ollama'", "http://gpu-box:11434/ollama"),
        ("http://gpu-box", "http://gpu-box"),
        ("ollama.com", "https://ollama.com"),
    ],
)
def test_ollamas_address_is_read_as_its_own_client_reads_it(host, url):
    os.environ["OLLAMA_HOST"] = host
    assert ModelSettings().urls == (url,)


@pytest.mark.parametrize(
    "fields",
    [{"model": "gpt-oss:120b-cloud"}, {"model": "glm-5:cloud"}, {"base_urls": ("https://ollama.com",)}],
)
def test_ollamas_cloud_is_neither_local_nor_free(fields):
    assert (ModelSettings(**fields).is_local, price_of(ModelSettings(**fields))) == (False, None)


def test_a_local_ollama_needs_no_key():
    assert model._key(ModelSettings()) == ""


def test_workers_share_the_limits():
    each = ModelSettings(concurrency=3, requests_per_minute=600).share(4)
    assert (each.concurrency, each.requests_per_minute, each.tokens_per_minute) == (1, 150, None)


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"base_urls": ("ftp://user:hunter2@host",)}, "^'host' is not a server's address"),
        ({"base_urls": ("http://host:port",)}, "not a server's address"),
        ({"temperature": "hot"}, "temperature has a bad value. Expected `float"),
        ({"model": None}, "model has a bad value"),
        ({"provider": "openai."}, "Did you mean 'openai'"),
        ({"concurrency": 0}, "concurrency is 0"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"reasoning": "very high"}, "as the provider spells it"),
        ({"input_price": 1}, "both"),
        ({"extra_body": "{top_p: 1}"}, "--extra-body is not JSON"),
        ({"extra_body": "[1]"}, "not a JSON object"),
        ({"extra_body": "[" * 100_000}, "--extra-body is not JSON"),
        ({"extra_body": {"stream": True}}, "cannot set 'stream'"),
        ({"extra_body": {"options": {"num_ctx": 1}}}, "--context-size"),
        ({"extra_body": {"api_key": KEY}}, "cannot hold 'api_key'"),
        ({"provider": "groq"}, "--model"),
        ({"key_variable": KEY}, "never the key itself"),
    ],
)
def test_bad_settings_are_named(fields, says):
    with pytest.raises(VakraError, match=says):
        ModelSettings(**fields)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("provider", "url_variable", "key_variable"),
    [("openai", "OPENAI_BASE_URL", "OPENAI_API_KEY"), ("litellm", "LITELLM_BASE_URL", "LITELLM_API_KEY")],
)
async def test_the_address_and_key_come_from_dotenv(provider, url_variable, key_variable, encoding):
    with ModelServer() as server:
        text = f'{url_variable}={server.url}/v1\r\n\r\n# mine\r\nexport {key_variable}="{KEY}"\r\n'
        Path(".env").write_bytes(text.encode(encoding))
        settings = ModelSettings(provider=provider)
        model.load_environment()
        assert settings.urls == (f"{server.url}/v1",)
        await first_reply(settings)
    assert server.received[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("line", [f"MINE: {KEY}", f'MINE="{KEY}', f"MINE={KEY}\0", "'MINE='=1"])
def test_a_bad_line_of_dotenv_is_named_once_and_never_shown(line, caplog):
    Path(".env").write_text(f"BEFORE=1\n\n{line}\nAFTER=${{BEFORE}}2\n")
    model.load_environment()
    model.load_environment()
    assert (os.environ["AFTER"], os.environ.get("MINE")) == ("12", None)
    assert caplog.messages == [f"{Path('.env').absolute()}, line 3 is not used. Write it like NAME=value."]


async def test_the_environment_wins_over_dotenv():
    with ModelServer() as server, ModelServer() as other:
        Path(".env").write_text(f"OLLAMA_BASE_URL={other.url}\n")
        os.environ["OLLAMA_BASE_URL"] = server.url
        await first_reply(ModelSettings())
    assert (server.requests[0]["model"], other.received) == ("llama3.1:8b", [])


async def test_rits_takes_its_key_in_its_own_header():
    os.environ["RITS_API_KEY"] = KEY
    with ModelServer() as server:
        await first_reply(server.settings("rits"))
    assert server.received[0].headers["rits_api_key"] == KEY


@pytest.mark.parametrize(
    ("provider", "says"),
    [
        ("openai", "Set OPENAI_API_KEY"),
        ("anthropic", "Set ANTHROPIC_API_KEY"),
        ("litellm", "LITELLM_BASE_URL"),
    ],
)
def test_a_missing_key_or_address_is_named_before_anything_is_sent(provider, says):
    with pytest.raises(VakraError, match=says):
        model._key(ModelSettings(provider=provider))


async def test_a_key_that_the_server_echoes_is_not_kept():
    os.environ["OPENAI_API_KEY"] = KEY
    escaped = KEY.replace("/", "\\/")
    turns = {
        "reply": say(f"Your key is {KEY}"),
        "unparsed": raw(f'{{"error": "error parsing tool call for {escaped}"}}', 500),
        "refused": raw({"error": f"Incorrect API key provided: {KEY}"}, 401),
    }
    seen = []
    with ModelServer(respond=lambda body: turns[body["messages"][0]["content"]]) as server:
        async with open_model(server.settings(cache=True)) as opened:
            for question in turns:
                try:
                    seen.append(repr(await opened.ask(question)))
                except (ModelFailure, ModelUnavailable) as error:
                    seen.append(repr(error))
    assert all("[redacted]" in text and "0123456789" not in text for text in seen)
    assert b"[redacted]" in everything_cached()
    assert b"0123456789" not in everything_cached()


async def test_a_placeholder_key_does_not_damage_an_answer():
    os.environ["OPENAI_API_KEY"] = "none"
    with ModelServer(respond=lambda _: say("none")) as server:
        assert (await first_reply(server.settings())).text == "none"


async def test_credentials_in_an_address_are_sent_but_never_kept():
    with ModelServer(respond=lambda _: raw("no hunter2 or k3y-k3y-k3y here", 401)) as server:
        url = f"http://me:hunter2@127.0.0.1:{server.port}/v1?api-version=1&api_key=k3y-k3y-k3y"
        settings = server.settings(base_urls=(url,))
        with pytest.raises(ModelUnavailable, match=r"no \[redacted\] or \[redacted\] here") as error:
            await first_reply(settings)
    assert settings.base_urls == (f"{server.url}/v1?api-version=1",)
    assert "hunter2" not in str(error.value)
    assert server.received[0].path == "/v1/chat/completions?api-version=1&api_key=k3y-k3y-k3y"
    assert server.received[0].headers["authorization"] == "Basic bWU6aHVudGVyMg=="


@pytest.mark.skipif(not find_spec("litellm"), reason="needs the hosted extra")
def test_prices_come_from_the_user_then_the_table():

    listed = price_of(ModelSettings(provider="openai", model="gpt-4.1"))
    assert 0 < listed.cost(1000, 0, read=1000) < listed.cost(1000, 0) < listed.cost(0, 1000)
    given = price_of(ModelSettings(provider="openai", input_price=1, output_price=3))
    assert given.cost(1e6, 1e6) == pytest.approx(4)
    assert price_of(ModelSettings()).cost(1e6, 1e6) == 0
    assert price_of(ModelSettings(provider="openai", model="my-own")) is None


def test_token_estimates_count_tools_and_text():
    assert estimate_tokens((), "a" * 350) == 100
    assert 30 < estimate_tokens([WEATHER]) < 90
