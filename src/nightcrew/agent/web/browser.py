"""Running a page's scripts in the machine's Chromium.

The browser has no network of its own. Each request that it wants is made by our client, under the guard of any fetch.
"""

import asyncio
import os
import shutil
from contextlib import suppress
from itertools import count
from weakref import WeakKeyDictionary

from playwright.async_api import Error, Page, Route, async_playwright

from nightcrew.agent.web.client import TEXT_LIMIT, TIME_LIMIT, Client, Download
from nightcrew.runs.tools import ToolError
from nightcrew.text import one_line

REQUEST_LIMIT, BROWSERS_AT_ONCE = 300, 2
SETTLE_SECONDS = 10
_PROGRAMS = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
    *(f"/Applications/{name}.app/Contents/MacOS/{name}" for name in ("Chromium", "Google Chrome")),
)
_NO_NETWORK = (
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)
_OF_THE_TRANSFER = ("content-encoding", "content-length", "transfer-encoding")
_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


class _Network:
    def __init__(self, client: Client, first: Download) -> None:
        self._client, self._numbers = client, count(1)
        self._first: Download | None = first
        self.faults: list[str] = []

    async def answer(self, route: Route) -> None:
        request = route.request
        with suppress(Error):  # the page may have gone on, or been closed
            if request.resource_type in ("image", "media", "font"):
                return await route.abort()
            try:
                if next(self._numbers) > REQUEST_LIMIT:
                    raise ToolError(f"The page makes more than {REQUEST_LIMIT} requests.")
                got, self._first = self._first, None
                if got is None:
                    headers = await request.all_headers()
                    got = await self._client.download(request.url, request.method, headers, request.post_data_buffer)
            except ToolError as error:
                self.faults.append(str(error))
                return await route.abort()
            given = got.response.headers
            headers = {name: given[name] for name in given if name not in _OF_THE_TRANSFER}
            if cookies := given.get_list("set-cookie"):
                headers["set-cookie"] = "\n".join(cookies)
            await route.fulfill(status=got.response.status_code, headers=headers, body=got.body)


async def render(client: Client, first: Download, environment: dict[str, str]) -> tuple[str, str, list[str]]:
    """The page's HTML and address once it has settled, and why any of its requests failed."""
    if not (program := next(filter(None, map(shutil.which, _PROGRAMS)), None)):
        raise ToolError("`render` needs Chromium or Chrome, and this machine has neither on its PATH.")
    network = _Network(client, first)
    turn = _turns.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(BROWSERS_AT_ONCE))
    try:
        async with turn, async_playwright() as playwright, asyncio.timeout(TIME_LIMIT):
            browser = await playwright.chromium.launch(
                executable_path=program,
                args=_NO_NETWORK,
                env={**environment},
                chromium_sandbox=os.geteuid() != 0,  # it has none for root
            )
            context = await browser.new_context(service_workers="block", accept_downloads=False)
            await context.route("**/*", network.answer)
            page = await context.new_page()
            await page.goto(str(first.url), wait_until="commit")
            html = await _settled(page)
            if not page.url.startswith("http"):
                raise ToolError(f"{first.url} leads to a page that cannot be loaded. {' '.join(network.faults[-1:])}")
            return html[:TEXT_LIMIT], page.url, network.faults
    except TimeoutError:
        raise ToolError(f"{first.url} did not render within {TIME_LIMIT} seconds.") from None
    except Error as error:
        raise ToolError(f"Chromium could not render {first.url}: {one_line(error.message, 400)}") from None


async def _settled(page: Page) -> str:
    """Waits for the network to rest, and then for the page to stop changing. Some never do either."""
    with suppress(TimeoutError):
        async with asyncio.timeout(SETTLE_SECONDS):
            before = None
            while True:
                await page.wait_for_load_state("networkidle")
                with suppress(Error):  # it is on its way to another address
                    if before == (before := await page.content()):
                        return before
                await asyncio.sleep(0.7)
    return await page.content()
