"""Runs a shell command, and kills every process that it started when it ends or is no longer wanted.

It is run as a script, with the read end of a pipe and the command. The pipe's closing is the order to stop,
so the order also comes if the engine is killed. It imports only the standard library, to start quickly.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def main(pipe: int, command: str) -> int:
    os.set_inheritable(pipe, False)
    if sys.platform == "linux":
        # Orphans become children of this process, even those that leave the command's process group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    shell = os.posix_spawn(
        "/bin/sh", ["sh", "-c", command], os.environ, setpgroup=0, setsigdef=ignored_by_python
    )

    def kill_group(*_: object) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(shell, signal.SIGKILL)

    signal.signal(signal.SIGTERM, kill_group)
    threading.Thread(target=lambda: kill_group(os.read(pipe, 1)), daemon=True).start()
    while (ended := os.wait())[0] != shell:
        pass
    kill_group()
    _kill_orphans()
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def _kill_orphans() -> None:
    with suppress(ChildProcessError):  # there are none left
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
                    with suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:  # noqa: PTH123
                        if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                            os.kill(int(name), signal.SIGKILL)
                os.wait()


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2]))
