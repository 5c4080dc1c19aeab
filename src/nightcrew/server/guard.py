"""What every request passes first. A route is closed unless it is named here."""

from urllib.parse import unquote, urlsplit

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nightcrew.errors import NightcrewError
from nightcrew.external.model_proxy import app
from nightcrew.home import Home
from nightcrew.jobs import webhooks
from nightcrew.policy import access
from nightcrew.runs.lifecycle import id_for
from nightcrew.server import address
from nightcrew.server.errors import RefusalError, explain

BODY_LIMIT = 10_000_000
HOOKS = "/hooks/"
OPEN_PATHS = ("/health", "/signin")
OPEN_FOLDERS = (HOOKS, "/static/")  # a webhook checks its job's own secret
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def cookie_name(home: Home) -> str:
    """Cookies know no ports, and a machine may serve several homes."""
    return f"nightcrew-{id_for(str(home.path))[:8]}"


class Guard:
    def __init__(self, app: ASGIApp, home: Home) -> None:
        self._app, self._home = app, home

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
                headers.setdefault("Cache-Control", "no-cache" if "etag" in headers else "no-store")
            await send(message)

        request = Request(scope)
        limit = webhooks.BODY_LIMIT if scope["path"].startswith(HOOKS) else BODY_LIMIT
        try:
            self._check_caller(request)
            _check_form(request, limit)
        except (RefusalError, NightcrewError) as error:
            return await explain(request, error)(scope, receive, send_with_headers)
        await RequestBodyLimitMiddleware(self._app, limit)(scope, receive, send_with_headers)

    def _check_caller(self, request: Request) -> None:
        home, path, headers = self._home, request.scope["path"], request.headers
        if not path.startswith(HOOKS) and not address.is_ours(home, headers.get("host", "")):
            raise RefusalError(403, "This Host is not the daemon's. Name it in server.public_url in config.yaml.")
        if path in OPEN_PATHS or path.startswith(OPEN_FOLDERS):
            return
        if path in app.PATHS or path.startswith(app.FOLDER):  # it checks tokens itself, and knows narrower ones
            return
        if access.is_token(home, access.bearer(headers.get("authorization", ""))):
            return
        if not access.honours(home, "cookie", request.cookies.get(cookie_name(home), "")):
            mend = "Send `Authorization: Bearer TOKEN`. `nightcrew dashboard --token` prints the token."
            raise RefusalError(401, mend, headers={"WWW-Authenticate": "Bearer"})
        own = (f"http://{headers['host']}", f"https://{headers['host']}", _origin(home.url))
        if request.method not in ("GET", "HEAD") and headers.get("origin") not in own:
            raise RefusalError(403, "With the sign-in cookie, only the dashboard's own pages may change things.")


def _origin(url: str) -> str:
    return "://".join(urlsplit(url)[:2])


def _check_form(request: Request, limit: int) -> None:
    if int(request.headers.get("content-length", 0)) > limit:
        raise RefusalError(413, f"The body is larger than the limit of {limit:,} bytes.")
    if "\0" in request.scope["path"] + unquote(request.scope["query_string"]):
        raise RefusalError(400, "The URL holds a NUL character.")
