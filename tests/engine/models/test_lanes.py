"""How often servers of several shapes read each domain's tools, and how their slots are counted."""

import heapq
import random
from contextlib import ExitStack

import pytest

from tests.support.fleet import fleet_script, write_fleet
from tests.support.prefix_cache import CachingServer
from vakra_engine import RunSettings, run
from vakra_engine.models.scheduling import lanes
from vakra_engine.models.scheduling.lanes import Lanes, SlotCount, leave_lane
from vakra_engine.models.scheduling.pool import ServerPool

DOMAINS, TASKS = 6, 8
A_BLOCK = 8_000  # characters; a domain's tools have more, and the rest of a conversation far fewer


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return write_fleet(tmp_path_factory.mktemp("lanes") / "suite", TASKS, domains=DOMAINS, tools=40)


def blocks_read(suite, folder, servers=1, concurrency=None, **shape):
    with ExitStack() as stack:
        started = [stack.enter_context(CachingServer(fleet_script(TASKS), **shape)) for _ in range(servers)]
        urls = [server.base_url("openai") for server in started]
        model = started[0].settings(base_urls=urls, concurrency=concurrency)
        assert run(RunSettings(suite=suite, model=model), folder).finished == DOMAINS * TASKS
    return [sum(unseen > A_BLOCK for unseen in server.unseen) for server in started]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_one_slot_reads_each_domain_once(suite, tmp_path, concurrency):
    assert blocks_read(suite, tmp_path, concurrency=concurrency, latency_s=0.001, timings=False) == [DOMAINS]


def test_several_servers_divide_the_domains(suite, tmp_path):
    read = blocks_read(suite, tmp_path, servers=3, concurrency=3, latency_s=0.004)
    # A server with no domain left may help with another's.
    assert min(read) >= 1 and sum(read) <= DOMAINS + 2


def counted(slots, in_flight, requests=1_000, overhead_s=0.01):
    """Keep `in_flight` requests of random lengths on a simulated server."""
    count, chance = SlotCount(), random.Random(slots)
    free_at, replies = [0.0] * slots, []

    def send(now):
        work_s = chance.uniform(0.3, 2)
        heapq.heappush(free_at, ends := max(now + overhead_s, heapq.heappop(free_at)) + work_s)
        heapq.heappush(replies, (ends, now, work_s))

    for _ in range(in_flight):
        send(0.0)
    for _ in range(requests):
        now, sent, work_s = heapq.heappop(replies)
        count.replied(sent, now, work_s)
        send(now)
    return count.value, count.is_final


@pytest.mark.parametrize("slots", [1, 2, 3, 4, 8])
def test_slots_are_counted_once_requests_have_to_wait(slots):
    assert counted(slots, in_flight=slots * 3 // 2 + 1) == (slots, True)


@pytest.mark.parametrize("overhead_s", [0.01, 1.5])
def test_a_server_that_was_never_full_is_not_taken_for_a_small_one(overhead_s):
    assert not counted(8, in_flight=2, overhead_s=overhead_s)[1]


def lanes_of_slots(slots):
    pool = ServerPool(["http://127.0.0.1:1"], slots)
    made = Lanes(pool, slots)
    for second in range(200):
        made.replied(pool.servers[0], second // slots, second // slots + 1, 1.0)
    return made


def fill(made, waiting):
    started = []
    while (group := made.next_group(waiting)) is not None:
        started.append(made.reserve(group))
    return started


def test_each_slot_keeps_to_one_group():
    made, waiting = lanes_of_slots(3), dict.fromkeys("abcd", 9)
    started = fill(made, waiting)
    assert [each.group for each in started] == ["a", "b", "c"]
    with started[1]:
        leave_lane()  # as when its task goes on to be scored
        assert [each.group for each in fill(made, waiting)] == ["b"]
    del waiting["a"]
    assert fill(made, waiting) == []
    with started[0]:
        pass
    assert [each.group for each in fill(made, waiting)] == ["d"]


def test_slots_share_the_last_group():
    assert [each.group for each in fill(lanes_of_slots(3), {"a": 50})] == ["a"] * 3


def test_a_group_with_slow_tools_lets_the_next_go_ahead(monkeypatch):
    made, waiting, groups = lanes_of_slots(1), {"slow": 9, "quick": 9}, []
    for now in (0, 60, 120):
        monkeypatch.setattr(lanes, "time", type("Clock", (), {"monotonic": lambda now=now: now}))
        groups += [each.group for each in fill(made, waiting)]
    assert groups == ["slow", "slow", "quick"]


def test_a_large_server_needs_no_lanes():
    assert not Lanes(ServerPool(["http://127.0.0.1:1"], 64), 64).are_needed
