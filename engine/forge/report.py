"""The report of what a forging made, and what it left out."""

from msgspec import Struct


class Tally(Struct):
    tasks: int = 0
    rejected: dict[str, int] = {}  # candidates left out, by reason

    def reject(self, reason: str) -> None:
        self.rejected[reason] = self.rejected.get(reason, 0) + 1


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
