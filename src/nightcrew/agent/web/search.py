"""Search providers. One that does not answer properly is an error: "no results" would be a false report."""

import asyncio
import html
import re
from collections.abc import Awaitable, Callable
from typing import Any

import httpx2

from nightcrew.config.settings import WebSearch
from nightcrew.runs.tools import ToolError
from nightcrew.text import one_line
from nightcrew.tls import certificates

RESULTS, TIME_LIMIT = 8, 30
Hit = tuple[str, str, str | None]  # title, address, extract


class ProviderError(Exception):
    pass


async def search(settings: WebSearch, query: str) -> str:
    if not query.strip():
        raise ToolError("The query is empty.")
    try:
        async with asyncio.timeout(TIME_LIMIT):
            hits = await _PROVIDERS[settings.provider](settings, query)
    except TimeoutError:
        why = f"It did not answer within {TIME_LIMIT} seconds."
    except (ProviderError, httpx2.HTTPError) as error:
        why = str(error) or type(error).__name__
    except (ValueError, LookupError, TypeError, AttributeError):
        why = "Its answer holds no list of results. Check web_search.url."
    else:
        listed = [f"[{_plain(title)}]({url})\n{_plain(extract)}".strip() for title, url, extract in hits[:RESULTS]]
        return "\n\n".join(listed) or "No results."
    raise ToolError(f"The search failed at {settings.provider}, so nothing is known about this query. {why}")


def _plain(text: str | None) -> str:
    return one_line(html.unescape(re.sub(r"</?(strong|b|em|span)\b[^>]*>", "", text or "")), 400)


async def _ask(method: str, url: str, **options: Any) -> Any:
    accept = {"Accept": "application/json"}
    async with httpx2.AsyncClient(verify=certificates(), timeout=None, headers=accept) as client:
        response = await client.request(method, url, **options)
    if not response.is_success:
        said = "" if "html" in response.headers.get("content-type", "") else one_line(response.text, 300)
        mend = {
            401: "Check web_search.api_key.",
            403: "Check web_search.api_key or, for SearXNG, that `search.formats` in its settings lists json.",
            429: "Its rate limit is reached.",
        }
        raise ProviderError(f"HTTP {response.status_code}. {mend.get(response.status_code, '')} {said}".strip())
    return response.json()


def _endpoint(url: str, path: str) -> str:
    return url.rstrip("/").removesuffix(path) + path


async def _searxng(settings: WebSearch, query: str) -> list[Hit]:
    answer = await _ask("GET", _endpoint(str(settings.url), "/search"), params={"q": query, "format": "json"})
    hits = [(hit.get("title"), hit["url"], hit.get("content")) for hit in answer["results"] if hit.get("url")]
    if not hits and (down := answer.get("unresponsive_engines")):
        raise ProviderError(f"Its engines failed: {', '.join(f'{name} ({why})' for name, why, *_ in down)}.")
    return hits


async def _brave(settings: WebSearch, query: str) -> list[Hit]:
    url = _endpoint(settings.url or "https://api.search.brave.com", "/res/v1/web/search")
    key = {"X-Subscription-Token": settings.api_key}
    answer = await _ask("GET", url, params={"q": query, "count": RESULTS}, headers=key)
    if answer.get("type") == "search" and not answer.get("web"):  # it leaves out a section that is empty
        return []
    return [(hit["title"], hit["url"], hit.get("description")) for hit in answer["web"]["results"]]


async def _tavily(settings: WebSearch, query: str) -> list[Hit]:
    url = _endpoint(settings.url or "https://api.tavily.com", "/search")
    key = {"Authorization": f"Bearer {settings.api_key}"}
    answer = await _ask("POST", url, json={"query": query, "max_results": RESULTS}, headers=key)
    return [(hit["title"], hit["url"], hit.get("content")) for hit in answer["results"]]


async def _ddgs(settings: WebSearch, query: str) -> list[Hit]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        found = await asyncio.to_thread(lambda: DDGS().text(query, max_results=RESULTS))
    except DDGSException as error:
        # It says "No results found." also when every engine has refused.
        cause = "They may be refusing this machine" if "No results" in str(error) else one_line(str(error), 300)
        raise ProviderError(f"Its engines gave nothing. {cause}. Try other words, or try later.") from None
    return [(hit["title"], hit["href"], hit.get("body")) for hit in found]


_PROVIDERS: dict[str, Callable[[WebSearch, str], Awaitable[list[Hit]]]] = {
    "ddgs": _ddgs,
    "searxng": _searxng,
    "brave": _brave,
    "tavily": _tavily,
}
