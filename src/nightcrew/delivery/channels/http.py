"""What the channels that speak HTTP share."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

import httpx2

from nightcrew.delivery.channels import RetryError, UnconfirmedError
from nightcrew.delivery.channels.files import FileRefusedError, on_disk
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs.blobs import Blob
from nightcrew.text import one_line
from nightcrew.tls import certificates

TIMEOUT = httpx2.Timeout(20, connect=10)
UPLOAD_TIMEOUT = httpx2.Timeout(180, connect=10)
_kept: ContextVar[Callable[[], httpx2.AsyncClient]] = ContextVar("kept")


def _client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(timeout=TIMEOUT, verify=certificates())


@asynccontextmanager
async def kept_alive() -> AsyncIterator[None]:
    """The posts within share a connection. Keep it short: on one that has gone stale, a message is left in doubt."""
    async with AsyncExitStack() as stack:

        @cache
        def client() -> httpx2.AsyncClient:  # made in the first post, so that a bad proxy setting fails that post
            stack.push_async_callback((made := _client()).aclose)
            return made

        stack.callback(_kept.reset, _kept.set(client))
        yield


async def post(
    url: str, body: object, headers: dict[str, str] | None = None, *, method: str = "POST", **options: Any
) -> httpx2.Response:
    """Tells a request that never left from one that may have been acted on. No error names the URL: it may be a key."""
    try:
        async with nullcontext(kept()) if (kept := _kept.get(None)) else _client() as client:
            return await client.request(method, url, json=body, headers=headers, **options)
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise RetryError(f"Cannot connect to {httpx2.URL(url).host}: {str(error) or type(error).__name__}.") from None
    except httpx2.TransportError as error:
        raise UnconfirmedError(f"It was sent, but no answer came ({type(error).__name__}).") from None


async def upload(
    home: Home, url: str, field: str, file: Blob, form: dict[str, Any], headers: dict[str, str] | None = None
) -> httpx2.Response:
    """Post a file as a form does."""
    with on_disk(home, file) as path, path.open("rb") as content:
        files = {field: (file.name, content, file.media_type)}
        response = await post(url, None, headers, data=form, files=files, timeout=UPLOAD_TIMEOUT)
    if response.status_code == 413:
        raise FileRefusedError("It is too large.")
    return response


async def download(url: str, headers: dict[str, str] | None = None) -> bytes:
    if not (response := await post(url, None, headers, method="GET")).is_success:
        raise refusal(response, response.reason_phrase)
    return response.content


def json_of(response: httpx2.Response) -> dict[str, Any]:
    """A chat service's answer. None of them takes a message with a web page, so that came from the network."""
    if response.is_success and response.text.lstrip().startswith("<"):
        raise RetryError("A web page answered in place of the service. Does the network want a login?")
    try:
        body = response.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def refusal(response: httpx2.Response, said: object = None, wait: float | None = None) -> NightcrewError:
    message = f"HTTP {response.status_code}: {one_line(str(said or response.text), 300)}"
    if response.status_code in (504, 524):  # a gateway passed it on, and gave up waiting for the answer
        return UnconfirmedError(message)
    if response.status_code in (408, 429) or response.is_server_error:
        header = response.headers.get("retry-after", "")
        return RetryError(message, wait or (float(header) if header.replace(".", "", 1).isdigit() else None))
    return NightcrewError(message)


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def pieces(text: str, limit: int, length: Callable[[str], int] = utf16_length) -> Iterator[str]:
    """Cut at a line's end, or else between words, where there is one in the later half of the piece."""
    while text:
        end = min(len(text), limit)
        while (excess := length(text[:end]) - limit) > 0:
            end -= max(excess // 5, 1)
        if end < len(text):
            end = text.rfind("\n", end // 2, end) + 1 or text.rfind(" ", end // 2, end) + 1 or end
        if text[:end].strip():
            yield text[:end]
        text = text[end:]


def fenced_pieces(text: str, limit: int, length: Callable[[str], int] = utf16_length) -> Iterator[str]:
    """Like `pieces`, but a code block that is cut is closed, and opened again in the next."""
    if length(text) <= limit:
        yield text
        return
    inside = False
    for piece in pieces(text, limit - 8, length):
        opening = "```\n" if inside else ""
        inside ^= piece.count("```") % 2 == 1
        yield opening + piece + ("\n```" if inside else "")
