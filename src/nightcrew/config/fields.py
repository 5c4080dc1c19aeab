"""What typed settings are made of, and how a wrong one is explained."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from nightcrew.errors import UsageError, suggest
from nightcrew.units import parse_duration, parse_zone

VARIABLE = re.compile(r"\$\{(\w+)\}")
BLANK = object()  # what stands after a key with no value, unlike `null`
_NO_VALUE = "This key has no value. Give it one, or take it out."
_SEPARATORS = " Write a number with no separator but a decimal point, as 1000 or 2.50."
_UNKNOWN_KEY = ("extra_forbidden", "invalid_key")
M = TypeVar("M", bound=BaseModel)


def _plainly(parse: Any) -> Any:
    """Let pydantic add the place to a parser's complaint."""

    def validate(value: Any) -> Any:
        try:
            return parse(value)
        except UsageError as error:
            raise ValueError(error) from None

    return validate


def _http_url(url: str) -> str:
    if not re.match(r"https?://[^\s/]+\S*$", url):
        raise ValueError("This must be a URL that starts with http:// or https://.")
    return url


def _amount(value: Any) -> Any:
    return str(value).strip().removeprefix("$") if isinstance(value, str | bool) else value


def may_be_thousands(typed: str) -> bool:
    """1.000 and 2.500 are thousands in much of the world, and nobody else writes dollars so."""
    return bool(re.fullmatch(r"[1-9]\d{0,2}\.\d\d0", typed))


def _cap(value: Any) -> Any:
    if isinstance(typed := _amount(_as_typed(value)), str) and may_be_thousands(typed):
        raise ValueError(f"'{typed}' can be read in two ways. Write {typed.replace('.', '')} or {typed[:-1]}.")
    return value


Seconds = Annotated[float, BeforeValidator(_plainly(parse_duration))]
Duration = Annotated[Seconds, Field(gt=0)]
# A tool's `timeout`: a model is shown a number, and may still write "5m".
Timeout = Annotated[float, BeforeValidator(_plainly(lambda v: parse_duration(v) if isinstance(v, str) else v))]
Zone = Annotated[str, AfterValidator(_plainly(lambda name: parse_zone(name).key))]
Url = Annotated[str, AfterValidator(_http_url)]
Count = Annotated[int, Field(ge=1, le=10**9)]
Usd = Annotated[float, Field(ge=0, le=10**9), BeforeValidator(_amount)]
Cap = Annotated[Usd, BeforeValidator(_cap)]


def _host(text: str) -> str:
    if not re.fullmatch(r"((\*\.)?[\w-]+(\.[\w-]+)*|\[[\da-f:]+\])(:\d{1,5})?", host := text.strip().lower()):
        raise ValueError(f"'{text}' is no host. Write example.com, *.example.com or 127.0.0.1:5432, with no URL.")
    return host


Host = Annotated[str, AfterValidator(_host)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)


@dataclass(frozen=True)
class Unknown:
    """A setting that is an error only when it is read."""

    why: str


