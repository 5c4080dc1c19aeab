"""Errors, in hal0's shape."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from nightcrew.config.fields import InvalidError
from nightcrew.config.options import flags_as_fields
from nightcrew.errors import ConflictError, NightcrewError, NotFoundError, UsageError
from nightcrew.server.render import html

_STATUSES = {NotFoundError: 404, ConflictError: 409, UsageError: 400, NightcrewError: 503}
_CODES = {400: "invalid", 413: "too_large"}


class Problem(BaseModel):
    code: str
    message: str
    details: dict[str, Any]


class Failure(BaseModel):
    error: Problem


DOCUMENTED: dict[int | str, dict[str, Any]] = {"4XX": {"model": Failure, "description": "Refused, with the reason."}}


class RefusalError(HTTPException):
    def __init__(
        self, status: int, message: str, code: str = "", headers: Mapping[str, str] | None = None, **details: Any
    ) -> None:
        super().__init__(status, message, headers)
        self.code, self.details = code or _CODES.get(status) or HTTPStatus(status).name.lower(), details

    @classmethod
    def of(cls, error: Exception, code: str = "") -> "RefusalError":
        match error:
            case RefusalError():
                return error
            case HTTPException():
                return cls(error.status_code, error.detail, headers=error.headers)
            case RequestValidationError():
                fault = error.errors()[0]
                if fault["loc"][0] == "body":
                    return cls(400, "The body must be a JSON object, sent as application/json.")
                return cls(400, f"{fault['loc'][1]}: {fault['msg']}.")
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        place = {"field": str(error.path[0])} if isinstance(error, InvalidError) and error.path else {}
        return cls(status, flags_as_fields(str(error)), code, None, **place)


@contextmanager
def coded(codes: Mapping[type[NightcrewError], str]) -> Iterator[None]:
    """Give errors the codes that hal0's clients know. The first kind that fits counts."""
    try:
        yield
    except tuple(codes) as error:
        raise RefusalError.of(error, next(code for kind, code in codes.items() if isinstance(error, kind))) from None


@contextmanager
def named_in_body() -> Iterator[None]:
    """An unknown persona, model or job in a body is bad input. A 404 would say that the URL's own thing is gone."""
    try:
        yield
    except NotFoundError as error:
        raise UsageError(str(error)) from None


def explain(request: Request, error: Exception) -> Response:
    refusal = RefusalError.of(error)
    problem = request.app.state.home.env.mask(
        {"code": refusal.code, "message": refusal.detail, "details": refusal.details}
    )
    if "text/html" in request.headers.get("accept", ""):
        template = "signin" if refusal.status_code == 401 else "error"
        then = f"{quote(request.scope['path'])}?{request.scope['query_string'].decode('latin-1')}".removesuffix("?")
        return html(request, template, refusal.status_code, problem=problem, then=then)
    return JSONResponse({"error": problem}, refusal.status_code, refusal.headers)


def explain_in(app: FastAPI) -> None:
    for kind in (NightcrewError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, explain)
