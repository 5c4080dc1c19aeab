"""HTTP for the providers' SDKs, which see an empty stream where a server sent one whole body."""

import json
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2

from nightcrew.tls import certificates

CONNECT_TIMEOUT = 5.0


@dataclass
class Exchange:
    whole: httpx2.Response | None = None  # what came in place of a stream


exchange: ContextVar[Exchange] = ContextVar("exchange")


class Connections(httpx2.AsyncClient):
    """Within one exchange, a second request gets the first one's whole body again, and so costs nothing."""

    def __init__(self) -> None:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
        super().__init__(verify=certificates(), timeout=None, limits=limits)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        current = exchange.get(Exchange())
        if current.whole:
            return current.whole
        request.extensions["timeout"] = {**request.extensions.get("timeout", {}), "connect": CONNECT_TIMEOUT}
        response = await super().send(request, **options)
        kind = response.headers.get("content-type", "")
        if response.status_code == 200 and kind.startswith(("application/json", "text/html")):
            body = await response.aread()
            if status := _status_of_error(body):
                response.status_code = status
            elif not body.lstrip().startswith((b"data:", b"event:")):
                current.whole = response
        return response


def _status_of_error(body: bytes) -> int | None:
    """Gateways send their 200 before they know how the call went."""
    with suppress(ValueError):
        match json.loads(body):
            case {"error": {"code": int(code)}} if 400 <= code < 600:
                return code
            case {"error": error} if error:
                return 500
    return None