class Section(Strict):
    """A part of config.yaml. A value may name a `${VARIABLE}`; one that is not set is an error only when it is read."""

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, data: Any) -> Any:
        """`null` leaves a known key out. So does a blank for a group of entries, as when they are commented out."""
        if not isinstance(data, dict):
            return data
        kept = dict(data)
        for key in data.keys() & cls.model_fields.keys():
            kind = get_origin(annotation := cls.model_fields[key].annotation)
            if data[key] is None or (data[key] is BLANK and (kind in (dict, list) or any(_models_in(annotation)))):
                del kept[key]
            elif kind is dict and isinstance(data[key], dict):
                kept[key] = {name: value for name, value in data[key].items() if value is not None}
        return kept

    @field_validator("*", mode="wrap")
    @classmethod
    def _substitute(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if info.context is None or any(_models_in(kind)):
            return validate(value)
        try:
            value = _substituted(_as_typed(value) if _is_text(kind) else value, info.context)
        except KeyError as error:
            return Unknown(
                f"config.yaml: '{info.field_name}' needs ${{{error.args[0]}}}, which is not set. "
                "Set it in the environment, or in the .env file beside config.yaml."
            )
        return validate(value)

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if type(value) is Unknown:
            raise UsageError(value.why)
        return value


def _is_text(annotation: Any) -> bool:
    """Whether it holds text, and nothing that would take a number as one."""
    return annotation is str or (Any not in get_args(annotation) and any(map(_is_text, get_args(annotation))))


def _as_typed(value: Any) -> Any:
    """YAML takes 3.10 and 0123 for numbers, but ruamel remembers how they were written."""
    if isinstance(value, list):
        return [_as_typed(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_typed(item) for key, item in value.items()}
    if isinstance(value, int | float) and type(value) not in (int, float, bool):
        from ruamel.yaml import YAML

        return YAML().representer.represent_data(value).value
    return value


def _substituted(value: Any, variables: Mapping[str, str]) -> Any:
    match value:
        case str():
            return VARIABLE.sub(lambda found: variables[found[1]], value)
        case list():
            return [_substituted(item, variables) for item in value]
        case dict():
            if blank := [key for key, item in value.items() if item is BLANK]:
                raise ValueError(f"'{blank[0]}' has no value. Give it one, after a colon and a space, or take it out.")
            return {key: _substituted(item, variables) for key, item in value.items()}
    if value is BLANK:
        raise ValueError(_NO_VALUE)
    return value


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


class InvalidError(UsageError):
    """Data that does not fit its model. `path` leads to the wrong value."""

    def __init__(self, path: tuple[str | int, ...], problem: str, meant: str | None = None) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}" if path else problem)
        self.path, self.problem = path, problem
        self.meant = meant  # for an unknown key, the known one that it surely misspells


def parse(model: type[M], data: object, variables: Mapping[str, str] | None = None) -> M:
    """Validate, and put the first fault in words, with the nearest right key or value."""
    try:
        return model.model_validate(data, context=variables)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] not in _UNKNOWN_KEY)
    path = fault["loc"]
    if fault["type"] in _UNKNOWN_KEY:
        raise _unknown_key(model, path)
    match fault["type"]:
        case "literal_error":
            choices = re.findall(r"'(.*?)'", fault["ctx"]["expected"])
            problem = f"Unknown value '{fault['input']}'. {suggest(str(fault['input']), choices)}"
        case "model_type" | "dict_type":
            problem = _NO_VALUE if fault["input"] is BLANK else "This must be a mapping, written as `key: value`."
        case "float_parsing" | "int_parsing":
            problem = f"'{fault['input']}' is not a {'whole ' if fault['type'] == 'int_parsing' else ''}number."
            problem += _SEPARATORS * bool(re.search(r"\d[,'.\s]\d.*\d{2}|\d,\d", str(fault["input"])))
        case "string_type" if isinstance(fault["input"], bool):
            problem = "This must be text. Put it in quotes."
        case "missing":
            problem = "This is required. Add it."
        case "value_error":
            problem = str(fault["ctx"]["error"])
        case _:
            problem = f"{fault['msg']}."
    raise InvalidError(path, problem)


def _unknown_key(holder: type[BaseModel], path: tuple[str | int, ...]) -> InvalidError:
    for step in path[:-1]:
        if field := holder.model_fields.get(str(step)):
            holder = next(_models_in(field.annotation), holder)
    key = str(path[-1])
    if key[:1].isdigit():
        return InvalidError(path, f"Unknown key. If a comma has split a value, mend that.{_SEPARATORS}")
    known = [field.alias or name for name, field in holder.model_fields.items()]
    if (start := re.split("[:= ]", key)[0]) in known:
        return InvalidError(path, f"Unknown key. Write `{start}: VALUE`, with a colon and then a space.")
    meant = get_close_matches(key.lower(), known, n=1, cutoff=0.8)
    return InvalidError(path, f"Unknown key. {suggest(key, known)}", *meant)
