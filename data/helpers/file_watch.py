"""Notices that an input file changes while a run uses it."""

from pathlib import Path

from vakra_engine.data.helpers.cache import file_digest, file_stamps
from vakra_engine.data.helpers.errors import InputChanged


class FileWatch:
    """Notices that a file, or one of its `side_files`, has changed since this object was made."""

    def __init__(self, path: Path, *side_files: Path) -> None:
        self.path = path
        self._files = (path, *side_files)
        self._stamps = self._read_stamps()
        self._digest: str | None = None
        self._changed = False

    def digest(self) -> str:
        """A hash of the content as it first was. The first call may read the whole file."""
        if self._digest is None:
            digest = self._current_digest()
            self.check()
            self._digest = digest
        return self._digest

    def touched(self) -> bool:
        """Whether `check` has anything to look into. It takes microseconds."""
        return self._changed or self._read_stamps() != self._stamps

    def check(self) -> None:
        """Raise `InputChanged` if the content has changed. Only a file that was touched is read again."""
        stamps = self._read_stamps()
        if stamps != self._stamps and not self._changed:
            # A backup or `chmod` changes the stamps alone, which a digest taken earlier can show.
            if self._digest and self.path.is_file() and self._current_digest() == self._digest:
                self._stamps = stamps
            else:
                self._changed = True
        if self._changed:
            raise InputChanged.of(self.path)

    def _current_digest(self) -> str:
        return file_digest(self.path)

    def _read_stamps(self) -> list[tuple[int, ...]]:
        stamps = []
        for file in self._files:
            try:
                status = file.stat()
            except OSError:
                continue
            if status.st_size:  # a reader of SQLite may leave an empty log
                stamps.append(file_stamps(status))
        return stamps
