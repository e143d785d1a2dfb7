"""Decides whether a stored run may be continued."""

from pathlib import Path
from typing import Any

from msgspec import structs

from vakra_engine.data.errors import VakraError
from vakra_engine.store.info import RunInfo

_NEXT_STEP = "Choose another --output, or delete run.sqlite there to start again."


def resumed(stored: RunInfo, asked: RunInfo, folder: Path) -> RunInfo:
    """The info of the continued run. Results of different settings or data are never mixed."""
    before, now = _identity(stored), _identity(asked)
    if changes := [
        f"{name}: {before.get(name)!r} there, {now.get(name)!r} now"
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    ]:
        shown = "; ".join(changes[:4]) + ("; ..." if len(changes) > 4 else "")
        raise VakraError(f"{folder} holds a run with other settings ({shown}).", _NEXT_STEP)
    if stored.scored_under not in (None, stored.rules):
        raise VakraError(
            f"The run in {folder} was scored again under the {stored.scored_under} rules.",
            f"To resume it, first run `vakra score {folder} --rules {stored.rules}`.",
        )
    for part, digest in asked.suite_digests.items():
        if stored.suite_digests.get(part, digest) != digest:
            capability_id, _, domain = part.partition("/")
            raise VakraError(
                f"The tasks, gold or database of {domain!r} (capability {capability_id}) have changed "
                f"since the run in {folder} began.",
                _NEXT_STEP,
            )
    digests = {**stored.suite_digests, **asked.suite_digests}
    return structs.replace(asked, suite_digests=digests, versions=stored.versions, created=stored.created)


def _identity(info: RunInfo) -> dict[str, Any]:
    named = ("agent", "provider", "model", "rules", "split", "faults", "fault_seed")
    return {name: getattr(info, name) for name in named} | _flattened(info.settings)


def _flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
