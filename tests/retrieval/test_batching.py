import asyncio
import threading

import pytest

from vakra_engine.retrieval.batching import Batcher

pytestmark = pytest.mark.anyio


async def test_concurrent_requests_share_a_batch_off_the_loop():
    batches = []

    def double(numbers):
        batches.append((len(numbers), threading.current_thread() is threading.main_thread()))
        return [2 * number for number in numbers]

    batcher = Batcher(double)
    assert await asyncio.gather(*map(batcher.ask, range(300))) == list(range(0, 600, 2))
    assert batches == [(256, False), (44, False)]


async def test_a_cancelled_caller_leaves_the_others_their_answers():
    started, release = threading.Event(), threading.Event()
    batcher = Batcher(lambda numbers: started.set() or (release.wait() and numbers))
    first, second = (asyncio.create_task(batcher.ask(number)) for number in (1, 2))
    await asyncio.to_thread(started.wait)
    first.cancel()
    release.set()
    assert await second == 2


async def test_a_failure_reaches_its_batch_and_no_later_one():
    batcher = Batcher(lambda numbers: [1 / number for number in numbers])
    with pytest.raises(ZeroDivisionError):
        await batcher.ask(0)
    assert await batcher.ask(2) == 0.5
