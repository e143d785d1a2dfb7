"""The endpoint catalog: a declarative format for SQL tools."""

from vakra_engine.data.catalog.files import read_catalog, write_catalog
from vakra_engine.data.catalog.records import Catalog, Endpoint, Fixed, Parameter, Pattern, Split
from vakra_engine.data.catalog.shapes import column_list, first_row, row_arrays, row_objects

__all__ = [
    "Catalog",
    "Endpoint",
    "Fixed",
    "Parameter",
    "Pattern",
    "Split",
    "column_list",
    "first_row",
    "read_catalog",
    "row_arrays",
    "row_objects",
    "write_catalog",
]
