"""Counts the prompt tokens that a server has to read, and finds how fast a model was in an earlier run."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct

from vakra_engine.data.helpers.cache import content_key, load_value, store_value
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.models import ModelSettings, estimate_tokens
from vakra_engine.runs.plan import RUNS_FOLDER
from vakra_engine.store.reader import RunReader, runs_in
from vakra_engine.store.records import PromptMessage, Trajectory, Usage
from vakra_engine.tool_runtime.protocol import Tool

_RUNS_REMEMBERED = 8
_TRAJECTORIES_READ = 200

Opening = list[Tool | PromptMessage]


def opening(tools: Sequence[Tool], prompt: Sequence[PromptMessage]) -> Opening:
    """The parts of a task's first request in the order of most chat templates: tools follow system text."""
    system = [message for message in prompt if message.role == "system"]
    return [*system, *tools, *(message for message in prompt if message.role != "system")]


def tokens_of(parts: Opening) -> int:
    tools = [part for part in parts if isinstance(part, Tool)]
    return estimate_tokens(tools, *(part.content for part in parts if isinstance(part, PromptMessage)))


def new_tokens(openings: Iterable[Opening]) -> int:
    """The tokens of these requests that a server must read, if it keeps only its last prompt."""
    total, last = 0, Opening()
    for parts in openings:
        differing = (at for at, (one, other) in enumerate(zip(parts, last, strict=False)) if one != other)
        total += tokens_of(parts[next(differing, min(len(parts), len(last))) :])
        last = parts
    return total


class ModelSpeed(Struct, frozen=True):
    """How long a model took in a run. Where its server does not time prompts, all is in `request_s`."""

    run: str
    new_token_s: float
    request_s: float
    at_once: float  # the requests that were under way, on average

    def seconds(self, new_tokens: int, requests: int) -> float:
        return (new_tokens * self.new_token_s + requests * self.request_s) / self.at_once


def remember_run(model: ModelSettings, folder: Path, at_once: float) -> None:
    """Note in the cache where a model has run, so that its speed is found wherever the run was stored."""
    name, runs = str(folder.resolve()), _remembered(model)
    runs.pop(name, None)
    newest_first = {name: max(1.0, at_once)} | dict(islice(runs.items(), _RUNS_REMEMBERED - 1))
    store_value("speeds", _key(model), newest_first)


def measured_speed(model: ModelSettings) -> ModelSpeed | None:
    """The model's speed in its latest run, of those that the cache knows, or else of those under `runs/`."""
    runs = _remembered(model)
    for folder in runs_in(RUNS_FOLDER):
        runs.setdefault(str(folder.resolve()), 1.0)
    for name, at_once in runs.items():
        with suppress(VakraError), RunReader(Path(name)) as reader:
            used = reader.info.settings.model
            wanted = (model.provider, model.model, model.reasoning)
            if used and (used.provider, used.model, used.reasoning) == wanted:
                trajectories = list(islice(filter(_was_timed, reader.trajectories()), _TRAJECTORIES_READ))
                if trajectories:
                    return _speed(reader, trajectories, at_once)
    return None


def _remembered(model: ModelSettings) -> dict[str, float]:
    return load_value("speeds", _key(model), dict[str, float]) or {}


def _key(model: ModelSettings) -> str:
    return content_key("runs of a model", 1, model.label)


def _was_timed(trajectory: Trajectory) -> bool:
    return bool(trajectory.turns) and all(turn.latency_s and not turn.cached for turn in trajectory.turns)


def _speed(reader: RunReader, trajectories: list[Trajectory], at_once: float) -> ModelSpeed:
    turns = [turn for trajectory in trajectories for turn in trajectory.turns]
    usage = sum((turn.usage for turn in turns), Usage())
    read = _tokens_read(reader, trajectories, usage) if usage.prompt_s else 0
    prompt_s = usage.prompt_s if read else 0.0
    rest_s = max(0.0, sum(turn.latency_s for turn in turns) - prompt_s)
    return ModelSpeed(str(reader.folder), prompt_s / max(1, read), rest_s / len(turns), at_once)


def _tokens_read(reader: RunReader, trajectories: list[Trajectory], usage: Usage) -> float:
    """The tokens that the server read, counted as an estimate counts them, not by the model's tokenizer."""
    openings, in_results, in_requests = [], 0, 0
    for trajectory in sorted(trajectories, key=lambda each: each.key):
        if shown := reader.shown(trajectory.key, trajectory.trial):
            openings.append(parts := opening(shown.tools, shown.prompt))
            in_results += estimate_tokens((), *(step.response for step in trajectory.steps))
            in_requests += tokens_of(parts) * len(trajectory.turns)
    if usage.cached_tokens and usage.input_tokens:
        return (in_requests + in_results) * (1 - usage.cached_tokens / usage.input_tokens)
    return new_tokens(openings) + in_results  # Ollama may not say what it had cached
