"""What to forge from, and what came of it."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from vakra_engine.data.records import CAPABILITIES


class Source(Struct, frozen=True):
    """One domain's material."""

    database: Path  # a SQLite file, a CSV file, or a folder of CSV files
    questions: Path | None = None  # pairs in BIRD's or Spider's format
    documents: Path | None = None  # text, Markdown or JSON Lines
    domain: str | None = None  # by default, the database's name
    tasks: int | Mapping[int, int] = (
        40  # to generate besides the pairs: for each capability, or by capability
    )
    capabilities: tuple[int, ...] = (1, 2, 3, 4)

    @property
    def wanted(self) -> dict[int, int]:
        counts = dict.fromkeys(CAPABILITIES, self.tasks) if isinstance(self.tasks, int) else self.tasks
        return {
            number: counts.get(number, 0) if number in self.capabilities else 0 for number in CAPABILITIES
        }


class Tally(Struct):
    tasks: int = 0
    rejected: dict[str, int] = {}  # candidates left out, by reason


class DomainReport(Struct):
    domain: str
    generated: dict[int, Tally]  # by capability
    from_pairs: dict[int, Tally]
    pairs: int = 0
    endpoints: int = 0
    passages: int = 0
    facts: int = 0  # found in the user's documents
    withheld: list[str] = []  # what was moved from the endpoints into passages
    reworded: int = 0


class ForgeReport(Struct, frozen=True):
    seed: int
    domains: list[DomainReport]

    @property
    def tasks(self) -> int:
        return sum(t.tasks for d in self.domains for t in (*d.generated.values(), *d.from_pairs.values()))
