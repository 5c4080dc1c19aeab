"""A server's schemas in a form that every provider takes. One that is refused would fail each request of the run."""

from typing import Any

from jsonschema import Draft202012Validator, SchemaError

from nightcrew.runs.tools import ToolError
from nightcrew.text import one_line

_UNIONS = ("allOf", "anyOf", "oneOf")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "not", *_UNIONS)
_NOT_AT_THE_TOP = ("enum", "const", "not", "$schema", "$ref")


def portable(schema: dict[str, Any]) -> dict[str, Any]:
    """It may allow more than the server's own, which calls are still checked against. Raises ToolError."""
    try:
        plain = _mended(_as_one_object(schema, schema), schema)
        Draft202012Validator.check_schema(plain)
    except SchemaError as error:
        raise ToolError(f"its schema is not valid at {error.json_path}: {one_line(error.message, 200)}") from None
    except (RecursionError, TypeError, AttributeError):
        raise ToolError("its schema is not valid") from None
    return dict(plain)


def _as_one_object(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """The properties of all its alternatives. Only what each of them requires stays required."""
    schema = (_target(schema, root) or {}) | schema
    merged = {key: value for key, value in schema.items() if key not in (*_UNIONS, *_NOT_AT_THE_TOP)}
    choices = {name: [field] for name, field in schema.get("properties", {}).items()}
    required = list(schema.get("required") or [])
    for union in _UNIONS:
        cases = [_as_one_object(case, root) for case in schema.get(union, ())]
        for case in cases:
            for name, field in case["properties"].items():
                if field not in choices.setdefault(name, []):
                    choices[name].append(field)
            shared = union == "allOf"
            required += [
                n for n in case.get("required", ()) if shared or all(n in c.get("required", ()) for c in cases)
            ]
    properties = {name: fields[0] if len(fields) == 1 else {"anyOf": fields} for name, fields in choices.items()}
    needs = {"required": list(dict.fromkeys(required))} if required else {}
    return merged | {"type": "object", "properties": properties} | needs


def _mended(node: Any, root: dict[str, Any]) -> Any:
    if isinstance(node, list):
        return [_mended(each, root) for each in node]
    if not isinstance(node, dict):
        return node
    node = node | {key: _mended(node[key], root) for key in _NESTED if key in node}
    node |= {key: {name: _mended(each, root) for name, each in node[key].items()} for key in _MAPS if key in node}
    if isinstance(node.get("items"), list):  # a tuple, as older drafts write it
        node["items"] = {"anyOf": node["items"]} if node["items"] else {}
    if "array" in node.get("type", ()):
        node.setdefault("items", {})
    if "$ref" in node and _target(node, root) is None:
        del node["$ref"]
    return node


def _target(node: dict[str, Any], root: dict[str, Any]) -> Any:
    """What its `$ref` points to, if that is in the schema itself."""
    start, *steps = node.get("$ref", "").split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        found = found.get(step) if isinstance(found, dict) else None
    return found
