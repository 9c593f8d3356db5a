"""The console's web server, on 127.0.0.1.

The page itself holds nothing of the robot. All else needs the token that follows `#` in the address, which the page
sends in a header. It is no cookie, since a browser hands those to every port of a host.
"""

import re
import secrets
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

import msgspec

from contract_gateway.console.monitor import Monitor
from contract_gateway.contract import images
from contract_gateway.evaluation.page import data_url

Press = Callable[[str], tuple[bool, str]]  # an order in; whether it was carried out, and the gate's words

ORDERS = ("stop", "reset", "recover")
WIDEST = 640  # pixels of a picture
ASSETS = {
    "/": ("console/index.html", "text/html"),
    "/console.css": ("console/console.css", "text/css"),
    "/console.js": ("console/console.js", "text/javascript"),
    "/base.css": ("evaluation/templates/base.css", "text/css"),
    "/dom.js": ("evaluation/templates/dom.js", "text/javascript"),
}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_THIS_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, for an SSH tunnel


class ConsoleServer(ThreadingHTTPServer):
    """Raises OSError if the port is taken. Port 0 is any free one."""

    request_queue_size = 64

    def __init__(self, port: int, monitor: Monitor, press: Press) -> None:
        self.monitor, self.press, self.token = monitor, press, secrets.token_urlsafe(16)
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/#{self.token}"

    def handle_error(self, *request: object) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a closed tab is no error
            super().handle_error(*request)  # type: ignore[arg-type]


class _Handler(BaseHTTPRequestHandler):
    server: ConsoleServer
    timeout = 5

    def do_GET(self) -> None:
        if self.path in ASSETS and self._from_here():
            path, kind = ASSETS[self.path]
            self._reply(HTTPStatus.OK, files("contract_gateway").joinpath(path).read_bytes(), kind)
        elif self._admit("/status"):
            status, frames = self.server.monitor.look(cameras=True)
            pictures = []
            for name, frame in frames.items():
                height, width, _ = frame.shape
                size = min(width, WIDEST), max(1, height * min(width, WIDEST) // width)
                pictures.append((name, data_url(images.resize(frame, size), 80)))
            self._json({"status": status, "pictures": pictures})

    def do_POST(self) -> None:
        if self._admit(*(f"/{order}" for order in ORDERS)):
            done, words = self.server.press(self.path[1:])
            self._json({"done": done, "words": words})

    def log_message(self, *_: object) -> None:
        pass

    def _from_here(self) -> bool:
        """Another site's request names its own origin or, after DNS rebinding, its own host."""
        host = self.headers.get("Host", "")
        return bool(_THIS_HOST.fullmatch(host)) and self.headers.get("Origin") in (None, f"http://{host}")

    def _admit(self, *paths: str) -> bool:
        """Replies, if the answer is no."""
        given, token = self.headers.get("Authorization", ""), f"Bearer {self.server.token}"
        if not (self._from_here() and secrets.compare_digest(given.encode(), token.encode())):
            self._reply(HTTPStatus.FORBIDDEN, b"Open the address that `contract-gateway status` prints.\n")
        elif self.path not in paths:
            self._reply(HTTPStatus.NOT_FOUND, b"The console has no such page.\n")
        else:
            return True
        return False

    def _json(self, document: object) -> None:
        self._reply(HTTPStatus.OK, msgspec.json.encode(document), "application/json")

    def _reply(self, code: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(code)
        for name, value in {**HEADERS, "Content-Type": f"{kind}; charset=utf-8", "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
