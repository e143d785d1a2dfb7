"""The report of what a forging made, and what it left out."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, field

from vakra_engine.forge.rejection import Reason, Rejected


class Tally(Struct):
    tasks: int = 0
    rejected: dict[str, int] = {}  # candidates left out, by reason

    def reject(self, reason: str) -> None:
        self.rejected[reason] = self.rejected.get(reason, 0) + 1


@contextmanager
def counting_rejections(tally: Tally) -> Iterator[None]:
    """Counts a `Rejected` that the block raises, and carries on after the block."""
    try:
        yield
    except Rejected as rejected:
        tally.reject(rejected.reason)


class RejectedPair(Struct, frozen=True, order=True):
    number: int  # among the domain's pairs, from 1
    capability_id: int
    question: str
    reason: Reason
    detail: str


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
    rejected_pairs: list[RejectedPair] = []
    tasks_file: str = ""  # its name, without its folder
    own_tasks: int = 0
    policies: dict[str, dict[str, int]] = {}  # the tasks made for each, by side
    from_passages: Tally = field(default_factory=Tally)  # written by a model
    documents_without_questions: list[str] = []

    @property
    def tasks(self) -> int:
        tallies = (*self.generated.values(), *self.from_pairs.values(), self.from_passages)
        for_policies = sum(sum(sides.values()) for sides in self.policies.values())
        return sum(tally.tasks for tally in tallies) + self.own_tasks + for_policies

    def reject_pair(self, number: int, capability_id: int, question: str, rejected: Rejected) -> None:
        self.from_pairs[capability_id].reject(rejected.reason)
        self.rejected_pairs.append(
            RejectedPair(number, capability_id, question, rejected.reason, rejected.detail)
        )


class ForgeReport(Struct, frozen=True):
    seed: int
    domains: list[DomainReport]

    @property
    def tasks(self) -> int:
        return sum(domain.tasks for domain in self.domains)
