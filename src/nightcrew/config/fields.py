"""What typed settings are made of, and how a wrong one is explained."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_args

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
)

from nightcrew.errors import UsageError, suggest
from nightcrew.units import parse_duration, parse_zone

VARIABLE = re.compile(r"\$\{(\w+)\}")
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


Seconds = Annotated[float, BeforeValidator(_plainly(parse_duration))]
Duration = Annotated[Seconds, Field(gt=0)]
# A tool's `timeout`: a model is shown a number, and may still write "5m".
Timeout = Annotated[float, BeforeValidator(_plainly(lambda v: parse_duration(v) if isinstance(v, str) else v))]
Zone = Annotated[str, AfterValidator(_plainly(lambda name: parse_zone(name).key))]
Url = Annotated[str, AfterValidator(_http_url)]
Count = Annotated[int, Field(ge=1, le=10**9)]
Usd = Annotated[
    float, Field(ge=0, le=10**9), BeforeValidator(lambda value: str(value) if type(value) is bool else value)
]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)


@dataclass(frozen=True)
class _Unset:
    variable: str


class Section(Strict):
    """A part of config.yaml. A value may name a `${VARIABLE}`; one that is not set is an error only when it is read."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _substitute(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        if info.context is None or any(_models_in(cls.model_fields[str(info.field_name)].annotation)):
            return validate(value)
        try:
            value = _substituted(value, info.context)
        except KeyError as error:
            return _Unset(error.args[0])
        return validate(value)

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if type(value) is _Unset:
            raise UsageError(
                f"config.yaml: '{name}' needs ${{{value.variable}}}, which is not set. "
                "Set it in the environment, or in the .env file beside config.yaml."
            )
        return value


def _substituted(value: Any, variables: Mapping[str, str]) -> Any:
    match value:
        case str():
            return VARIABLE.sub(lambda found: variables[found[1]], value)
        case list():
            return [_substituted(item, variables) for item in value]
        case dict():
            return {key: _substituted(item, variables) for key, item in value.items()}
    return value


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


class InvalidError(UsageError):
    """Data that does not fit its model. `path` leads to the wrong value."""

    def __init__(self, path: tuple[str | int, ...], problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}" if path else problem)
        self.path, self.problem = path, problem


def parse(model: type[M], data: object, variables: Mapping[str, str] | None = None) -> M:
    """Validate, and put the first fault in words, with the nearest right key or value."""
    try:
        return model.model_validate(data, context=variables)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    path = fault["loc"]
    match fault["type"]:
        case "extra_forbidden":
            holder: type[BaseModel] = model
            for step in path[:-1]:
                if field := holder.model_fields.get(str(step)):
                    holder = next(_models_in(field.annotation), holder)
            problem = f"Unknown key. {suggest(str(path[-1]), holder.model_fields)}"
        case "literal_error":
            choices = re.findall(r"'(.*?)'", fault["ctx"]["expected"])
            problem = f"Unknown value '{fault['input']}'. {suggest(str(fault['input']), choices)}"
        case "model_type" | "dict_type":
            problem = "This must be a mapping of keys to values."
        case "float_parsing" | "int_parsing":
            problem = f"'{fault['input']}' is not a {'whole ' if fault['type'] == 'int_parsing' else ''}number."
        case "string_type" if isinstance(fault["input"], bool):
            problem = "This must be text. Put it in quotes."
        case "missing":
            problem = "This is required. Add it."
        case "value_error":
            problem = str(fault["ctx"]["error"])
        case _:
            problem = f"{fault['msg']}."
    raise InvalidError(path, problem)
