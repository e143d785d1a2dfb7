"""Writes runs as JSON Lines for training: whole conversations, or pairs of a pass and a failure."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.outputs import open_output
from vakra_engine.data.records import TaskKey
from vakra_engine.models.protocol import wire
from vakra_engine.reports.conversations import Chat, NotWhole, chat_of
from vakra_engine.reports.results import StoredResult, read_results
from vakra_engine.reports.wording import BASELINES, CAUSES, counted
from vakra_engine.store.info import RunInfo
from vakra_engine.store.reader import RunReader

LICENCE_NOTE = (
    "The suite's licence follows this data, which holds its questions, tools and results. "
    "VAKRA's data and prompts are CC BY-NC-SA 4.0: no commercial use, and share alike."
)
# JSON allows these in a string, but many readers of lines would split there.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")

Runs = Path | str | Sequence[Path | str]


class TrainingExport(Struct, frozen=True):
    file: str
    lines: int
    licence: str
    warnings: tuple[str, ...]


class _Trial(NamedTuple):
    result: StoredResult
    chat: Chat


def export_chat(
    runs: Runs,
    output: Path | str,
    *,
    verdicts: Collection[str] = (),
    trial: int | None = None,
    object_arguments: bool = False,
) -> TrainingExport:
    """Write each trial as a line with `messages` and `tools`, as its model saw them.

    Args:
        verdicts: Only trials with one of these verdicts, such as `["pass"]`. By default, all.
        trial: Only this trial of each task, counting from 0. By default, all.
        object_arguments: Write a call's arguments as an object, where OpenAI's format has JSON text.
    """
    source = _Source(runs, verdicts, object_arguments)
    lines = (
        {"messages": [*chat.prompt, *chat.replies], "tools": chat.tools, **_key_fields(result.key)}
        | {"trial": result.trial, "verdict": result.verdict, "cause": result.cause}
        for result, chat in source.trials()
        if trial in (None, result.trial)
    )
    wanted = "conversation" + (" that matches --verdict and --trial" if verdicts or trial is not None else "")
    return source.write(lines, Path(output), wanted, "`vakra report` shows what a run holds.")


def export_preferences(runs: Runs, output: Path | str, *, object_arguments: bool = False) -> TrainingExport:
    """Write lines of `prompt`, `chosen`, `rejected` and `tools`, from a task's passing and failing trials.

    Each distinct failure is paired once. The two trials may be of different runs, if both were given
    the same prompt and tools.
    """
    source = _Source(runs, ("pass", "fail"), object_arguments)
    tasks = groupby(source.trials(), lambda trial: trial.result.key)
    lines = chain.from_iterable(_pairs(list(trials), source.left_out) for _, trials in tasks)
    next_step = "Run with --trials 4 --temperature 0.8, or give several runs of the same tasks and prompts."
    return source.write(lines, Path(output), "task with both a passing and a failing trial", next_step)


class _Source:
    """The conversations of some runs, in the order of their tasks, and a count of those left out."""

    def __init__(self, runs: Runs, verdicts: Collection[str], object_arguments: bool) -> None:
        folders = [Path(runs)] if isinstance(runs, Path | str) else [Path(run) for run in runs]
        if not folders:
            raise VakraError("There is no run to export.", "Give a run's folder.")
        self._infos = {folder: _exportable(folder) for folder in folders}
        self._results = {folder: read_results(folder, verdicts=verdicts) for folder in folders}
        self._object_arguments = object_arguments
        self.left_out: Counter[str] = Counter()  # by reason

    def trials(self) -> Iterator[_Trial]:
        return heapq.merge(*map(self._trials_of, self._infos), key=lambda trial: trial.result.key)

    def write(
        self, lines: Iterable[dict[str, Any]], output: Path, wanted: str, next_step: str
    ) -> TrainingExport:
        count = 0
        with open_output(output) as stream:
            for line in lines:
                text = wire.encode(line).decode()
                for character in _LINE_BREAKS:
                    text = text.replace(character, f"\\u{ord(character):04x}")
                stream.write(f"{text}\n")
                count += 1
            if not count:
                problem = f"There is no {wanted} in {', '.join(map(str, self._infos))}."
                raise VakraError(" ".join([problem, *self._omissions()]), next_step)
        return TrainingExport(str(output), count, LICENCE_NOTE, (*self._omissions(), *self._caveats()))

    def _trials_of(self, folder: Path) -> Iterator[_Trial]:
        for result in self._results[folder]:
            try:
                chat = chat_of(result, self._infos[folder], object_arguments=self._object_arguments)
            except NotWhole as reason:
                self.left_out[str(reason)] += 1
            else:
                yield _Trial(result, chat)

    def _omissions(self) -> list[str]:
        return [f"Left out {counted(count, 'trial')}, because {why}." for why, count in self.left_out.items()]

    def _caveats(self) -> Iterator[str]:
        for folder, info in self._infos.items():
            if info.agent not in ("react", *BASELINES):
                yield (
                    f"{folder} is a run of your own agent. Its conversations have the prompt and tools that "
                    "the engine gave it, which may not be what it sent to its model."
                )


def _exportable(folder: Path) -> RunInfo:
    with RunReader(folder) as reader:
        if reader.info.agent == "imported":
            raise VakraError(
                f"The run in {folder} was imported from prediction files, which hold no prompts or results.",
                "Export a run made with `vakra run`.",
            )
        if reader.format < 2:
            raise VakraError(
                f"The run in {folder} has run format 1, which did not store prompts and tools.",
                "Run it again with a new --output, and export that.",
            )
        return reader.info


def _pairs(trials: Sequence[_Trial], left_out: Counter[str]) -> Iterator[dict[str, Any]]:
    passes = _distinct(trial for trial in trials if trial.result.verdict == "pass")
    failures = _distinct(trial for trial in trials if trial.result.verdict == "fail")
    for index, (result, chat) in enumerate(failures if passes else ()):
        alike = [
            each
            for each in passes
            if (each.chat.prompt, each.chat.tools) == (chat.prompt, chat.tools) and each.chat != chat
        ]
        if result.cause and CAUSES[result.cause].whose != "agent":
            left_out["the failure was not the agent's"] += 1
        elif not alike:
            left_out["the passing trials had another prompt or other tools"] += 1
        else:
            chosen = alike[index % len(alike)]
            yield {
                "prompt": chat.prompt,
                "chosen": chosen.chat.replies,
                "rejected": chat.replies,
                "tools": chat.tools,
                **_key_fields(result.key),
                "chosen_trial": chosen.result.trial,
                "rejected_trial": result.trial,
                "cause": result.cause,
            }


def _distinct(trials: Iterable[_Trial]) -> list[_Trial]:
    kept: list[_Trial] = []
    for trial in trials:
        if all(trial.chat != each.chat for each in kept):
            kept.append(trial)
    return kept


def _key_fields(key: TaskKey) -> dict[str, Any]:
    return {"capability_id": key.capability_id, "domain": key.domain, "uuid": key.uuid}
