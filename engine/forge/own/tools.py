"""Turns the tools of the tasks file into endpoints, and words questions that they answer."""

import re
from collections.abc import Mapping
from typing import Any

from sqlglot import exp

from vakra_engine.data.catalog import Endpoint, Parameter, column_list, row_objects
from vakra_engine.data.catalog.records import ParameterType
from vakra_engine.data.helpers.errors import suggest
from vakra_engine.forge.direct_sql import DirectSql, is_volatile
from vakra_engine.forge.own.entries import Entry
from vakra_engine.forge.own.file import OwnTool
from vakra_engine.forge.questions.phrases import joined
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.tables import TableProfile
from vakra_engine.forge.schema.words import identifier_of, noun_of, words_of
from vakra_engine.forge.tools import statements
from vakra_engine.forge.tools.catalog import free_name
from vakra_engine.forge.tools.endpoint_columns import EndpointColumns, compared_columns

_SLOT = re.compile(r"\{(\w+)\}")
_STORED_AS: dict[str, ParameterType] = {"integer": "integer", "real": "number"}


def own_endpoint(
    tool: OwnTool, sql: str, tables: Mapping[str, TableProfile], database: DirectSql
) -> Endpoint:
    """The endpoint for a tool, whose `sql` has been put into SQLite's dialect."""
    try:
        database.check_compiles(sql)
        tree = statements.parse(sql, tables)
        compared = dict(compared_columns(tree, tables))
        for node in tree.find_all(exp.Placeholder):
            if not re.fullmatch(r"[A-Za-z]\w*", node.name, re.ASCII):
                raise tool.sql.error("a parameter has no usable name", "Write each like `:order_id`.")
            node.set("this", statements.PLACEHOLDER + node.name)
        text, bindings = statements.with_marks(tree)
        names = database.column_names(text, len(bindings))
        if is_volatile(text):
            raise Rejected("not_repeatable")
    except Rejected as rejected:
        raise tool.sql.error(rejected.explanation, rejected.mend) from rejected
    _check_names(tool, bindings)
    parameters = []
    for name in dict.fromkeys(bindings):
        if name in compared:
            column = tables[compared[name][0]].columns[compared[name][1]]
            kind, choices = _STORED_AS.get(column.storage, "string"), column.choices
        else:
            kind, choices = _type_of_examples(tool, name), ""
        parameters.append(Parameter(name, kind, f"The {noun_of(words_of(name))}{choices}"))
    keys: list[str] = []
    for name in names:
        keys.append(free_name(identifier_of(name, "value"), keys))
    return Endpoint(
        name=tool.name,
        description=tool.description,
        sql=text,
        parameters=tuple(parameters),
        bindings=bindings,
        reply=column_list(keys[0]) if len(keys) == 1 else row_objects("results", *keys),
    )


def _check_names(tool: OwnTool, parameters: tuple[str, ...]) -> None:
    slots = _SLOT.findall(tool.question.text()) if tool.question else []
    uses = [*tool.examples.items(), *((slot, tool.question) for slot in slots)]
    for name, entry in uses:
        if entry and name not in parameters:
            raise entry.error(f"the SQL has no parameter :{name}", suggest(name, parameters))
    if tool.question and (unsaid := [name for name in parameters if name not in slots]):
        raise tool.question.error(f"the question does not give :{unsaid[0]}", f"Put {{{unsaid[0]}}} in it.")


def _type_of_examples(tool: OwnTool, name: str) -> ParameterType:
    if not (
        values := [each.value() for each in tool.examples[name].items()] if name in tool.examples else []
    ):
        raise tool.sql.error(
            f":{name} is compared with no column, so its type is not known",
            f"Add a line like `examples: {{{name}: [10, 250]}}` to the tool.",
        )
    return "string" if any(isinstance(value, str) for value in values) else "number"


def typed_argument(entry: Entry, parameter: Parameter) -> Any:
    """A value of the file, as the type that a parameter takes."""
    if parameter.type == "string":
        return entry.text()
    if isinstance(value := entry.value(), str) or (parameter.type == "integer" and value % 1):
        raise entry.error(
            f"{parameter.name} takes a {'whole ' * (parameter.type == 'integer')}number, not {value!r}",
            "Write it without quotes, separators or a unit.",
        )
    return value


def question_for(tool: OwnTool, columns: EndpointColumns, arguments: Mapping[str, Any]) -> str:
    """The question that a call answers: the team's own wording, or else one from the tool's names."""
    if tool.question:
        return _SLOT.sub(lambda found: str(arguments[found[1]]), tool.question.text())
    given = joined([spoken_argument(name, value) for name, value in arguments.items()])
    if columns.is_lookup and len(columns.keys) <= 3:
        asked = joined([noun_of(words_of(key)) for key in columns.keys])
        return f"What {'is' if len(columns.keys) == 1 else 'are'} the {asked} for {given}?"
    return f"{tool.description.rstrip('.')}{f', for {given}' if given else ''}."


def spoken_argument(name: str, value: Any) -> str:
    """Words an argument as a question gives it: `order ID 1042`."""
    return f"{noun_of(words_of(name))} " + (f'"{value}"' if isinstance(value, str) else str(value))
