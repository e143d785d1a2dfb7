"""How a run is named, and what a reader must know before trusting its score."""

from pathlib import PureWindowsPath

from vakra_engine.reports.wording import counted
from vakra_engine.store.info import RunInfo

BASELINES = {"oracle": "plays gold, not a model", "lexical": "matches words, not a model"}


def title_of(info: RunInfo) -> str:
    return " ".join(title_parts(info))


def title_parts(info: RunInfo) -> list[str]:
    """The run's label, then whatever must be said wherever the label is."""
    parts = [info.label]
    if what := BASELINES.get(info.agent):
        parts.append(f"({what})" if info.agent in info.label else f"({info.agent}: {what})")
    if info.faults and info.faults not in info.label:
        parts.append(f"with faults: {info.faults.replace(',', ', ')}")
    return parts


def rules_of(info: RunInfo) -> str:
    """The rules that gave the verdicts."""
    return info.scored_under or info.rules


def suite_name(root: str) -> str:
    """Its folder's name, with the parent's where that alone says nothing."""
    parts = PureWindowsPath(root).parts  # which splits at either kind of slash
    return "/".join(parts[-2:] if parts[-1:] == ("suite",) and len(parts) > 2 else parts[-1:])


def progress_warning(info: RunInfo, stored: int) -> str | None:
    if stored >= info.planned:
        return None
    progress = f"{stored:,} of {counted(info.planned, 'task')}"
    if info.stopped:
        return f"Stopped early ({info.stopped}), after {progress}. The figures cover only those."
    return f"Unfinished: {progress} so far. If it is no longer running, repeat its command to resume."
