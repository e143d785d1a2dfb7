"""Reads the prediction files that upstream's runner writes."""

import re
from collections.abc import Iterator
from pathlib import Path

from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.data.helpers.files import json_files
from vakra_engine.data.published import parse_prediction
from vakra_engine.data.record_file import RecordFile
from vakra_engine.data.records import Prediction, TaskKey

_CAPABILITY_FOLDER = re.compile(r"capability_([1-4])(?!\d)", re.IGNORECASE)


def capability_paths(path: Path, capability_id: int | None) -> dict[int, Path]:
    """Where each capability's predictions are: in `path`, or in its `capability_<N>...` folders.

    `vakra export` and upstream's runner both name their folders so. With `capability_id`, only that one.
    """
    if path.suffix.lower() == ".zip":
        raise VakraError(f"{path} is an archive.", "Unpack it, and give the folder.")
    if not path.exists():
        raise _no_predictions(path)
    found: dict[int, Path] = {}
    folders = sorted(filter(_capability_of, path.iterdir())) if path.is_dir() else []
    for folder in folders:
        number = _capability_of(folder)
        if number and capability_id in (None, number) and found.setdefault(number, folder) != folder:
            raise VakraError(
                f"{found[number]} and {folder} both hold capability {number}.", "Give one of them."
            )
    if found:
        return found
    if folders and not json_files(path):
        raise VakraError(f"{path} has no folder of capability {capability_id}.", "Leave out the capability.")
    folder = path.resolve() if path.is_dir() else path.resolve().parent
    if number := capability_id or _capability_of(folder):
        return {number: path}
    raise VakraError(
        f"The prediction files in {path} do not say their capability.",
        "Add --capability_id N, or give the folder that `vakra export` wrote.",
    )


def _capability_of(folder: Path) -> int | None:
    named = _CAPABILITY_FOLDER.match(folder.name)
    return int(named[1]) if named and folder.is_dir() else None


def _no_predictions(path: Path) -> VakraError:
    return VakraError(f"There are no predictions at {path}.", "Give a folder of <domain>.json files.")


def prediction_files(path: Path) -> list[Path]:
    """`path` itself, or a folder's `<domain>.json` files without the logs and results kept beside them."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise _no_predictions(path)
    stems = ((file, file.stem.lower()) for file in json_files(path))
    files = [file for file, stem in stems if not stem.endswith("_tools") and stem != "results"]
    if not files:
        raise VakraError(f"{path} holds no prediction files.", "Give a folder of <domain>.json files.")
    return files


def read_predictions(path: Path, capability_id: int) -> Iterator[Prediction]:
    """Every prediction in a file or folder. Two different predictions for one task are refused."""
    places: dict[TaskKey, str] = {}
    for file in prediction_files(path):
        records = RecordFile(file, capability_id, parse_prediction)
        for key in records.task_keys():
            if key in places:
                raise VakraError(
                    f"{records.place(key)}: duplicate uuid {key.uuid!r}, also at {places[key]}.",
                    "Remove one of the two.",
                )
            places[key] = records.place(key)
            try:
                prediction = records.read(key)
            except TaskTooLarge as error:
                prediction = Prediction(key, 0, "", "", (), failed=True, error=str(error), too_large=True)
            yield prediction
