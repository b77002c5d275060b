"""The page's files, and a websocket for each open page. Nothing that it answers changes a ring.

A page sends {"ring": NAME or null, "channel": N} to choose, and "next" for each message.
"""

import asyncio
import errno
import json
import re
from contextlib import suppress
from importlib.resources import files

from aiohttp import WSCloseCode, WSMsgType, web
from aiohttp.typedefs import Handler

from ...outcome import Failure, Outcome
from ...stopping import Stop
from ...terminal import log
from . import Address
from .guard import Guard
from .hub import Hub, Page

MOST_PAGES = 32
_RING_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def run(address: Address, stop: Stop, first_ring: str | None) -> Outcome:
    return asyncio.run(_serve(address, stop, first_ring))


async def _serve(address: Address, stop: Stop, first_ring: str | None) -> Outcome:
    guard, hub = Guard(address.host, address.names), Hub()
    runner = web.AppRunner(_Site(guard, hub).application(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    surveying = asyncio.create_task(hub.run())
    try:
        url = _url(address.host, await _listen(runner, address))
        if not guard.is_local:
            log.warning("there is no password: whoever can reach this port sees the rings' data")
        log.info("the page is at %s%s", url, f"#{first_ring}" if first_ring else "")
        loop = asyncio.get_running_loop()

        def end() -> None:
            with suppress(RuntimeError):  # It has ended already.
                loop.call_soon_threadsafe(surveying.cancel)

        stop.on_request(end)
        with suppress(asyncio.CancelledError):
            await surveying
    finally:
        surveying.cancel()
        await runner.cleanup()
    return Outcome({"url": url})


def _url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


async def _listen(runner: web.AppRunner, address: Address) -> int:
    try:
        await web.TCPSite(runner, address.host, address.port).start()
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise Failure(
                f"port {address.port} of {address.host} is in use. Choose another --port, or 0 "
                "for a free one."
            ) from None
        raise Failure(
            f"cannot serve on {address.host} port {address.port}: {error}. Choose another --port, "
            "or a --host that is an address of this machine."
        ) from None
    return int(runner.addresses[0][1])


class _Site:
    def __init__(self, guard: Guard, hub: Hub) -> None:
        self._guard, self._hub = guard, hub
        folder = files(__package__) / "static"
        self._files = {
            file.name: (file.read_bytes(), _TYPES[suffix])
            for file in folder.iterdir()
            if (suffix := file.name.rpartition(".")[2]) in _TYPES
        }

    def application(self) -> web.Application:
        @web.middleware
        async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
            headers = request.headers
            if objection := self._guard.objection(headers.get("Host", ""), headers.get("Origin")):
                return web.Response(status=403, text=objection, headers=_HEADERS)
            return await handler(request)

        application = web.Application(middlewares=[check])
        application.router.add_get("/live", self._live)
        application.router.add_get("/{name:[^/]*}", self._file)
        return application

    async def _file(self, request: web.Request) -> web.Response:
        name = request.match_info["name"] or "index.html"
        if name not in self._files:
            raise web.HTTPNotFound
        body, kind = self._files[name]
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)

    async def _live(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(heartbeat=30, max_msg_size=1024, compress=False, timeout=1)
        await socket.prepare(request)
        if len(self._hub.pages) >= MOST_PAGES:
            reason = f"The server has its limit of {MOST_PAGES} open pages. Close one."
            await socket.close(code=WSCloseCode.TRY_AGAIN_LATER, message=reason.encode())
            return socket
        page = Page()
        self._hub.pages.add(page)
        sending = asyncio.create_task(_send(page, socket))
        try:
            async for message in socket:
                if message.type != WSMsgType.TEXT or not self._obey(page, message.data):
                    reason = "The server did not understand this page. Reload it."
                    await socket.close(code=WSCloseCode.UNSUPPORTED_DATA, message=reason.encode())
        finally:
            sending.cancel()
            self._hub.pages.remove(page)
            self._hub.update()
        return socket

    def _obey(self, page: Page, text: str) -> bool:
        if text == "next":
            page.ask()
            self._hub.update()
            return True
        try:
            choice = json.loads(text)
            ring, channel = choice["ring"], choice["channel"]
            if type(channel) is not int or not (ring is None or _RING_NAME.fullmatch(ring)):
                return False
        except (ValueError, TypeError, KeyError, RecursionError):
            return False
        self._hub.choose(page, ring, channel)
        return True


async def _send(page: Page, socket: web.WebSocketResponse) -> None:
    with suppress(ConnectionError):
        while True:
            message = await page.next_message()
            if isinstance(message, str):
                await socket.send_str(message)
            else:
                await socket.send_bytes(message)
