from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from nightcrew.policy import access
from nightcrew.server.api.common import Here
from nightcrew.server.guard import cookie_name
from nightcrew.server.render import html

router = APIRouter()


@router.get("/signin")
def open_link(home: Here, request: Request, key: str = "") -> Response:
    if not key:  # a bookmark, or a reload after a refusal
        return RedirectResponse("/", 303)
    return _sign_in(home, request, access.honours(home, "link", key), "/")


@router.post("/signin")
def paste_link(
    home: Here, request: Request, key: Annotated[str, Form()] = "", then: Annotated[str, Form()] = "/"
) -> Response:
    pasted = key.strip().rpartition("key=")[2]
    return _sign_in(home, request, access.honours(home, "link", pasted) or access.is_token(home, pasted), then)


def _sign_in(home: Here, request: Request, admitted: bool, then: str) -> Response:
    if not admitted:
        return html(request, "signin", 401, then=then, refused=True)
    response = RedirectResponse("/" + then.lstrip("/"), 303)  # a path, and never another site
    secure = home.url.startswith(f"https://{request.headers['host']}")
    # Lax, so that the link in an approval notice opens signed in. The guard checks the origin of each change.
    cookie = access.issue(home, "cookie")
    response.set_cookie(cookie_name(home), cookie, access.LIFE["cookie"], httponly=True, secure=secure, samesite="lax")
    return response


@router.post("/signout")
def sign_out(home: Here) -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(home))
    return response
