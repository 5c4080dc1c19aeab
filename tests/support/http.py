"""A loopback HTTP server for stand-ins to build on."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)


@dataclass
class Response:
    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)
    stalls: bool = False  # send the headers, and then nothing
    halt: tuple | None = None  # send this many bytes, and the rest once the event is set
    drops: bool = False  # close the connection with no answer


class Server:
    """Subclasses, or tests, supply `handle(request) -> Response`. It can be stopped and started on the same port."""

    def __init__(self):
        self.port = 0
        self.stopped = threading.Event()
        self._connections = set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        self.stopped.clear()
        self._httpd = _Httpd(("127.0.0.1", self.port), _Handler)
        self._httpd.owner = self
        self.port = self._httpd.server_port
        threading.Thread(target=self._httpd.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        self.stopped.set()
        self._httpd.shutdown()
        self._httpd.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class _Httpd(ThreadingHTTPServer):
    request_queue_size = 2048
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner._connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.owner._connections.discard(self.connection)

    def answer(self):
        length = int(self.headers.get("Content-Length", 0))
        raw = self.rfile.read(length)
        headers = {name.lower(): value for name, value in self.headers.items()}
        killed = len(raw) < length
        response = (
            Response(drops=True) if killed else self.server.owner.handle(Request(self.command, self.path, headers, raw))
        )
        if response.drops:
            self.close_connection = True
            return
        body, kind = response.body, "text/plain"
        if not isinstance(body, bytes | str):
            body, kind = json.dumps(body), "application/json"
        body = body.encode() if isinstance(body, str) else body
        self.send_response(response.status)
        for name, value in {
            "Content-Type": kind,
            "Content-Length": len(body) + response.stalls,
            **response.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if response.stalls:
            self.server.owner.stopped.wait(120)
            self.close_connection = True
        else:
            at, go_on = response.halt or (len(body), None)
            self.wfile.write(body[:at])
            if go_on and go_on.wait(120):
                self.wfile.write(body[at:])

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass
