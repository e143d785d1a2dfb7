"""Runs blocking work off the event loop, on threads that each domain has to itself."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from anyio import CapacityLimiter
    from anyio.lowlevel import RunVar

T = TypeVar("T")

# Few, because a kernel's scratch memory grows with its table.
THREADS_FOR_A_DOMAIN = 2
MAX_INLINE_WEIGHT = 12_000  # characters; more takes over a few milliseconds


async def in_thread(domain: str, work: Callable[[], T]) -> T:
    """Run `work` on one of the domain's threads. Cancelling ends the wait at once, and drops the result."""
    from anyio import to_thread

    return await to_thread.run_sync(work, abandon_on_cancel=True, limiter=_limiter(domain))


async def in_thread_if_heavy(domain: str, weight: int, work: Callable[[], T]) -> T:
    """Run `work`, which reads about `weight` characters, on the loop if a thread would cost more."""
    return work() if weight <= MAX_INLINE_WEIGHT else await in_thread(domain, work)


def _limiter(domain: str) -> "CapacityLimiter":
    from anyio import CapacityLimiter

    if (limiter := _variable(domain).get(None)) is None:
        _variable(domain).set(limiter := CapacityLimiter(THREADS_FOR_A_DOMAIN))
    return limiter


@cache
def _variable(domain: str) -> "RunVar[CapacityLimiter]":
    """Holds the domain's limiter, one for each event loop."""
    from anyio.lowlevel import RunVar

    return RunVar(domain)
