"""Gathers concurrent requests into batches for a blocking function."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Request = TypeVar("Request")
Answer = TypeVar("Answer")

MAX_BATCH = 256


class Batcher(Generic[Request, Answer]):
    """Runs one batch at a time on a worker thread; requests that arrive meanwhile form the next.

    A lone request therefore never waits for others. Use it from one event loop at a time.
    """

    def __init__(self, answer_all: Callable[[Sequence[Request]], Sequence[Answer]]) -> None:
        self._answer_all = answer_all
        self._waiting: deque[tuple[Request, asyncio.Future[Answer]]] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def ask(self, request: Request) -> Answer:
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if self._worker is None or self._worker.done():
            # A task of its own, so that cancelling one caller does not strand the others.
            self._worker = asyncio.create_task(self._work())
        return await future

    async def _work(self) -> None:
        while self._waiting:
            taken = [self._waiting.popleft() for _ in range(min(MAX_BATCH, len(self._waiting)))]
            if batch := {future: request for request, future in taken if not future.cancelled()}:
                await self._answer(batch)

    async def _answer(self, batch: dict[asyncio.Future[Answer], Request]) -> None:
        try:
            answers = await asyncio.to_thread(self._answer_all, list(batch.values()))
        except Exception as error:
            for future in batch:
                if not future.cancelled():
                    future.set_exception(error)
        else:
            for future, answer in zip(batch, answers, strict=True):
                if not future.cancelled():
                    future.set_result(answer)
