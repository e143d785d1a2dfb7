"""A report as Markdown, for a pull request or a CI summary."""

import re

from vakra_engine.data.helpers.text import printable
from vakra_engine.reports import tables
from vakra_engine.reports.records import Report

# An underscore inside a word is not emphasis, and cause names read better without backslashes.
# A command in backticks is left as code: it can hold nothing that would end its span.
_MARKUP = re.compile(r"(`vakra [\w -]+`)|[\\`*\[\]<>|&~#]|(?<![^\W_])_|_(?![^\W_])")


def report_markdown(report: Report) -> str:
    blocks = [f"# {_escaped(tables.heading(report))}", *map(_escaped, tables.headline(report))]
    blocks += [f"> {_escaped(warning)}" for warning in report.warnings]
    for table in tables.report_tables(report):
        blocks += [f"## {_escaped(table.title)}", _grid(table)]
        if table.note:
            blocks.append(_escaped(table.note))
    blocks += map(_escaped, report.notes)
    return "\n\n".join(blocks) + "\n"


def _grid(table: tables.TextTable) -> str:
    rule = ["---" if index < table.text_columns else "--:" for index in range(len(table.headers))]
    lines = [table.headers, rule, *([_escaped(cell) for cell in row] for row in table.rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", " ".join(printable(text).split()))
