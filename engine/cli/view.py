"""`vakra view`: serves the viewer and opens it in a browser."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from vakra_engine.cli.options import SplitOption, SuiteOption, UpstreamOption, flag
from vakra_engine.data.helpers.errors import VakraError


def command(
    runs: Annotated[
        list[Path] | None, Argument(metavar="[RUNS]...", help="Runs, or folders of them. [default: runs]")
    ] = None,
    suite: SuiteOption = None,
    split: SplitOption = "train",
    upstream: UpstreamOption = None,
    port: Annotated[
        int | None, flag("The port to listen on. [default: 8731, or any free one]", "N", min=0, max=65535)
    ] = None,
    no_open: Annotated[bool, flag("Print the address without opening a browser.", "--no-open")] = False,
) -> None:
    """Browse runs, failures and tools in the browser. Only this machine can connect.

    Example:
      vakra view runs
    """
    import asyncio
    import contextlib

    from vakra_engine.viewer.app import serve
    from vakra_engine.viewer.site import Site

    for folder in runs or ():
        if not folder.is_dir():
            raise VakraError(f"There is no folder {folder}.", "Give a run's folder, or a folder of runs.")
    site = Site(runs or [Path("runs")], suite, split, upstream)

    def ready(address: str) -> None:
        print(f"The viewer is at {address} (Ctrl-C stops it)", flush=True)
        if not no_open:
            _open_browser(address)

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(site, port, ready))


def _open_browser(address: str) -> None:
    import os
    import sys
    import threading
    import webbrowser

    # Without a screen, `webbrowser` would start a text browser over this terminal.
    screens = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    has_screen = sys.platform != "linux" or any(map(os.environ.get, screens))
    if has_screen and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
