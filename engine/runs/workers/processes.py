"""Starts workers as child processes, and exchanges pickles with them over standard input and output."""

import itertools
import logging
import pickle
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import Process, TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.runs.task_runner import Job
from vakra_engine.runs.workers.messages import MAX_LOSSES, Worker, WorkerReply, WorkerSetup, activity

LENGTH_BYTES = 8
_GRACE_S = 5
_GRACE_WHEN_BUSY_S = 0.5  # the run was interrupted, and must end soon
_COMMAND = (sys.executable, "-P", "-m", f"{__package__}.child")
_log = logging.getLogger(__name__)


def framed(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(LENGTH_BYTES) + body


class _Child:
    """Sends requests to one process and receives its replies, until it ends."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.is_dead = False
        self._numbers = itertools.count()
        self._waiting: dict[int, anyio.Event] = {}
        self._responses: dict[int, WorkerReply] = {}
        self._sending = anyio.Lock(fast_acquire=True)

    async def ask(self, request: WorkerSetup | Job | None) -> WorkerReply | None:
        """The reply to a request, or None if the process dies first."""
        if self.is_dead:
            return None
        assert self.process.stdin is not None
        number = next(self._numbers)
        answered = self._waiting[number] = anyio.Event()
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):  # `listen` sees it too
            async with self._sending:
                await self.process.stdin.send(framed((number, request)))
        await answered.wait()
        return self._responses.pop(number, None)

    async def listen(self) -> None:
        assert self.process.stdout is not None
        stream = BufferedByteReceiveStream(self.process.stdout)
        try:
            with suppress(anyio.IncompleteRead):
                while True:
                    length = int.from_bytes(await stream.receive_exactly(LENGTH_BYTES))
                    number, self._responses[number] = pickle.loads(await stream.receive_exactly(length))
                    self._waiting.pop(number).set()
        finally:
            self.is_dead = True
            for answered in self._waiting.values():
                answered.set()
            await self._stop()

    async def _stop(self) -> None:
        """End the child by closing its input, which also happens if the parent is killed."""
        assert self.process.stdin is not None
        grace_s = _GRACE_WHEN_BUSY_S if self._waiting else _GRACE_S
        with anyio.move_on_after(grace_s, shield=True), suppress(anyio.BrokenResourceError, OSError):
            await self.process.stdin.aclose()
            await self.process.wait()
        with anyio.CancelScope(shield=True):
            if self.process.returncode is None:
                with suppress(ProcessLookupError):
                    self.process.kill()
            await self.process.wait()


class _ProcessWorker:
    def __init__(self, setup: WorkerSetup, group: TaskGroup) -> None:
        self._setup = setup
        self._group = group
        self._child: _Child | None = None
        self._starting = anyio.Lock(fast_acquire=True)

    async def ask(self, job: Job | None) -> WorkerReply:
        for _ in range(MAX_LOSSES + 1):
            if reply := await (await self._living_child()).ask(job):
                return reply
        raise _keeps_dying(job)

    async def _living_child(self) -> _Child:
        async with self._starting:
            if self._child and not self._child.is_dead:
                return self._child
            if self._child:
                _log.warning("A worker died. Its tasks go to a new one.")
            for _ in range(MAX_LOSSES + 1):
                # In a session of its own, so that Ctrl-C reaches only the parent, which stops it in order.
                self._child = _Child(await anyio.open_process(_COMMAND, stderr=None, start_new_session=True))
                self._group.start_soon(self._child.listen)
                if reply := await self._child.ask(self._setup):
                    if reply.error:
                        raise reply.error
                    return self._child
            raise _keeps_dying(None)


def _keeps_dying(job: Job | None) -> VakraError:
    return VakraError(
        f"A worker died {MAX_LOSSES + 1} times while {activity(job)}.",
        "Check the machine's memory, or repeat the command without workers to see the cause.",
    )


@asynccontextmanager
async def open_workers(setup: WorkerSetup, count: int) -> AsyncIterator[Sequence[Worker]]:
    async with task_group() as group:
        yield [_ProcessWorker(setup, group) for _ in range(count)]
        group.cancel_scope.cancel()
