import os

import pytest

from vakra_engine.models.providers import PROVIDERS
from vakra_engine.models.scheduling import dispatch


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test sees the user's keys, addresses or `.env`, and none leaves its own behind."""

    before = dict(os.environ)
    for provider in PROVIDERS.values():
        for variable in (provider.key_variable, provider.url_variable):
            os.environ.pop(variable, None)
    os.environ.pop("OLLAMA_HOST", None)
    os.environ["VAKRA_CACHE"] = str(tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(dispatch.random, "uniform", lambda low, high: 0.001)


@pytest.fixture(params=["ollama", "openai"])
def provider(request):
    return request.param
