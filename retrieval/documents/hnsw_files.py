"""The vectors in one of ChromaDB's hnswlib folders. Damage raises `ValueError` or `OSError`."""

import io
import pickle
import pickletools
import struct
from pathlib import Path

import numpy as np

from vakra_engine.retrieval.embedders import Vectors

HEADER, ELEMENTS, LABELS = NAMES = ("header.bin", "data_level0.bin", "index_metadata.pickle")

# Version, unused, capacity, count, bytes in an element, and the offsets of its label and its vector.
_HEADER = struct.Struct("<iQQQQQQ")
_VERSION = 1


class _Fields:
    """Stands in for the one class that ChromaDB pickled before 1.0."""


class _DataOnly(pickle.Unpickler):
    """A store comes from a download, and an ordinary unpickler would run whatever it names."""

    def find_class(self, module: str, name: str) -> type:
        if name == "PersistentData":
            return _Fields
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def read_vectors(folder: Path, dimension: int) -> dict[str, Vectors]:
    """Memory-mapped vectors by id. A small collection has none here yet."""
    if not (folder / LABELS).exists():
        return {}
    header = (folder / HEADER).read_bytes()[: _HEADER.size].ljust(_HEADER.size, b"\0")
    version, _, _, count, size, label_at, vector_at = _HEADER.unpack(header)
    if version != _VERSION or label_at - vector_at != 4 * dimension or size != label_at + 8:
        raise ValueError(f"{folder / HEADER} has an unknown layout")
    if (folder / ELEMENTS).stat().st_size < count * size:
        raise ValueError(f"{folder / ELEMENTS} is cut short")
    if not count:
        return {}
    element = np.dtype([("links", f"V{vector_at}"), ("vector", "<f4", (dimension,)), ("label", "<u8")])
    elements = np.asarray(np.memmap(folder / ELEMENTS, element, "r", shape=count))
    rows = {label: row for row, label in enumerate(elements["label"].tolist())}
    vectors = elements["vector"]
    return {name: vectors[rows[label]] for name, label in _labels(folder / LABELS).items() if label in rows}


def _labels(path: Path) -> dict[str, int]:
    content = path.read_bytes()
    try:
        # The unpickler sizes its memo by the largest index that it meets.
        opcodes = pickletools.genops(content)
        if any(code.name.endswith("PUT") and int(at or 0) > len(content) for code, at, _ in opcodes):
            raise pickle.UnpicklingError("a memo index is out of range")
        stored = _DataOnly(io.BytesIO(content)).load()
        return dict((vars(stored) if isinstance(stored, _Fields) else stored)["id_to_label"])
    except Exception as error:  # broken pickles raise almost anything
        raise ValueError(f"{path} is not ChromaDB's table of ids: {error}") from error
