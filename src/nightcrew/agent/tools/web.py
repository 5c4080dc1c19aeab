"""Fetching a page for a model, without letting it reach into this machine or its network."""

import asyncio
import ipaddress
import socket
import zlib
from collections.abc import Sequence

import httpx2
from bs4 import BeautifulSoup, UnicodeDammit
from markdownify import MarkdownConverter

from nightcrew.runs.tools import ToolError

BODY_LIMIT = 2_000_000
REDIRECT_LIMIT = 10
TIME_LIMIT = 30
_TEXT_TYPES = ("text/", "json", "xml", "javascript", "yaml")


async def fetch(address: str, allow_private: Sequence[str]) -> str:
    try:
        async with asyncio.timeout(TIME_LIMIT), httpx2.AsyncClient(timeout=None) as client:
            url = httpx2.URL(address)
            for _ in range(REDIRECT_LIMIT):
                response = await client.send(await _request(client, url, allow_private), stream=True)
                if not response.has_redirect_location:
                    return await _page(response, url)
                await response.aclose()
                url = url.join(response.headers["location"])
    except TimeoutError:
        raise ToolError(f"{address} did not answer within {TIME_LIMIT} seconds.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, zlib.error) as error:
        raise ToolError(f"Cannot fetch {address}: {error or type(error).__name__}") from None
    raise ToolError(f"{address} redirects more than {REDIRECT_LIMIT} times.")


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return ip.is_global and not ip.is_multicast


async def _request(client: httpx2.AsyncClient, url: httpx2.URL, allow_private: Sequence[str]) -> httpx2.Request:
    """A request to the very address that was checked, so that a second look-up cannot give another."""
    if url.scheme not in ("http", "https") or not url.host:
        raise ToolError(f"Only http:// and https:// addresses can be fetched, not '{url}'.")
    host, netloc = url.raw_host.decode(), url.netloc.decode()
    headers = {"Host": netloc, "User-Agent": "nightcrew", "Accept-Encoding": "gzip"}
    if {host, netloc}.isdisjoint(allow_private):
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        if not all(map(is_public, addresses)):
            raise ToolError(f"Refused: {host} is a private or loopback address, and is not in web_fetch.allow_private.")
        url = url.copy_with(host=addresses[0])
    return client.build_request("GET", url, headers=headers, extensions={"sni_hostname": host})


async def _page(response: httpx2.Response, url: httpx2.URL) -> str:
    kind = response.headers.get("content-type", "text/html").lower()
    if not any(text_type in kind for text_type in _TEXT_TYPES):
        raise ToolError(f"{url} is not a page of text: it is {kind}.")
    body = b""
    # Inflated here, with a bound: a small download can unpack to gigabytes.
    inflater = zlib.decompressobj(wbits=47) if response.headers.get("content-encoding") == "gzip" else None
    async for chunk in response.aiter_raw():
        body += inflater.decompress(chunk, BODY_LIMIT) if inflater else chunk
        if len(body) >= BODY_LIMIT:
            break
    declared = [response.charset_encoding] if response.charset_encoding else []
    text = await asyncio.to_thread(_as_markdown, body[:BODY_LIMIT], declared, "html" in kind)
    if response.is_error:
        raise ToolError(f"{url} answered HTTP {response.status_code}: {text[:500]}")
    return text + ("\n[the page goes on past the download limit]" if len(body) >= BODY_LIMIT else "")


def _as_markdown(body: bytes, encodings: list[str], is_html: bool) -> str:
    text = UnicodeDammit(body, encodings, is_html=is_html, user_encodings=["utf-8"]).unicode_markup or ""
    if not is_html:
        return text
    page = BeautifulSoup(text, "html.parser")
    for noise in page(["script", "style", "svg", "template", "noscript"]):
        noise.decompose()
    return str(MarkdownConverter(heading_style="ATX", strip=["img"]).convert_soup(page)).strip()
