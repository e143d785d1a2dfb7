"""What a suite is forged from."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import CAPABILITIES, check_capabilities
from vakra_engine.forge.sources.server import DatabaseUrl, path_or_url

MAX_TASKS = 100_000


class Source:
    """The database, pairs and documents from which one domain is forged.

    Args:
        database: A SQLite, DuckDB, Parquet, workbook or CSV file, a folder of them, or a database URL.
        questions: Question and SQL pairs in BIRD's or Spider's format.
        documents: PDF, Word, HTML, Markdown, text or JSON Lines: a file or a folder.
        domain: The domain's name, by default the database's.
        tasks: How many to generate besides the pairs: for each capability, or by capability.
        capabilities: The capabilities to make tasks for.
        tasks_file: Your own tasks, tools and policies. By default `<domain>.tasks.yaml` beside the data.
        include: Only these tables and views. `*` is a wildcard.
        exclude: Files, tables and columns (as `table.column`) that the suite must not hold.
    """

    def __init__(
        self,
        database: Path | str,
        questions: Path | str | None = None,
        *,
        documents: Path | str | None = None,
        domain: str | None = None,
        tasks: int | Mapping[int, int] = 40,
        capabilities: Iterable[int] = tuple(CAPABILITIES),
        tasks_file: Path | str | None = None,
        include: Iterable[str] = (),
        exclude: Iterable[str] = (),
    ) -> None:
        self.database: Path | DatabaseUrl = path_or_url(database)
        self.include = (include,) if isinstance(include, str) else tuple(include)
        self.exclude = (exclude,) if isinstance(exclude, str) else tuple(exclude)
        self.questions = Path(questions) if questions else None
        self.documents = Path(documents) if documents else None
        self.tasks_file = Path(tasks_file) if tasks_file else None
        self.domain = domain
        self.capabilities = tuple(capabilities)
        counts = tasks if isinstance(tasks, Mapping) else dict.fromkeys(CAPABILITIES, tasks)
        check_capabilities((*self.capabilities, *counts))
        if not all(isinstance(count, int) and 0 <= count <= MAX_TASKS for count in counts.values()):
            raise VakraError(
                f"Cannot generate {tasks!r} tasks.", f"Ask for 0 to {MAX_TASKS:,} of each capability."
            )
        self.wanted = {c: counts.get(c, 0) if c in self.capabilities else 0 for c in CAPABILITIES}

    @property
    def path(self) -> Path | None:
        """The data's file or folder. None for a database URL."""
        return self.database if isinstance(self.database, Path) else None
