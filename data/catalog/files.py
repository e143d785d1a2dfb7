"""Reads, writes and checks `catalog/<domain>.json`."""

import json
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from vakra_engine.data.catalog.records import (
    CATALOG_VERSION,
    PLACEHOLDER_LIST,
    Catalog,
    Endpoint,
    Parameter,
    Pattern,
    Split,
)
from vakra_engine.data.catalog.shapes import Each, Shape, inner_shapes
from vakra_engine.data.helpers.cache import cached_value, content_key
from vakra_engine.data.helpers.errors import VakraError, refuse_newer_format
from vakra_engine.data.helpers.file_watch import FileWatch
from vakra_engine.data.helpers.files import replace_atomically
from vakra_engine.data.helpers.text import read_json

MAX_SHAPE_DEPTH = 16
_CACHE_VERSION = 1  # raise it when a check becomes stricter
# A read-only connection would still run a PRAGMA or an ATTACH.
_QUERY = re.compile(r"(?:[\s(]|--[^\n]*+|/\*.*?\*/)*+(?:select|with|values)\b", re.IGNORECASE | re.DOTALL)
_DEFAULT_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}
_SEE_FORMAT = "docs/endpoint-catalog.md describes the format."


def read_catalog(path: Path) -> Catalog:
    """Read a catalog. One that has passed its checks is kept in the cache."""
    watch = FileWatch(path)

    def checked() -> Catalog:
        catalog = _parse_catalog(path)
        watch.check()
        return catalog

    return cached_value("routes", content_key("catalog", _CACHE_VERSION, watch.digest()), Catalog, checked)


def _parse_catalog(path: Path) -> Catalog:
    document = read_json(path)
    _check_version(document, path)
    try:
        catalog = msgspec.convert(document, Catalog)
    except msgspec.ValidationError as error:
        raise VakraError(f"{path} is not a valid catalog: {error}.", _SEE_FORMAT) from None
    _check_endpoints(catalog, path)
    return catalog


def write_catalog(path: Path, catalog: Catalog) -> None:
    _check_endpoints(catalog, path)
    with replace_atomically(path) as temporary:
        temporary.write_bytes(msgspec.json.format(msgspec.json.encode(catalog), indent=2) + b"\n")


def _check_version(document: object, path: Path) -> None:
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise VakraError(f'{path} is not a catalog: it must be an object with "version": 1.', _SEE_FORMAT)
    refuse_newer_format(path, "catalog", version, CATALOG_VERSION)


def _check_endpoints(catalog: Catalog, path: Path) -> None:
    if names := _repeated(endpoint.name for endpoint in catalog.endpoints):
        raise VakraError(f"{path} has more than one endpoint named '{names[0]}'.", "Rename or remove one.")
    for number, endpoint in enumerate(catalog.endpoints):
        fault = next(endpoint_faults(endpoint), None)
        try:
            json.dumps(msgspec.to_builtins(endpoint), allow_nan=False)
        except ValueError:  # Python's JSON reader lets `NaN` and `Infinity` through
            fault = fault or "it holds a number that is not finite"
        if fault:
            raise VakraError(f"{path}, endpoints[{number}] ('{endpoint.name}'): {fault}.", _SEE_FORMAT)


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def endpoint_faults(endpoint: Endpoint) -> Iterator[str]:
    """Yield what is wrong with an endpoint whose fields have the right types."""
    if not endpoint.name.strip():
        yield "its name is blank"
    if not _QUERY.match(endpoint.sql):
        yield "its SQL is not a query: it must open with SELECT, WITH or VALUES"
    for name in _repeated(parameter.name for parameter in endpoint.parameters):
        yield f"it has two parameters named '{name}'"
    for parameter in endpoint.parameters:
        if not _default_fits(parameter):
            default = json.dumps(parameter.default)
            yield f"the default of '{parameter.name}', {default}, is not of type {parameter.type}"
    yield from _binding_faults(endpoint)
    yield from _shape_faults(endpoint.reply, depth=1, in_each=False)


def _default_fits(parameter: Parameter) -> bool:
    if parameter.required or parameter.default is None:
        return True
    return type(parameter.default) in _DEFAULT_TYPES[parameter.type]


def _binding_faults(endpoint: Endpoint) -> Iterator[str]:
    types = {parameter.name: parameter.type for parameter in endpoint.parameters}
    for binding in endpoint.bound:
        match binding:
            case str(name) if name not in types:
                yield f"it binds '{name}', which is not one of its parameters"
            case Split(name, separator) if types.get(name) != "string" or not separator:
                yield f"splitting '{name}' needs a string parameter of that name and a separator"
            case Pattern(template) if (holes := template_holes(template)) is None or holes - types.keys():
                yield f"the pattern '{template}' may hold only names of its parameters between braces"
    if PLACEHOLDER_LIST in endpoint.sql:
        splits = sum(isinstance(binding, Split) for binding in endpoint.bound)
        if splits != 1 or endpoint.sql.count(PLACEHOLDER_LIST) != 1:
            yield f"'{PLACEHOLDER_LIST}' may appear once, with exactly one split binding"


def template_holes(template: str) -> set[str] | None:
    """The fields of a `str.format` template, or None if any is more than a plain name."""
    try:
        holes = [hole for _, *hole in string.Formatter().parse(template) if hole[0] is not None]
    except ValueError:
        return None
    names = {str(name) for name, _, _ in holes}
    plain = all(map(str.isidentifier, names)) and not any(spec or conversion for _, spec, conversion in holes)
    return names if plain else None


def _shape_faults(shape: Shape, depth: int, in_each: bool) -> Iterator[str]:
    if depth > MAX_SHAPE_DEPTH:
        yield f"its reply is nested more than {MAX_SHAPE_DEPTH} deep"
    elif in_each and isinstance(shape, Each):
        yield "its reply has an 'each' inside another, which would square its size"
    else:
        for inner in inner_shapes(shape):
            yield from _shape_faults(inner, depth + 1, in_each or isinstance(shape, Each))
