"""The viewer's routes and server, which answers only requests from its own pages on this machine."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.viewer import chains, compare_pages, explorer, result_pages, run_pages, trajectory_pages
from vakra_engine.viewer.query import NotFound, UrlQuery, url
from vakra_engine.viewer.rendering import STATIC, compile_templates, render
from vakra_engine.viewer.site import Site

DEFAULT_PORT = 8731
LOOPBACK = "127.0.0.1"
LOOPBACK_NAMES = {LOOPBACK, "localhost", "[::1]"}
HEADERS = {
    # Bars take their widths from style attributes. No script but the viewer's own file may run.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def _html(text: str, status: int = 200) -> web.Response:
    return web.Response(text=text, status=status, content_type="text/html")


def _redirect(address: str) -> web.Response:
    return web.Response(status=303, headers={"Location": address})


def _download(text: str) -> web.Response:
    return web.Response(
        body=text.encode(errors="backslashreplace"),
        content_type="text/plain",
        headers={"Content-Disposition": 'attachment; filename="response.txt"'},
    )


Page = Callable[[Site, UrlQuery], str]
Wrap = Callable[[str], web.Response]
ROUTES: dict[str, tuple[Page, Wrap]] = {
    "/": (run_pages.leaderboard, _html),
    "/run": (run_pages.run, _html),
    "/tasks": (run_pages.tasks, _html),
    "/trajectory": (trajectory_pages.trajectory, _html),
    "/trajectory/response": (trajectory_pages.whole_response, _download),
    "/trajectory/explore": (explorer.open_trajectory, _redirect),
    "/result": (result_pages.result, _html),
    "/result/download": (result_pages.download, _download),
    "/compare": (compare_pages.compare, _html),
    "/compare/task": (compare_pages.flip, _html),
    "/explorer": (explorer.explorer, _html),
    "/explorer/change": (explorer.change_chain, _redirect),
}


def create_app(site: Site) -> web.Application:
    compile_templates()
    app = web.Application(middlewares=[_refuse_foreign, _explain_errors])
    app.on_response_prepare.append(_add_headers)
    for path, (page, wrap) in ROUTES.items():
        app.router.add_get(path, partial(_answer, site, page, wrap))
    app.router.add_get("/compare/ticked", _compare_selected)
    for file in STATIC.iterdir():
        app.router.add_get(f"/static/{file.name}", partial(_send_file, file))
    return app


async def serve(site: Site, port: int | None, ready: Callable[[str], None]) -> None:
    """Serve on loopback until interrupted. Without a port, the usual one is used if it is free."""
    limit = 2 * chains.MAX_ADDRESS
    runner = web.AppRunner(
        create_app(site), access_log=None, shutdown_timeout=1, max_line_size=limit, max_field_size=limit
    )
    await runner.setup()
    gc.freeze()  # a large page would otherwise pay for collections that walk every imported module
    stopped = asyncio.Event()
    with contextlib.suppress(NotImplementedError):  # Windows has no such handlers
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    try:
        await _listen(runner, [DEFAULT_PORT, 0] if port is None else [port])
        ready(f"http://{LOOPBACK}:{runner.addresses[0][1]}/")
        await stopped.wait()
    finally:
        await runner.cleanup()
        site.close()


async def _listen(runner: web.AppRunner, ports: Sequence[int]) -> None:
    for port in ports:
        try:
            await web.TCPSite(runner, LOOPBACK, port).start()
            return
        except OSError as error:
            if port == ports[-1]:
                raise VakraError(
                    f"Cannot listen on port {port}: {error.strerror}.", "Choose another --port."
                ) from error


async def _answer(site: Site, page: Page, wrap: Wrap, request: web.Request) -> web.Response:
    return wrap(await asyncio.to_thread(page, site, request.query))


async def _send_file(file: Path, _request: web.Request) -> web.FileResponse:
    # Windows' registry may map .js and .css to other types, which `nosniff` would then block.
    kinds = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
    return web.FileResponse(file, headers={"Content-Type": kinds[file.suffix]})


async def _compare_selected(request: web.Request) -> web.Response:
    selected = request.query.getall("run", [])
    among = "\n".join(selected[1:]) if len(selected) > 2 else None
    return _redirect(url("/compare", dict(zip(("baseline", "run"), selected, strict=False)), among=among))


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        problem: VakraError = NotFound("There is no such page.", "Start from the leaderboard.")
        status = 404
    except web.HTTPException:
        raise
    except VakraError as error:
        problem, status = error, 404 if isinstance(error, NotFound) else 400
    except Exception as error:
        logging.getLogger("aiohttp.server").exception("Cannot show %s", request.path)
        problem = VakraError(
            f"The viewer failed: {error!r}.",
            "Reload the page. The terminal that runs `vakra view` has the details.",
        )
        status = 500
    return _html(render("error", problem=problem), status)


@web.middleware
async def _refuse_foreign(request: web.Request, handler: Handler) -> web.StreamResponse:
    headers = request.headers
    opens_a_page = (headers.get("Sec-Fetch-Mode"), headers.get("Sec-Fetch-Dest")) == ("navigate", "document")
    is_from_elsewhere = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if _is_foreign(request) or (is_from_elsewhere and not opens_a_page):
        return web.Response(
            status=403,
            text="This request came from, or was addressed to, another site. "
            "Type the address that `vakra view` printed into the address bar.\n",
        )
    # A person may click a shared link, but another site's script may not set the viewer to work.
    if is_from_elsewhere and headers.get("Sec-Fetch-User") != "?1":
        return _html(render("link_from_elsewhere", address="/" + request.raw_path.lstrip("/\\")))
    return await handler(request)


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _is_foreign(request: web.Request) -> bool:
    # Any port is allowed, for SSH forwarding. It is the name that gives DNS rebinding away.
    host = request.headers.get("Host", "").lower()
    name, _, port = host.rpartition(":")
    return (name if port.isdecimal() else host) not in LOOPBACK_NAMES or request.headers.get(
        "Origin", f"http://{host}"
    ).lower() != f"http://{host}"
