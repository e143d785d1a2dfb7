"""Runs in a worker process: reads jobs from the parent and sends back their results."""

import os
import pickle
import sys
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from anyio import CapacityLimiter, to_thread

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import run_to_end, task_group
from vakra_engine.runs.task_runner import Job
from vakra_engine.runs.workers.messages import WorkerReply, failure, open_worker_runner, respond
from vakra_engine.runs.workers.processes import LENGTH_BYTES, framed


def _read(requests: BinaryIO) -> Any:
    """The next request, or None once the parent has gone."""
    length = int.from_bytes(requests.read(LENGTH_BYTES))
    body = requests.read(length)
    return pickle.loads(body) if body and len(body) == length else None


async def _serve(requests: BinaryIO, responses: BinaryIO) -> None:
    def send(number: int, response: WorkerReply) -> None:
        with suppress(BrokenPipeError):
            responses.write(framed((number, response)))
            responses.flush()

    async def answer(number: int, job: Job | None) -> None:
        send(number, await respond(runner, job))

    if (first_request := _read(requests)) is None:
        return
    first_number, setup = first_request
    own_thread = CapacityLimiter(1)
    try:
        async with open_worker_runner(setup) as runner, task_group() as group:
            send(first_number, WorkerReply(runner.capacity))
            while request := await to_thread.run_sync(
                _read, requests, limiter=own_thread, abandon_on_cancel=True
            ):
                group.start_soon(answer, *request)
            group.cancel_scope.cancel()
    except VakraError as error:
        send(first_number, failure(error))


def main() -> None:
    # The pipes move aside, so that an agent that prints or reads cannot break into them.
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    status = 1
    try:
        run_to_end(partial(_serve, requests, responses))
        status = 0
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stdout.flush()
        os._exit(status)  # a thread may still be waiting for a request


if __name__ == "__main__":
    main()
