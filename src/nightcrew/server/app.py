"""The application, and uvicorn around it."""

import asyncio
import socket
from concurrent.futures import Future
from contextlib import nullcontext
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.routing import Route

from nightcrew.external.model_proxy.app import FOLDER, PATHS, ModelProxy
from nightcrew.home import Home
from nightcrew.server import errors
from nightcrew.server.api import approvals, board, hal0, hooks, jobs, runs, system
from nightcrew.server.guard import Guard
from nightcrew.server.mcp_tools import GROUPS, served_tools
from nightcrew.server.pages import board as board_pages
from nightcrew.server.pages import control, overview, signin
from nightcrew.server.pages import jobs as job_pages
from nightcrew.server.pages import runs as run_pages

LAST_REQUESTS_SECONDS = 1


def create_app(home: Home) -> FastAPI:
    app = FastAPI(
        title="nightcrew",
        version=version("nightcrew"),
        docs_url=None,  # both viewers load their scripts from a CDN
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.home, app.state.hook_calls = home, hooks.Calls()
    for part in (system, runs, jobs, board, approvals, hal0, hooks):
        app.include_router(part.router, responses=errors.DOCUMENTED)
    for pages in (signin, overview, job_pages, run_pages, board_pages, control):
        app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("nightcrew.server", "static")]))
    outside = ModelProxy(home, owners_tools=lambda: served_tools(GROUPS))
    app.router.routes += [Route(path, outside) for path in (*PATHS, FOLDER + "{rest:path}")]
    errors.explain_in(app)
    app.add_middleware(Guard, home=home)
    return app


def serve(home: Home, listener: socket.socket, stop: Future[None]) -> None:
    """Until `stop` has a result, or nobody has called for `daemon.rest_after`."""

    class Server(uvicorn.Server):
        async def main_loop(self) -> None:
            """uvicorn's own wakes ten times a second."""
            stopped, state, answered = asyncio.wrap_future(stop), self.server_state, None
            while not stopped.done() and (state.connections or state.total_requests != answered):
                answered = state.total_requests
                await asyncio.wait([stopped], timeout=home.config.daemon.rest_after)

        def capture_signals(self) -> Any:
            return nullcontext()

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            for connection in list(self.server_state.connections):
                # A stream of events never ends by itself.
                asyncio.get_running_loop().call_later(LAST_REQUESTS_SECONDS, connection.transport.abort)
            await super().shutdown(sockets)

    config = uvicorn.Config(
        create_app(home),
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=5 * LAST_REQUESTS_SECONDS,
    )
    asyncio.run(Server(config).serve([listener]))
