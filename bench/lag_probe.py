"""Carries out the run whose settings are its first argument, and prints how late the event loop ran."""

import json
import sys
import time

import anyio
import msgspec

from vakra_engine.data.helpers.event_loop import run_to_end, task_group
from vakra_engine.runs import RunSettings, arun

TICK_S = 0.01


async def main():
    lags = []

    async def tick():
        while True:
            asleep = time.perf_counter()
            await anyio.sleep(TICK_S)
            lags.append(time.perf_counter() - asleep - TICK_S)

    async with task_group() as group:
        group.start_soon(tick)
        result = await arun(msgspec.json.decode(sys.argv[1], type=RunSettings), sys.argv[2])
        group.cancel_scope.cancel()
    seen = {"errors": result.errors, "worst_s": max(lags)}
    print(json.dumps({**seen, "p99_s": sorted(lags)[int(0.99 * len(lags))]}))


if __name__ == "__main__":
    run_to_end(main)
