"""Reading and writing `catalog/<domain>.json`."""

from pathlib import Path

import msgspec

from vakra_engine.data.catalog.checks import endpoint_faults, repeated, spelling_fault
from vakra_engine.data.catalog.records import CATALOG_VERSION, Catalog
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.files import replace_atomically
from vakra_engine.data.helpers.text import read_json

_SEE_FORMAT = "docs/endpoint-catalog.md describes the format."


def read_catalog(path: Path) -> Catalog:
    document = read_json(path)
    _check_version(document, path)
    try:
        catalog = msgspec.convert(document, Catalog)
    except (msgspec.ValidationError, UnicodeError) as error:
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
    if version > CATALOG_VERSION:
        raise VakraError(
            f"{path} is a version {version} catalog, and this release reads up to version {CATALOG_VERSION}.",
            "Upgrade vakra-engine.",
        )


def _check_endpoints(catalog: Catalog, path: Path) -> None:
    if names := repeated(endpoint.name for endpoint in catalog.endpoints):
        raise VakraError(f"{path} has more than one endpoint named '{names[0]}'.", "Rename or remove one.")
    for number, endpoint in enumerate(catalog.endpoints):
        if fault := next(endpoint_faults(endpoint), None) or spelling_fault(endpoint):
            raise VakraError(f"{path}, endpoints[{number}] ('{endpoint.name}'): {fault}.", _SEE_FORMAT)
