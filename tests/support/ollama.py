"""A real Ollama on loopback, with a model small enough for one core. It tests the wire, never accuracy."""

import os
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from string import Template
from typing import NamedTuple

import pytest

from vakra_engine.models import ModelSettings

WEIGHTS = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
# The model's own template has no tools. Shown whole schemas, it copies them into its arguments.
_MODELFILE = '''FROM $source
TEMPLATE """<|im_start|>system
{{ range .Tools }}{{ .Function.Name }}: {{ .Function.Description }}
{{ end }}{{ .System }}<|im_end|>
$examples{{ range .Messages }}{{ if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ if .ToolCalls }}{{ range .ToolCalls }}$call{{ end }}{{ else }}{{ .Content }}{{ end }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
Result: {{ .Content }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER num_predict 64
PARAMETER num_thread 1
'''
_CALL = '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}'
WEATHER_EXAMPLES = [
    (f"What is the weather in {city}?", f'{{"name": "get_weather", "arguments": {{"city": "{city}"}}}}')
    for city in ("Oslo", "Lima")
]


class Ollama(NamedTuple):
    url: str
    program: str
    folder: Path
    model: str = "smol-tools"
    second_model: str = "smol-plain"

    @property
    def environment(self):
        own = {
            "OLLAMA_HOST": self.url,
            "OLLAMA_MODELS": str(self.folder / "models"),
            "HOME": str(self.folder),
        }
        return {**os.environ, **own, "OLLAMA_NO_CLOUD": "1", "OLLAMA_NUM_PARALLEL": "1"}

    def create(self, name, examples, source=None):
        """A model that is shown these questions and replies first. Without some, it calls no tool."""
        shown = "".join(
            f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{reply}<|im_end|>\n"
            for question, reply in examples
        )
        text = Template(_MODELFILE).substitute(source=source or self.model, examples=shown, call=_CALL)
        return self.create_from(name, text)

    def create_from(self, name, modelfile_text):
        modelfile = self.folder / "Modelfile"
        modelfile.write_text(modelfile_text)
        command = [self.program, "create", name, "-f", modelfile]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return name

    def settings(self, **overrides):
        defaults = {"model": self.model, "base_urls": (self.url,), "context_size": 2048, "cache": False}
        return ModelSettings(**defaults | overrides)

    def get(self, path):
        return get(self.url + path)


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read()


def find_program(name, variable):
    program = os.environ.get(variable) or shutil.which(name)
    if not program:
        pytest.fail(f"Install {name}, and put it on PATH or name the program in {variable}.")
    return program


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, url, log_path, environment=None):
    """Run a server's program, from when `url` gives any HTTP status until the block ends."""
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            _wait_until_listening(url, process, log_path)
            yield
        finally:
            process.terminate()


def _wait_until_listening(url, process, log_path):
    for _ in range(600):
        assert process.poll() is None, log_path.read_text()
        try:
            get(url)
        except urllib.error.HTTPError as status:
            status.close()
            return
        except OSError:
            time.sleep(0.1)
        else:
            return
    pytest.fail(f"Nothing listens at {url} after a minute.")


@contextmanager
def empty_ollama(folder):
    server = Ollama(f"http://127.0.0.1:{free_port()}", find_program("ollama", "VAKRA_OLLAMA"), folder)
    command = [server.program, "serve"]
    with serving(command, f"{server.url}/api/version", folder / "ollama.log", server.environment):
        yield server
    shutil.rmtree(folder / "models")


@contextmanager
def serve_ollama(folder):
    from huggingface_hub import hf_hub_download

    weights = folder / "weights"
    weights.mkdir()
    for name in _FILES:
        shutil.copy(hf_hub_download(WEIGHTS, name), weights / name)  # Ollama refuses the hub cache's links
    with empty_ollama(folder) as server:
        server.create(server.model, WEATHER_EXAMPLES, source=weights)
        server.create(server.second_model, [])
        yield server
    shutil.rmtree(weights)


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    with serve_ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server
