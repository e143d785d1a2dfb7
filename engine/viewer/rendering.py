"""Fills the templates. Everything is escaped: suites and models write most of what is shown."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from vakra_engine.data.helpers.text import printable
from vakra_engine.data.records import CAPABILITIES
from vakra_engine.reports import tables, wording
from vakra_engine.viewer import alignment, query, results

STATIC = Path(__file__).parent / "static"
STYLE_SHEETS = ("base.css", "charts.css", "calls.css")


def _labelled(values: Iterable[Any], filter_name: str) -> list[tuple[Any, Any]]:
    return [(value, _templates.call_filter(filter_name, value)) for value in values]


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("vakra_engine.viewer"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_FILTERS = (
    wording.percent, wording.out_of_100, wording.points, wording.interval, wording.dollars, wording.seconds,
    wording.p_value, wording.counted, wording.spaced, wording.title_of, wording.title_parts, wording.rules_of,
    wording.suite_name, wording.results, wording.size_of, wording.state_of, wording.why_no_accuracy,
    wording.answers_sentence, results.shortened, results.as_text, results.one_line,
)  # fmt: skip
_templates.filters |= {function.__name__: function for function in _FILTERS} | {
    "capability": wording.capability_label,
    "labelled": _labelled,
    "thousands": "{:,}".format,
    "width": "{:.2%}".format,
    "folder_name": lambda path: Path(path).name,
}
_templates.globals |= {
    "CAPABILITIES": CAPABILITIES,
    "CAUSES": wording.CAUSES,
    "TAGS": wording.TAGS,
    "UNOFFICIAL_POLICIES": wording.UNOFFICIAL_POLICIES,
    "STYLE_SHEETS": STYLE_SHEETS,
    "url": query.url,
    "task_state": query.task_state,
    "tables": tables,
    "show_result": results.show_result,
    "shown_arguments": alignment.shown_arguments,
    "packed": query.packed,
    "unpacked": query.unpacked,
}


def compile_templates() -> None:
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(template: str, **context: Any) -> str:
    return printable(_templates.get_template(f"{template}.html").render(context))
