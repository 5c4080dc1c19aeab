"""What routes share: the home, and the bodies that they take."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.security import HTTPBearer
from pydantic import AfterValidator, BaseModel, create_model

from nightcrew.config.fields import InvalidError, Strict, parse
from nightcrew.config.options import RUN_OPTIONS
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

Json = dict[str, Any]


async def _home(request: Request) -> Home:
    home: Home = request.app.state.home
    return home


Here = Annotated[Home, Depends(_home)]
Limit = Annotated[int, Query(ge=1, le=500)]


def routes(tag: str, prefix: str = "") -> APIRouter:
    """The guard checks the token. This only tells OpenAPI of it."""
    return APIRouter(prefix=prefix, tags=[tag], dependencies=[Depends(HTTPBearer(auto_error=False))])


def fields_of(model: type[BaseModel], names: Iterable[str]) -> dict[str, Any]:
    return {name: model.model_fields[name].rebuild_annotation() for name in names}


RUN_FIELDS = fields_of(RunSpec, RUN_OPTIONS)


class Options:
    """Marks a body that may hold these keys and no others. Those that were sent reach the route, as a dict."""

    def __init__(self, title: str, fields: dict[str, Any], required: Iterable[str] = ()) -> None:
        declared: dict[str, Any] = {name: (kind | None, None) for name, kind in fields.items()}
        self._model = create_model(title, __base__=Strict, **declared | {name: fields[name] for name in required})

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return AfterValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return self._model.model_json_schema()

    def _check(self, body: Json) -> Json:
        options = parse(self._model, body).model_dump(exclude_unset=True)
        for name, value in options.items():
            if any(
                re.search("[\0\ud800-\udfff]", str(text)) for text in (value if isinstance(value, list) else [value])
            ):
                raise InvalidError((name,), "This holds a NUL character, or half of a surrogate pair.")
        return options


def filled(options: Json) -> Json:
    return {name: value for name, value in options.items() if value is not None}


def workspace(home: Home) -> str:
    """A caller over HTTP stands in no folder, and a run may edit the files of its own without asking."""
    (folder := home.path / "workspace").mkdir(exist_ok=True)
    return str(folder)
