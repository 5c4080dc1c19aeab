"""Requests on a model's behalf, which must not reach into this machine or its network."""

import asyncio
import ipaddress
import socket
import zlib
from collections.abc import Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from urllib.request import getproxies, proxy_bypass

import httpx2

from nightcrew.config.settings import WebFetch
from nightcrew.documents import SIZE_LIMIT
from nightcrew.runs.tools import ToolError
from nightcrew.tls import certificates

TEXT_LIMIT = 5_000_000
REDIRECT_LIMIT = 10
TIME_LIMIT, LOOKUP_LIMIT = 60, 5
_TEXT_TYPES = ("text/", "/json", "+json", "ndjson", "/xml", "+xml", "javascript", "yaml")
_LOCAL_NAMES = (".localhost", ".local", ".internal", ".home.arpa")


@dataclass(frozen=True)
class Download:
    url: httpx2.URL  # after redirects
    response: httpx2.Response
    body: bytes
    cut: bool

    @property
    def media_type(self) -> str:
        return _media_type(self.response)

    @property
    def is_text(self) -> bool:
        return _is_text(self.response)


class Client(AsyncExitStack):
    """Makes the requests that one address leads to: its redirects, and what its page loads."""

    def __init__(self, settings: WebFetch, address: str) -> None:
        super().__init__()
        self._settings, self._address = settings, address
        # One for each host: requests go to bare addresses, and two hosts at one must not share a TLS connection.
        self._clients: dict[tuple[str, str | None], httpx2.AsyncClient] = {}

    async def download(
        self, address: str, method: str = "GET", headers: Mapping[str, str] = {}, content: bytes | None = None
    ) -> Download:
        try:
            async with asyncio.timeout(TIME_LIMIT):
                url = httpx2.URL(address)
                for _ in range(REDIRECT_LIMIT):
                    async with aclosing(await self._send(method, url, headers, content)) as response:
                        if not response.has_redirect_location:
                            return Download(url, response, *await _read(response))
                    before, url = url, url.join(response.headers["location"])
                    if url.netloc != before.netloc:
                        headers = {name: headers[name] for name in headers.keys() - {"cookie", "authorization"}}
                    if response.status_code < 307:
                        method, content = "GET", None
        except TimeoutError:
            raise ToolError(f"{address} did not answer within {TIME_LIMIT} seconds.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError, zlib.error) as error:
            raise ToolError(f"Cannot fetch {address}: {str(error) or type(error).__name__}") from None
        raise ToolError(f"{address} redirects more than {REDIRECT_LIMIT} times.")

    async def _send(
        self, method: str, url: httpx2.URL, given: Mapping[str, str], content: bytes | None
    ) -> httpx2.Response:
        if url.scheme not in ("http", "https") or not url.host:
            raise ToolError(f"Only http:// and https:// addresses can be fetched, not '{url}'.")
        host, netloc, proxy = url.raw_host.decode(), url.netloc.decode(), _proxy_for(url)
        allowed = not {host, netloc}.isdisjoint(self._settings.allow_private)
        headers = httpx2.Headers({"User-Agent": "nightcrew"})
        headers.update(given)
        if method == "GET" and url.netloc == httpx2.URL(self._address).netloc:
            configured = self._settings.headers.get(netloc) or self._settings.headers.get(host, {})
            if configured and url.scheme == "http" and not allowed:
                raise ToolError(f"{host} gets headers from web_fetch.headers, so it is fetched only over https://.")
            headers.update(configured)
        headers.update({"Host": netloc, "Accept-Encoding": "gzip"})
        if not allowed:
            url = url.copy_with(host=await _checked(host, proxied=bool(proxy)))
        if not (client := self._clients.get((host, proxy))):
            client = httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(certificates(), proxy=proxy), timeout=None)
            self._clients[host, proxy] = client
            self.push_async_callback(client.aclose)
        named = {} if proxy else {"sni_hostname": host}
        request = client.build_request(method, url, headers=headers, content=content, extensions=named)
        return await client.send(request, stream=True)


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return ip.is_global and not ip.is_multicast


def _proxy_for(url: httpx2.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def _checked(host: str, *, proxied: bool) -> str:
    """Where to connect: the very address that was checked, so that a second look-up cannot give another.

    A proxy gets the name, since it may be the only one that can resolve it.
    """
    refusal = ToolError(f"Refused: {host} is a private or loopback address, and is not in web_fetch.allow_private.")
    name = host.rstrip(".")
    if name.endswith(_LOCAL_NAMES) or not ("." in name or ":" in name) or "%" in name:
        raise refusal
    try:
        async with asyncio.timeout(LOOKUP_LIMIT if proxied else None):
            found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except OSError:
        if not proxied:
            raise
        found = []
    addresses = [str(entry[4][0]) for entry in found]
    if not all(map(is_public, addresses)):
        raise refusal
    return host if proxied else addresses[0]


def _media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def _is_text(response: httpx2.Response) -> bool:
    return any(text_type in _media_type(response) for text_type in _TEXT_TYPES)


async def _read(response: httpx2.Response) -> tuple[bytes, bool]:
    """The body, and whether it was cut. It is inflated here, with a bound: a small one can unpack to gigabytes."""
    body, limit = bytearray(), TEXT_LIMIT if _is_text(response) else SIZE_LIMIT
    packed = response.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate")
    inflater = zlib.decompressobj(wbits=47)
    async for chunk in response.aiter_raw():
        body += inflater.decompress(chunk, limit + 1 - len(body)) if packed else chunk
        if len(body) > limit:
            del body[limit:]
            return bytes(body), True
    return bytes(body), False
