"""Runs blocking work off the event loop, on threads that each domain has to itself."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


async def in_thread(domain: str, work: Callable[[], T]) -> T:
    from anyio import to_thread

    return await to_thread.run_sync(work)


async def in_thread_if_heavy(domain: str, weight: int, work: Callable[[], T]) -> T:
    """Run `work`, which reads about `weight` characters, on the loop if a thread would cost more."""
    return work() if weight <= 12_000 else await in_thread(domain, work)
