"""Starts workers as actors on a running Ray cluster. Ray restarts them and repeats their tasks."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
from anyio import to_thread

from vakra_engine.data.helpers.errors import VakraError, missing_extra
from vakra_engine.runs.settings import MAX_CONCURRENCY
from vakra_engine.runs.task_runner import Job, TaskRunner
from vakra_engine.runs.workers import messages
from vakra_engine.runs.workers.messages import MAX_LOSSES, Worker, WorkerReply, WorkerSetup

_CONNECT_TIMEOUT_S = 5
_GRACE_S = 5
_START_ONE = "Start one with `ray start --head`, and give its address with --ray-address or RAY_ADDRESS."
_connecting = threading.Lock()  # the runs of a sweep share one connection


class _Actor:
    """Runs jobs on a node. Its runner opens on first use, so a restarted actor needs no new set-up."""

    def __init__(self, setup: WorkerSetup, folder: Path, cache: str | None) -> None:
        if folder.is_dir():
            os.chdir(folder)  # where the user's agent and .env are
        if cache:
            os.environ.setdefault("VAKRA_CACHE", cache)
        self._setup = setup
        self._closing = asyncio.Event()
        self._opened = asyncio.Event()
        self._runner: TaskRunner | WorkerReply = WorkerReply()
        self._holder: asyncio.Task[None] | None = None

    async def ask(self, job: Job | None) -> WorkerReply:
        self._holder = self._holder or asyncio.create_task(self._hold())
        await self._opened.wait()
        runner = self._runner
        return runner if isinstance(runner, WorkerReply) else await messages.respond(runner, job)

    async def close(self) -> None:
        self._closing.set()
        if self._holder:
            await self._holder

    async def _hold(self) -> None:
        """Keep the runner open until `close`. anyio requires that one task enters and leaves its context."""
        try:
            async with messages.open_worker_runner(self._setup) as self._runner:
                self._opened.set()
                await self._closing.wait()
        except Exception as error:
            problem = f"A Ray worker on {socket.gethostname()} could not start: {error}"
            self._runner = messages.failure(VakraError(problem))
            self._opened.set()


class _RayWorker:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    async def ask(self, job: Job | None) -> WorkerReply:
        import ray

        try:
            reply: WorkerReply = await self._actor.ask.remote(job)
        except ray.exceptions.RayError as error:
            last_line = str(error).strip().rpartition("\n")[2]
            raise VakraError(
                f"A Ray worker failed while {messages.activity(job)}: {last_line}",
                "Check that every node is up and has this version of vakra-engine, then repeat the command.",
            ) from error
        return reply


async def connect(address: str | None) -> int:
    """Join the cluster, and count its CPUs. It never starts one."""
    return await to_thread.run_sync(_connect, address or os.environ.get("RAY_ADDRESS") or "auto")


@asynccontextmanager
async def open_workers(setup: WorkerSetup, count: int) -> AsyncIterator[Sequence[Worker]]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Actors reserve no CPU, or the runs of a sweep would wait for each other's. They ask for a byte, because
    # Ray places one that asks for nothing at random. The wish is soft, so a dead node's start elsewhere.
    actor_class = ray.remote(
        num_cpus=0, memory=1, max_restarts=-1, max_task_retries=MAX_LOSSES, max_concurrency=MAX_CONCURRENCY
    )(_Actor)
    actors = [
        actor_class.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True)).remote(
            setup, Path.cwd(), os.environ.get("VAKRA_CACHE")
        )
        for node in islice(cycle(_node_of_each_cpu()), count)
    ]
    try:
        yield [_RayWorker(actor) for actor in actors]
    finally:
        with anyio.move_on_after(_GRACE_S, shield=True), suppress(ray.exceptions.RayError):
            await asyncio.gather(*(actor.close.remote() for actor in actors))
        for actor in actors:
            ray.kill(actor)


def _connect(address: str) -> int:
    # Under `uv run`, Ray would upload the working folder to the cluster, `.env` and all.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    try:
        import ray
    except ImportError:
        raise missing_extra("--executor ray", "ray") from None
    with _connecting:
        try:
            if not ray.is_initialized():
                _check_reachable(address)
                ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError) as error:
            where = "on this machine" if address == "auto" else f"at {address}"
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise VakraError(f"Cannot join a Ray cluster {where}: {reason}.", _START_ONE) from error
    if not (cpus := len(_node_of_each_cpu())):
        raise VakraError("The Ray cluster has no CPUs for workers.", "Add a node with `ray start --address`.")
    return cpus


def _node_of_each_cpu() -> list[str]:
    """The node of each CPU, in an order whose every prefix is in proportion to the nodes' sizes."""
    import ray

    cpus = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]}
    shares = sorted(((number + 0.5) / size, node) for node, size in cpus.items() for number in range(size))
    return [node for _, node in shares]


def _check_reachable(address: str) -> None:
    """Ray itself goes on trying a dead address for many minutes."""
    if address != "auto":
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.port is None:
            raise ValueError("expected HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT_S).close()
