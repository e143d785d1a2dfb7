"""A real Ollama on loopback, with a model small enough for one core. It tests the wire, never accuracy."""

import os
import shutil
import socket
import subprocess
import time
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
        modelfile = self.folder / "Modelfile"
        modelfile.write_text(
            Template(_MODELFILE).substitute(source=source or self.model, examples=shown, call=_CALL)
        )
        command = [self.program, "create", name, "-f", modelfile]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return name

    def settings(self, **overrides):
        defaults = {"model": self.model, "base_urls": (self.url,), "context_size": 2048, "cache": False}
        return ModelSettings(**defaults | overrides)

    def get(self, path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + path) as reply:
            return reply.read()


@contextmanager
def serve_ollama(folder):
    from huggingface_hub import hf_hub_download

    program = os.environ.get("VAKRA_OLLAMA") or shutil.which("ollama")
    if not program:
        pytest.fail("Install Ollama, and put it on PATH or name the program in VAKRA_OLLAMA.")
    weights = folder / "weights"
    weights.mkdir()
    for name in _FILES:
        shutil.copy(hf_hub_download(WEIGHTS, name), weights / name)  # Ollama refuses the hub cache's links
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        server = Ollama(f"http://127.0.0.1:{probe.getsockname()[1]}", program, folder)
    with (
        (folder / "ollama.log").open("w") as log,
        subprocess.Popen([program, "serve"], env=server.environment, stdout=log, stderr=log) as process,
    ):
        try:
            _wait_until_listening(server, process)
            server.create(server.model, WEATHER_EXAMPLES, source=weights)
            server.create(server.second_model, [])
            yield server
        finally:
            process.terminate()
    shutil.rmtree(weights)
    shutil.rmtree(folder / "models")


def _wait_until_listening(server, process):
    for _ in range(600):
        assert process.poll() is None, (server.folder / "ollama.log").read_text()
        try:
            server.get("/api/version")
        except OSError:
            time.sleep(0.1)
        else:
            return
    pytest.fail("Ollama did not start in a minute.")


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    with serve_ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server
