"""Keeps other sites out of the viewer, and the network out of its pages."""

from aiohttp import web
from aiohttp.typedefs import Handler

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


@web.middleware
async def refuse_foreign(request: web.Request, handler: Handler) -> web.StreamResponse:
    if _is_foreign(request):
        return web.Response(
            status=403,
            text="This request came from, or was addressed to, another site. "
            "Type the address that `vakra view` printed into the address bar.\n",
        )
    return await handler(request)


async def add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _is_foreign(request: web.Request) -> bool:
    # Any port is allowed, for SSH forwarding. It is the name that gives DNS rebinding away.
    host = request.headers.get("Host", "").lower()
    name, _, port = host.rpartition(":")
    return (
        (name if port.isdecimal() else host) not in LOOPBACK_NAMES
        or request.headers.get("Origin", f"http://{host}").lower() != f"http://{host}"
        or request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    )
