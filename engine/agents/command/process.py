"""Starts an agent's command for one task, feeds it and reads its output, within limits."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process

from vakra_engine.agents.endings import AgentFailed
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.event_loop import task_group
from vakra_engine.models.credentials import Scrubber, keys_in_environment

MAX_STDOUT_BYTES = 16_000_000
MAX_STDERR_BYTES = 64_000_000
_STDERR_CHARS_SHOWN = 1_000
_STDERR_BYTES_KEPT = 16_000  # more than is shown, so that a key is whole when it is looked for
_EXIT_WAIT_S = 5
_SUPERVISOR = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))
_PLAIN_WORD = re.compile(r"[\w./+ -]+")


def check_command(command: str) -> None:
    """Refuse a command that could not start for any task. Errors never quote it whole: it may hold a key."""
    if os.name != "posix":
        raise VakraError("--agent-command needs Linux or macOS.", "On Windows, run it under WSL.")
    syntax = subprocess.run(
        ["/bin/sh", "-n", "-c", command], capture_output=True, text=True, errors="replace"
    )
    if syntax.returncode:
        problem = syntax.stderr.strip().partition("\n")[0]
        raise VakraError(f"The shell cannot read --agent-command: {problem}.", "Check its quotes.")
    with suppress(ValueError):  # the shell has accepted it
        program, *arguments = shlex.split(command) or [""]
        if _PLAIN_WORD.fullmatch(program) and not _can_run(program):
            is_file = Path(program).is_file()
            raise VakraError(
                f"--agent-command starts with '{program}', which is not a program that can be run.",
                "Put its interpreter before it, as in `node agent.mjs`." if is_file else "Check its path.",
            )
        script = Path(arguments[0] if arguments and _PLAIN_WORD.fullmatch(arguments[0]) else "")
        is_interpreter = re.fullmatch(r"python[\d.]*|node|(ba)?sh", Path(program).name)
        if is_interpreter and script.suffix and not script.exists():
            raise VakraError(f"--agent-command runs {script}, which does not exist.", "Check its path.")


def _can_run(program: str) -> bool:
    if "/" in program:
        return shutil.which(program) is not None
    # The shell also knows its own commands, such as `cd`.
    lookup = ["/bin/sh", "-c", 'command -v "$0"', program]
    return subprocess.run(lookup, capture_output=True).returncode == 0


class AgentProcess:
    """One start of a command. However `answer` ends, no process of the command is left."""

    def __init__(self, command: str, variables: Mapping[str, str]) -> None:
        self._command = command
        self._variables = {**os.environ, **variables}
        self._stderr = b""
        self._scrubber = Scrubber(keys_in_environment())

    @property
    def last_stderr(self) -> str:
        """A sentence with the end of what it wrote to stderr, or nothing."""
        text = self._scrubber.error(self._stderr.decode(errors="replace")).strip()[-_STDERR_CHARS_SHOWN:]
        return text and f"Its stderr ends: {text}"

    async def answer(self, task: bytes) -> str:
        """Give the command `task` on stdin, and return its stdout. Raises `AgentFailed`."""
        async with self._started() as process, task_group() as group:
            group.start_soon(self._write, process, task)
            group.start_soon(self._read_stderr, process)
            output = await self._read_stdout(process)
            status = await process.wait()
        if status:
            raise AgentFailed(f"The command {_ended(status)}. {self.last_stderr}".strip())
        return self._scrubber.reply(output).decode("utf-8-sig", errors="replace").strip()

    @asynccontextmanager
    async def _started(self) -> AsyncIterator[Process]:
        process = None
        theirs, ours = os.pipe()
        try:
            # In a session of its own, so that Ctrl-C reaches only the engine and is not taken for a crash.
            with anyio.CancelScope(shield=True):
                process = await anyio.open_process(
                    (*_SUPERVISOR, str(theirs), self._command),
                    env=self._variables,
                    pass_fds=(theirs,),
                    start_new_session=True,
                )
            assert process is not None
            yield process
        except OSError as error:
            raise VakraError(
                f"The agent's command could not be started: {error.strerror}.", "Try a lower --concurrency."
            ) from error
        finally:
            os.close(theirs)
            os.close(ours)
            if process:
                with anyio.move_on_after(_EXIT_WAIT_S, shield=True), suppress(OSError):
                    await process.aclose()

    async def _write(self, process: Process, task: bytes) -> None:
        assert process.stdin is not None
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):  # it need not read
            await process.stdin.send(task)
            await process.stdin.aclose()

    async def _read_stdout(self, process: Process) -> bytes:
        assert process.stdout is not None
        output = bytearray()
        async for chunk in process.stdout:
            output += chunk
            if len(output) > MAX_STDOUT_BYTES:
                raise AgentFailed(f"The command wrote over {MAX_STDOUT_BYTES:,} bytes to stdout.")
        return bytes(output)

    async def _read_stderr(self, process: Process) -> None:
        assert process.stderr is not None
        written = 0
        async for chunk in process.stderr:
            self._stderr = (self._stderr + chunk)[-_STDERR_BYTES_KEPT:]
            if (written := written + len(chunk)) > MAX_STDERR_BYTES:
                raise AgentFailed(f"The command wrote over {MAX_STDERR_BYTES:,} bytes to stderr.")


def _ended(status: int) -> str:
    """Say what an exit status means. A shell gives 128 plus the number of a signal."""
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status if status < 0 else status - 128).name}"
    return f"exited with status {status}"
