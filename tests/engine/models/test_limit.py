"""The limit against simulated servers, so that no test depends on this machine's speed."""

import heapq
import random
from collections import deque
from itertools import count
from typing import NamedTuple

import pytest

from vakra_engine.models.scheduling.limit import AdaptiveLimit


class Outcome(NamedTuple):
    utilisation: float
    mean_limit: float
    rejected: int


def simulate(
    capacity, *, work=lambda rng, done: 1.0, rejects=False, pause=0.0, noise=0.0, reports=False, seed=0
):
    """Serve 100 rounds of requests. Past its capacity the server queues them, or turns them away."""
    rng, limit, order = random.Random(seed), AdaptiveLimit(), count()
    events, queue, limits = [], deque(), []
    now = busy = paused_until = 0.0
    in_flight = working = done = rejected = 0
    while done < max(100 * capacity, 1000):
        while in_flight < limit.value and now >= paused_until:
            in_flight += 1
            if rng.random() < noise or (rejects and working + len(queue) >= capacity):
                heapq.heappush(events, (now + 0.01, next(order), now, -in_flight))
            else:
                queue.append(now)
        while queue and working < capacity:
            working += 1
            took = work(rng, done)
            heapq.heappush(events, (now + took, next(order), queue.popleft(), took))
        later, _, sent, took = heapq.heappop(events)
        busy, now = busy + working * (later - now), later
        if sent is None:
            continue
        if took < 0:  # a refusal, which carries the number in flight when it was sent
            limit.rejected(sent, now, -took, pause)
            rejected += 1
            paused_until = now + pause
            heapq.heappush(events, (paused_until, next(order), None, None))
        else:
            limit.succeeded(sent, now, in_flight, took if reports else None)
            working, done = working - 1, done + 1
            limits.append(limit.value)
        in_flight -= 1
    return Outcome(busy / capacity / now, sum(limits) / len(limits), rejected)


def varied(rng, done):
    return rng.lognormvariate(0, 0.6)


CAPACITIES = pytest.mark.parametrize("capacity", [1, 4, 16, 64, 200])


@CAPACITIES
@pytest.mark.parametrize("reports", [False, True])
def test_a_queueing_server_is_kept_full_with_a_short_queue(capacity, reports):
    outcome = simulate(capacity, reports=reports)
    assert outcome.utilisation > 0.95
    assert outcome.mean_limit < 2 * capacity + 2


@CAPACITIES
@pytest.mark.parametrize("reports", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_replies_of_very_different_lengths_do_not_mislead_it(capacity, reports, seed):
    outcome = simulate(capacity, work=varied, reports=reports, seed=seed)
    assert outcome.utilisation > 0.9
    assert outcome.mean_limit < 3 * capacity + 4


@CAPACITIES
@pytest.mark.parametrize("pause", [0.0, 1.0])
def test_a_server_that_turns_requests_away_is_kept_full_with_few_refusals(capacity, pause):
    outcome = simulate(capacity, rejects=True, pause=pause)
    assert outcome.utilisation > 0.9
    assert outcome.rejected < 0.1 * max(100 * capacity, 1000)


@CAPACITIES
@pytest.mark.parametrize("noise", [0.01, 0.06, 0.3])
def test_refusals_at_random_do_not_starve_the_server(capacity, noise):
    assert simulate(capacity, noise=noise).utilisation > 0.8


@pytest.mark.parametrize(
    "work", [lambda rng, done: 1 if done < 1000 else 6, lambda rng, done: 1 + done / 500]
)
def test_heavier_work_is_not_mistaken_for_a_queue(work):
    assert simulate(32, work=work).utilisation > 0.9


def test_a_limit_that_is_never_reached_does_not_grow():
    limit = AdaptiveLimit()
    for now in range(1000):
        limit.succeeded(now, now + 1, in_flight=1)
    assert limit.value == 2
