"""The OpenAPI schema as one HTML page, which needs no network and runs no script."""

import json
from importlib import resources
from typing import Any, NamedTuple

import jinja2

JsonObject = dict[str, Any]


class _Field(NamedTuple):
    name: str
    type_name: str
    description: str


class _Body(NamedTuple):
    is_list: bool
    fields: list[_Field]
    """Of each element, if the body is a list."""
    examples: list[str]


class _Route(NamedTuple):
    name: str
    description: str
    parameters: list[_Field]
    body: _Body
    reply: _Body


def render_docs_page(openapi: JsonObject) -> str:
    describer = _RouteDescriber(openapi["components"]["schemas"])
    routes = [
        describer.describe_route(f"{method.upper()} {path}", operation)
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    ]
    template = resources.files(__package__).joinpath("docs.html.jinja").read_text("utf-8")
    return jinja2.Environment(autoescape=True).from_string(template).render(routes=routes, info=openapi["info"])


class _RouteDescriber:
    def __init__(self, named_schemas: JsonObject) -> None:
        self._named_schemas = named_schemas

    def describe_route(self, name: str, operation: JsonObject) -> _Route:
        parameters = []
        for parameter in operation.get("parameters", ()):
            label = parameter["name"] + (" (header)" if parameter["in"] == "header" else "")
            description = parameter.get("description")
            parameters.append(self._describe_field(label, parameter["schema"], parameter["required"], description))
        return _Route(
            name=name,
            description=operation.get("description", ""),
            parameters=parameters,
            body=self._describe_body(operation.get("requestBody", {})),
            reply=self._describe_body(operation["responses"]["200"]),
        )

    def _resolve_reference(self, schema: JsonObject) -> JsonObject:
        return self._named_schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def _describe_type(self, schema: JsonObject) -> str:
        schema = self._resolve_reference(schema)
        if "anyOf" in schema:
            type_names = [self._describe_type(member) for member in schema["anyOf"] if member.get("type") != "null"]
            return " or ".join(dict.fromkeys(type_names))
        if "enum" in schema or "const" in schema:
            return " or ".join(map(json.dumps, schema.get("enum") or [schema["const"]]))
        return "list" if schema.get("type") == "array" else str(schema.get("type", "any"))

    def _describe_field(
        self, name: str, schema: JsonObject, is_required: bool, description: str | None = None
    ) -> _Field:
        sentences = [description or schema.get("description")]
        if is_required:
            sentences.append("Required.")
        elif schema.get("default") is not None:
            sentences.append(f"By default {json.dumps(schema['default'])}.")
        return _Field(name, self._describe_type(schema), " ".join(filter(None, sentences)))

    def _describe_body(self, body: JsonObject) -> _Body:
        schema = self._resolve_reference(body.get("content", {}).get("application/json", {}).get("schema", {}))
        is_list = schema.get("type") == "array"
        element = self._resolve_reference(schema["items"]) if is_list else schema
        examples = schema.get("examples") or [[example] for example in element.get("examples", ())]
        fields = [
            self._describe_field(name, field_schema, name in element.get("required", ()))
            for name, field_schema in element.get("properties", {}).items()
        ]
        return _Body(is_list, fields, [json.dumps(example) for example in examples])
