import asyncio

from vakra_engine.agents.loop_throttle import TASKS_IN_A_PASS, LoopThrottle


def test_a_burst_goes_through_in_order_a_few_in_each_pass_although_some_are_cancelled():
    through, most = [], 0

    async def main():
        nonlocal most
        throttle = LoopThrottle()

        async def go(number):
            if turn := throttle.admit():
                await turn
            through.append(number)

        tasks = [asyncio.create_task(go(number)) for number in range(200)]
        while not all(task.done() for task in tasks):
            before = len(through)
            await asyncio.sleep(0)
            most = max(most, len(through) - before)
            for task in tasks[100:150]:
                task.cancel()
        assert throttle.admit() is None

    asyncio.run(main())
    assert through == [*range(100), *range(150, 200)] and most == TASKS_IN_A_PASS
