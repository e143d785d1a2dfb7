"""Reads the prediction files that upstream's runner writes."""

from collections.abc import Iterator
from pathlib import Path

from vakra_engine.data.helpers.errors import TaskTooLarge, VakraError
from vakra_engine.data.helpers.files import json_files
from vakra_engine.data.published import parse_prediction
from vakra_engine.data.record_file import RecordFile
from vakra_engine.data.records import Prediction, TaskKey


def prediction_files(path: Path) -> list[Path]:
    """`path` itself, or a folder's `<domain>.json` files without the logs and results kept beside them."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise VakraError(f"There are no predictions at {path}.", "Give a folder of <domain>.json files.")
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
