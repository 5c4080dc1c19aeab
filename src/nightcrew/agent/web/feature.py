from collections.abc import Sequence

from nightcrew.home import Home
from nightcrew.runs.feature import Feature
from nightcrew.runs.outputs import shorten
from nightcrew.runs.session import Call, Caller, Tool
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import Parts, tool

SHOWN = 40_000


@tool("read")
async def web_fetch(call: Call, url: str, render: bool = False, offset: int = 1) -> str | Parts:
    """Read a web page, or a document from page `offset`. `render` runs scripts."""
    from nightcrew.agent.web.fetch import fetch

    found = await fetch(call.session.home, url, render=render, offset=offset)
    return shorten(call.session, found, SHOWN) if isinstance(found, str) else found


@tool("read")
async def web_search(caller: Caller, query: str) -> str:
    """Search the web."""
    from nightcrew.agent.web.search import search

    return await search(caller.home.config.web_search, query)


class WebTools(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        return (web_fetch,) if home.config.web_search.provider == "none" else (web_fetch, web_search)
