"""A proxy of one run's own."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn

from nightcrew.external.model_proxy.app import ModelProxy
from nightcrew.external.model_proxy.guest import Guest


@asynccontextmanager
async def receiving(guest: Guest) -> AsyncIterator[tuple[str, str]]:
    """Serve this guest alone on a free loopback port. Gives the address and the token, which end with the block."""
    token = f"nc-{secrets.token_urlsafe(32)}"
    app = ModelProxy(guest.home, lambda _, shown: guest if secrets.compare_digest(ascii(shown), ascii(token)) else None)
    config = uvicorn.Config(app, ws="none", lifespan="off", log_config=None, access_log=False)
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        await server.startup([listener])  # its `serve` would take the process's signals over
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", token
        finally:
            for each in server.servers:
                each.close()
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await asyncio.gather(*server.server_state.tasks)  # a call that is cut off is charged first
