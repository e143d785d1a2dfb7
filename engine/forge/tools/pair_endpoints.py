"""Turns the SQL of a pair into an endpoint, with its literals as parameters."""

from collections.abc import Mapping

from sqlglot import exp

from vakra_engine.data.catalog import Endpoint, Parameter, column_list, row_objects
from vakra_engine.data.catalog.records import ParameterType
from vakra_engine.data.records import Call
from vakra_engine.forge.questions.query import Value
from vakra_engine.forge.schema.tables import TableProfile
from vakra_engine.forge.schema.words import identifier_of
from vakra_engine.forge.tools.catalog import CatalogBuilder, free_name
from vakra_engine.forge.tools.sql_wording import SqlWording
from vakra_engine.forge.tools.statements import PLACEHOLDER, literal_of, to_text, with_marks

_TYPES: dict[type, ParameterType] = {str: "string", int: "integer", float: "number"}
_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Like, exp.Between, exp.In)


def endpoint_call(
    original: exp.Query, width: int, tables: Mapping[str, TableProfile], catalog: CatalogBuilder
) -> Call:
    """The call that gives a statement's rows, of `width` columns. Its endpoint is added if it is new."""
    tree = original.copy()
    wording = SqlWording(tables)
    parameters: dict[tuple[str, Value], Parameter] = {}
    for node, value in _arguments(tree):
        name, description = _parameter_wording(node, wording)
        if (name, value) not in parameters:
            unique = free_name(name, [parameter.name for parameter in parameters.values()])
            parameters[name, value] = Parameter(unique, _TYPES[type(value)], description)
        node.replace(exp.Placeholder(this=PLACEHOLDER + parameters[name, value].name))
    name, description, keys = wording.title(tree), f"Get {wording.phrase(tree)}.", wording.keys(tree, width)
    sql, bindings = with_marks(_with_plain_aliases(tree))
    endpoint = Endpoint(
        name=name,
        description=description,
        sql=sql,
        parameters=tuple(parameters.values()),
        bindings=bindings,
        reply=column_list(keys[0]) if width == 1 else row_objects("results", *keys),
    )
    meaning = _lower_names(tree), tuple(parameter.type for parameter in parameters.values())
    arguments = {parameter.name: value for (_, value), parameter in parameters.items()}
    return Call(catalog.add(meaning, endpoint).name, arguments)


def _arguments(tree: exp.Query) -> list[tuple[exp.Expr, Value]]:
    """The literals that a question supplies: those compared with the data, and limits other than 1."""
    found = []
    for node in tree.dfs():
        value, parent = literal_of(node), node.parent
        if value is not None and parent is not None:
            is_compared = isinstance(parent, _COMPARISONS) and parent.find(exp.Column, exp.AggFunc)
            if is_compared or (isinstance(parent, exp.Limit) and value != 1):
                found.append((node, value))
    return found


def _parameter_wording(node: exp.Expr, wording: SqlWording) -> tuple[str, str]:
    test = node.parent
    assert test is not None
    if isinstance(test, exp.Limit):
        return "limit", "How many results to return"
    # In `5 IN (a, b)`, there is no single other side.
    other = test.expression if node is test.this else test.this
    other = other or next(test.find_all(exp.Column, exp.AggFunc))
    subject = wording.phrase(other)
    name = identifier_of(wording.short(other), "value")[:40].rstrip("_")
    if isinstance(test, exp.Like):
        return f"{name}_pattern", f"A SQL LIKE pattern for the {subject}, in which % matches any text"
    is_ordering = isinstance(test, exp.GT | exp.GTE | exp.LT | exp.LTE)
    if node.arg_key == "low" or (is_ordering and isinstance(test, exp.GT | exp.GTE) != (node is test.this)):
        return f"min_{name}", f"The lower bound of the {subject}"
    if node.arg_key == "high" or is_ordering:
        return f"max_{name}", f"The upper bound of the {subject}"
    column = wording.column(other)
    return name, f"The {subject}{column.choices if column else ''}"


def _with_plain_aliases(tree: exp.Query) -> exp.Query:
    """Renames aliases to T1, T2 and so on, so that statements that differ only in them are merged."""
    aliases = dict.fromkeys(table.alias.lower() for table in tree.find_all(exp.Table) if table.alias)
    plain = {alias: f"T{number}" for number, alias in enumerate(aliases, start=1)}
    if len(aliases) == len({alias.name.lower() for alias in tree.find_all(exp.TableAlias)}):
        for node in list(tree.find_all(exp.TableAlias, exp.Column)):
            key = "this" if isinstance(node, exp.TableAlias) else "table"
            if renamed := plain.get(node.text(key).lower()):
                node.set(key, exp.to_identifier(renamed))
    return tree


def _lower_names(tree: exp.Query) -> str:
    copy = tree.copy()
    for identifier in copy.find_all(exp.Identifier):
        identifier.set("this", identifier.name.lower())
        identifier.set("quoted", True)
    return to_text(copy)
