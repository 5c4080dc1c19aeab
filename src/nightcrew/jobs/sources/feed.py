"""`feed:URL`: RSS, Atom and JSON Feed."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from io import BytesIO

import httpx2

from nightcrew.config.fields import VARIABLE
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.jobs.sources import Item, Look, Source, Watch
from nightcrew.tls import certificates

SIZE_LIMIT, TIME_LIMIT = 30_000_000, 60
_VALIDATORS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
_HEADERS = {
    "User-Agent": "nightcrew",
    "Accept": "application/atom+xml, application/rss+xml, application/feed+json, */*",
}


@dataclass(frozen=True)
class Entry:
    id: str
    title: str
    link: str
    date: str
    body: str
    is_html: bool

    @property
    def key(self) -> str:
        return self.id or (f"{self.link} {self.title}" if self.link else f"{self.title} {self.date} {self.body}")

    def item(self) -> Item:
        from markdownify import markdownify

        head = "\n".join(filter(None, [self.title, self.link, self.date]))
        return Item(self.key, f"{head}\n\n{(markdownify(self.body) if self.is_html else self.body).strip()}".strip())


class Feed(Source):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        if not re.match(r"https?://[^\s/]+\S*$|\$\{", watch.address):
            raise UsageError(f"The source feed:{watch.address} needs a URL that starts with http:// or https://.")

    async def items(self, look: Look) -> AsyncIterator[Item]:
        variables = self.watch.home.env.variables
        url = VARIABLE.sub(lambda found: variables.get(found[1], found[0]), self.watch.address)
        try:
            async with asyncio.timeout(TIME_LIMIT):
                response, data = await _fetch(url, {_VALIDATORS[name]: value for name, value in look.cursor.items()})
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise NightcrewError(f"It cannot be fetched: {str(error) or 'No answer in time'}.") from None
        if response.status_code == 304:
            return
        if not response.is_success:
            raise NightcrewError(f"It answered {response.status_code} {response.reason_phrase}.")
        for entry in reversed(await asyncio.to_thread(list, _entries(response, data))):
            if look.wants(entry.key):
                yield await asyncio.to_thread(entry.item)
        look.cursor = {name: response.headers[name] for name in _VALIDATORS if name in response.headers}


async def _fetch(url: str, conditions: dict[str, str]) -> tuple[httpx2.Response, bytearray]:
    async with (
        httpx2.AsyncClient(verify=certificates(), follow_redirects=True, timeout=None) as client,
        client.stream("GET", url, headers=_HEADERS | conditions) as response,
    ):
        data = bytearray()
        async for chunk in response.aiter_bytes():
            data += chunk
            if len(data) > SIZE_LIMIT:
                raise NightcrewError(f"It is larger than the limit of {SIZE_LIMIT:,} bytes.")
        return response, data


def _entries(response: httpx2.Response, data: bytearray) -> Iterator[Entry]:
    try:
        document = json.loads(data)
    except ValueError:
        yield from _xml_entries(response, data)
        return
    listed = document.get("items") if isinstance(document, dict) else None
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise NightcrewError("It is JSON, but no JSON Feed. For an API, use lines:COMMAND.")
    for entry in listed:
        said = {name: str(value) for name, value in entry.items() if value is not None}
        text = said.get("content_text")
        body = text or said.get("content_html") or said.get("summary", "")
        id, title, link, date = (said.get(name, "") for name in ("id", "title", "url", "date_published"))
        yield Entry(id, title, link, date, body, is_html=not text)


def _xml_entries(response: httpx2.Response, data: bytearray) -> Iterator[Entry]:
    import feedparser  # type: ignore[import-untyped]

    # With no base address, as feedparser would resolve each id against it, and a redirect would make them all new.
    headers = {"content-type": response.headers.get("content-type", "")}
    feed = feedparser.parse(BytesIO(data), response_headers=headers, sanitize_html=False, resolve_relative_uris=False)
    if not feed.entries and (not feed.get("version") or "SAX" in type(feed.get("bozo_exception")).__name__):
        raise NightcrewError("It is not an RSS, Atom or JSON feed.")
    for entry in feed.entries:
        body = (entry.get("content") or [entry.get("summary_detail") or {}])[0]
        id, title, link = (entry.get(name, "") for name in ("id", "title", "link"))
        link = "" if link == id and "/" not in id else link  # feedparser takes any id for a link
        date = entry.get("published") or dict(entry).get("updated", "")
        yield Entry(id, title, link, date, body.get("value", ""), is_html="html" in body.get("type", ""))
