"""What an address holds, in the form that a model reads."""

import asyncio
from importlib.util import find_spec

from nightcrew import documents
from nightcrew.agent.web import pages
from nightcrew.agent.web.client import Client, Download
from nightcrew.home import Home
from nightcrew.runs.tools import Parts, ToolError


async def fetch(home: Home, address: str, *, render: bool, offset: int) -> str | Parts:
    async with Client(home.config.web_fetch, address) as client:
        got = await client.download(address)
        if got.response.is_error:
            said = await asyncio.to_thread(_as_text, got) if got.is_text else ""
            raise ToolError(f"{got.url} answered HTTP {got.response.status_code}: {said[:500]}")
        if documents.signature(got.body) or not (got.is_text or _is_html(got)):
            return await _as_file(got, offset)
        text = await (_rendered(home, client, got) if render and _is_html(got) else asyncio.to_thread(_as_text, got))
    return text + "\n[the page goes on past the download limit]" * got.cut


async def _as_file(got: Download, offset: int) -> str | Parts:
    if got.cut:
        raise ToolError(f"{got.url} is larger than the limit of {len(got.body):,} bytes.")
    name = got.url.path.rpartition("/")[2] or got.url.host
    if documents.is_document(got.body, name):
        return Parts(await documents.read(got.body, name, documents.Pages(first=max(offset, 1))))
    if "\0" in (text := await asyncio.to_thread(_as_text, got)):
        raise ToolError(f"{got.url} is no page, image or document: it is {got.media_type or 'of an unknown kind'}.")
    return text


def _is_html(got: Download) -> bool:
    return "html" in got.media_type or (not got.media_type and got.body.lstrip()[:1] == b"<")


def _as_text(got: Download) -> str:
    text = pages.decode(got.body, got.response.charset_encoding, is_html=_is_html(got))
    return pages.as_markdown(text, str(got.url)) if _is_html(got) else text


async def _rendered(home: Home, client: Client, got: Download) -> str:
    if not find_spec("playwright"):
        raise ToolError("`render` needs the `browser` extra. The user can run `pip install 'nightcrew[browser]'`.")
    from nightcrew.agent.web.browser import render

    html, url, faults = await render(client, got, home.env.for_commands())
    text = await asyncio.to_thread(pages.as_markdown, html, url, rendered=True)
    return text + (f"\n\n[{len(faults)} of the page's requests failed. The first: {faults[0]}]" if faults else "")
