"""Answers as data that fits a JSON Schema."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from nightcrew.errors import UsageError
from nightcrew.streams import DECODER, JsonReader
from nightcrew.text import one_line, read_text

Schema = dict[str, Any]
_FENCED = re.compile(r"^```(?:json)?[ \t]*\n(.*?)\n```", re.DOTALL | re.MULTILINE | re.IGNORECASE)


def read_schema(path: Path) -> Schema:
    values = list(JsonReader([read_text(path)], path).values())
    return checked(values[0] if len(values) == 1 else None, path)


def checked(schema: Any, source: object) -> Schema:
    if not isinstance(schema, dict):
        raise UsageError(f'{source} must be one JSON Schema, such as {{"type": "object", "properties": {{…}}}}.')
    try:
        kind = validator_for(schema, Draft202012Validator)
        kind.check_schema(schema)
    except SchemaError as error:
        raise UsageError(f"{source} is not a valid JSON Schema, at {error.json_path}: {error.message}.") from None
    if not schema.keys() & kind.VALIDATORS.keys():
        raise UsageError(
            f'{source} would let every answer through. A JSON Schema has keys like "type" or "properties".'
        )
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in _references(schema):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise UsageError(f"{source}: The $ref '{reference}' is not in this schema. Copy it into $defs.") from None
    return schema


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(node.get("$ref"), str):
        yield node["$ref"]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _references(child)


def instruction(schema: Schema) -> str:
    return (
        f"Your last message must be one JSON value, and nothing else, that fits this JSON Schema:\n{json.dumps(schema)}"
    )


def data_in(answer: str) -> Any:
    """Models like to put JSON in a code fence. Raises ValueError."""
    fenced = _FENCED.findall(answer)
    return DECODER.decode(fenced[0] if len(fenced) == 1 else answer)


def flaw(schema: Schema, answer: str) -> str | None:
    try:
        data = data_in(answer)
    except (ValueError, RecursionError) as error:
        return f"The answer is not JSON: {error}."
    # With a registry of its own, a validator fetches no $ref.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    if misfit := best_match(validator.iter_errors(data)):
        return f"The answer does not fit the schema, at {misfit.json_path}: {one_line(misfit.message, 500)}."
    return None
