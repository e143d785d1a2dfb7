"""The chaining tools' descriptions, read from upstream's source."""

import ast
from typing import Any

from msgspec import Struct

from vakra_engine.data.upstream.syntax import (
    Unsupported,
    assigned,
    assignments,
    function,
    keyword,
    template,
    text,
    unsupported,
)

_HANDLE_FIELDS = ("data_label", "data_label_1", "data_label_2")


class _InputModel(Struct, frozen=True):
    description: str
    fields: dict[str, str]


class _ToolEntry(Struct, frozen=True):
    description: str
    model: str = ""


class ChainingWording(Struct, frozen=True):
    _tools: dict[str, _ToolEntry]
    _getter: str
    _handle: str
    _models: dict[str, _InputModel]  # by class name

    def description(self, tool: str) -> str:
        """A tool's description. Upstream leaves it empty for most tools of the selection family."""
        return self._tools[tool].description if tool in self._tools else ""

    def getter_description(self, column: str, dtype: str) -> str:
        return self._getter.format(column=column, dtype=repr(dtype)).strip()

    def described(self, schema: dict[str, Any], tool: str = "") -> dict[str, Any]:
        """A copy of a tool's input schema with upstream's descriptions. A getter's is found by its title."""
        model = self._tools[tool].model if tool in self._tools else ""
        return self._described(schema, model or schema.get("title", ""))

    def _described(self, schema: dict[str, Any], model: str) -> dict[str, Any]:
        wording = self._models.get(model)
        if wording is None:
            return schema
        described = dict(schema)
        if "$defs" in schema:
            described["$defs"] = {name: self._described(each, name) for name, each in schema["$defs"].items()}
        if "properties" in schema:
            described["properties"] = {
                name: each | {"description": self._handle}
                if name in _HANDLE_FIELDS
                else _with_description(each, wording.fields.get(name))
                for name, each in schema["properties"].items()
            }
        return _with_description(described, wording.description)


def _with_description(schema: dict[str, Any], description: str | None) -> dict[str, Any]:
    """Add a description to a schema, with the keys sorted as pydantic leaves them."""
    return dict(sorted((schema | {"description": description}).items())) if description else schema


def read_tools(registry: ast.Module) -> dict[str, _ToolEntry]:
    tools = {}
    # Upstream's router merges both lists, so a selection entry blanks a shared tool's description.
    for listing in (assigned(registry, "SLOT_FILLING_TOOLS"), assigned(registry, "SELECTION_TOOLS")):
        if not isinstance(listing, ast.List):
            raise unsupported(listing, "a list of tools")
        for entry in listing.elts:
            name = _entry(entry, "name")
            if name is None:
                raise Unsupported(entry, "a tool has no name")
            docstring, model = _entry(entry, "docstring"), _entry(entry, "input_model")
            name = assigned(registry, name.id) if isinstance(name, ast.Name) else name
            tools[text(name, "a name")] = _ToolEntry(
                text(docstring, "a description") if docstring else "",
                model.id if isinstance(model, ast.Name) else "",
            )
    return tools


def read_models(module: ast.Module) -> dict[str, _InputModel]:
    models: dict[str, _InputModel] = {}
    configured: dict[str, str] = {}  # a description in `model_config` is inherited; a docstring is not
    for node in module.body:
        if not isinstance(node, ast.ClassDef):
            continue
        parent = next((base.id for base in node.bases if isinstance(base, ast.Name)), "")
        inherited = models[parent].fields if parent in models else {}
        configured[node.name] = _configured_description(node) or configured.get(parent, "")
        description = configured[node.name] or ast.get_docstring(node) or ""
        models[node.name] = _InputModel(description, inherited | _field_descriptions(node))
    return models


class ServerWording(Struct, frozen=True):
    get_data: str
    handle: str
    column: str
    models: dict[str, _InputModel]


def read_server_wording(server: ast.Module) -> ServerWording:
    handle = assigned(server, "_HANDLE_FIELD_SCHEMA")
    extractor = function(server, "_extract_schema_from_active_data")
    columns = [_entry(node, "description") for node in ast.walk(extractor) if isinstance(node, ast.Dict)]
    column = next(filter(None, columns), None)
    if column is None:
        raise Unsupported(extractor, "columns have no description")
    return ServerWording(
        get_data=text(assigned(server, "self.tool_docstrings[GET_DATA_FCN]"), "a description"),
        handle=text(_entry(handle, "description") or handle, "a description"),
        column=template(column, {"key": "{column}"}),
        models=read_models(server),
    )


def read_getter_template(getters: ast.Module, column_description: str) -> str:
    holes = {
        "column": "{column}",
        "column_description": column_description,
        "getter_return_type": "list[{dtype}]",
    }
    builder = function(getters, "create_getter")
    for part in assignments(builder, "getter_docstring"):
        holes["getter_docstring"] = template(part, holes)
        if len(holes["getter_docstring"]) > 100_000:
            raise Unsupported(part, "the getters' description is too long")
    if "getter_docstring" not in holes:
        raise Unsupported(builder, "getters have no description")
    return holes["getter_docstring"]


def combine(
    tools: dict[str, _ToolEntry], models: dict[str, _InputModel], server: ServerWording, getter: str
) -> ChainingWording:
    return ChainingWording(
        tools | {"get_data": _ToolEntry(server.get_data)}, getter, server.handle, models | server.models
    )


def _entry(node: ast.expr, key: str) -> ast.expr | None:
    if not isinstance(node, ast.Dict):
        raise unsupported(node, "a table of settings")
    pairs = zip(node.keys, node.values, strict=True)
    return next(
        (value for name, value in pairs if isinstance(name, ast.Constant) and name.value == key), None
    )


def _configured_description(model: ast.ClassDef) -> str:
    config = next(assignments(model, "model_config"), None)
    extra = keyword(config, "json_schema_extra") if isinstance(config, ast.Call) else None
    description = _entry(extra, "description") if extra else None
    return text(description, "a description") if description else ""


def _field_descriptions(model: ast.ClassDef) -> dict[str, str]:
    descriptions = {}
    for node in model.body:
        match node:
            case ast.AnnAssign(ast.Name(name), _, value):
                description = keyword(value, "description") if isinstance(value, ast.Call) else None
                descriptions[name] = text(description, "a description") if description else ""
    return descriptions
