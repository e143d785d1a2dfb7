"""Orders a run's tasks: seeded orders that are fair samples, and blocks of tasks that share their tools."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import groupby

from vakra_engine.data.records import Task, TaskKey

# A short round gives each domain about this many tasks.
BLOCK_TASKS = 8
# A block is read and sorted as a whole, so this bounds the tasks held in memory.
MAX_BLOCK_TASKS = 256

Stratum = tuple[int, str]


def stratified_order(keys: Sequence[TaskKey], seed: int) -> list[TaskKey]:
    """An order whose every prefix holds each capability and domain in proportion."""
    strata: dict[Stratum, list[TaskKey]] = defaultdict(list)
    for key in random_order(keys, seed):
        strata[_stratum(key)].append(key)
    position = {}
    for stratum, members in strata.items():
        offset = _draw(seed, *stratum)
        position.update({key: (rank + offset) / len(members) for rank, key in enumerate(members)})
    return sorted(keys, key=position.__getitem__)


def random_order(keys: Sequence[TaskKey], seed: int) -> list[TaskKey]:
    """A uniform shuffle that does not depend on the order of the suite's files."""
    return sorted(keys, key=lambda key: _draw(seed, key.capability_id, key.domain, key.uuid))


def tool_group(key: TaskKey) -> tuple[bool, str]:
    """What tasks with the same tools have in common. Capabilities 2 to 4 of a domain share its endpoints."""
    return key.capability_id == 1, key.domain


def round_size(keys: Sequence[TaskKey]) -> int:
    """The length of a short round."""
    rounds = math.ceil(len(keys) / (BLOCK_TASKS * len({_stratum(key) for key in keys})))
    return math.ceil(len(keys) / rounds)


def blocks(order: Sequence[TaskKey], size: int, seed: int) -> Iterator[list[TaskKey]]:
    """Cut `order` into rounds of `size`, and each round into blocks of one capability and domain."""
    for start in range(0, len(order), size):
        members = order[start : start + size]
        # Capability 1 has most of its tools in common across domains, so its blocks stay together.
        place = {domain: _draw(seed, start, domain) for domain in {key.domain for key in members}}
        together = sorted(
            members, key=lambda key: (key.capability_id == 1, place[key.domain], key.capability_id)
        )
        yield from by_domain(together, MAX_BLOCK_TASKS)


def by_domain(keys: Sequence[TaskKey], most: int) -> Iterator[list[TaskKey]]:
    """Cut `keys` into blocks of one capability and domain, of at most `most` tasks each."""
    for _, group in groupby(keys, _stratum):
        block = list(group)
        yield from (block[first : first + most] for first in range(0, len(block), most))


def by_shared_prefix(tasks: Sequence[Task]) -> list[Task]:
    """Within a block, bring together the tasks whose tools and instructions are the same."""
    return sorted(tasks, key=prefix_key)


def prefix_key(task: Task) -> tuple[str, str, list[str]]:
    if task.start is None:
        return task.policy, "", []
    return task.policy, task.start.family, [source.table for source in task.start.tables]


def _stratum(key: TaskKey) -> Stratum:
    return key.capability_id, key.domain


def _draw(*parts: object) -> float:
    """A number in [0, 1) fixed by `parts`, the same on every machine and Python version."""
    digest = blake2b("\0".join(map(str, parts)).encode(errors="surrogatepass"), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48
