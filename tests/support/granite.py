"""Granite 4.0 350M, which can pass real tasks on one core, on a real Ollama and a real llama.cpp.

`VAKRA_GRANITE` names a ready GGUF file. Otherwise the model is downloaded and converted once, into `.tools/`.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.ollama import empty_ollama, find_program, free_port, serving
from vakra_engine.models import ModelSettings

WEIGHTS = "ibm-granite/granite-4.0-350m"
MODEL = "granite"
_FILES = ("config.json", "model.safetensors", "tokenizer.json", "chat_template.jinja")
_CONVERTED = Path(__file__).resolve().parents[2] / ".tools" / "granite.gguf"


class GraniteServer(NamedTuple):
    provider: str
    url: str

    @property
    def flags(self):
        return ["--provider", self.provider, "--model", MODEL, "--base-url", self.url]

    def settings(self, **overrides):
        own = {"provider": self.provider, "model": MODEL, "base_urls": (self.url,), "cache": False}
        return ModelSettings(**own | overrides)


@contextmanager
def serve_llama_cpp(model_file, folder, context_size):
    """Start llama.cpp with one slot. It listens before the model has loaded."""
    port = free_port()
    command = [find_program("llama-server", "VAKRA_LLAMA_SERVER"), "-m", model_file, "--jinja"]
    command += ["--host", "127.0.0.1", "--port", str(port), "-t", "1", "-np", "1", "-c", str(context_size)]
    with serving(command, f"http://127.0.0.1:{port}/health", folder / "llama.log"):
        yield GraniteServer("openai", f"http://127.0.0.1:{port}/v1")


@pytest.fixture(scope="session")
def granite_file(shared):
    if given := os.environ.get("VAKRA_GRANITE"):
        return Path(given).resolve(strict=True)
    if not _CONVERTED.is_file():
        from huggingface_hub import hf_hub_download

        paths = [hf_hub_download(WEIGHTS, name) for name in _FILES]
        _CONVERTED.parent.mkdir(exist_ok=True)
        partial = _CONVERTED.with_suffix(".partial")
        subprocess.run(
            [sys.executable, shared / "granite_gguf.py", Path(paths[0]).parent, partial], check=True
        )
        partial.rename(_CONVERTED)
    return _CONVERTED


@pytest.fixture(scope="session")
def granite_ollama(granite_file, shared, tmp_path_factory):
    modelfile = (shared / "granite.Modelfile").read_text().replace("./granite.gguf", f'"{granite_file}"')
    with empty_ollama(tmp_path_factory.mktemp("granite-ollama")) as ollama:
        ollama.create_from(MODEL, modelfile)
        yield GraniteServer("ollama", ollama.url)


@pytest.fixture(scope="session")
def granite_llama_cpp(granite_file, tmp_path_factory):
    with serve_llama_cpp(granite_file, tmp_path_factory.mktemp("granite-llama"), 24_576) as server:
        yield server
