"""Prints what a forging made, and what it left out."""

from collections import Counter
from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table

from vakra_engine.data.helpers.text import printable
from vakra_engine.data.records import CAPABILITIES
from vakra_engine.forge.rejection import EXPLANATIONS
from vakra_engine.forge.settings import DomainReport, Source

if TYPE_CHECKING:
    from rich.console import Console

_NEEDS = {
    1: "a table with categories or numbers",
    2: "a table with categories or numbers",
    3: "named things that keys or categories link",
    4: "--documents, or a column that the endpoints can spare",
}


def print_domain(report: DomainReport, source: Source, console: "Console") -> None:
    made = _table("Capability", report)
    for number in sorted(set(source.capabilities)):
        from_pairs = report.from_pairs.get(number)
        paired = f"{from_pairs.tasks} of {report.pairs}" if from_pairs else "-"
        cells = f"{number} {CAPABILITIES[number].title}", str(report.generated[number].tasks), paired
        made.add_row(*cells[: len(made.columns)])
    console.print(made)
    if (rejections := _rejections(report)).rows:
        console.print()
        console.print(rejections)
    console.print(f"\n{report.endpoints} endpoints and {report.passages} passages.")
    if report.withheld:
        console.print(printable(f"Found only in the passages: {'; '.join(report.withheld)}."))
    if report.reworded:
        console.print(f"The model reworded {report.reworded} questions.")
    for number, tally in report.generated.items():
        if source.wanted[number] and not tally.tasks:
            console.print(f"Nothing was generated for capability {number}, which needs {_NEEDS[number]}.")
        elif tally.tasks < source.wanted[number]:
            console.print(f"The data gave only {tally.tasks} sound tasks for capability {number}.")


def _rejections(report: DomainReport) -> Table:
    generated, paired = (
        sum((Counter(tally.rejected) for tally in tallies.values()), Counter[str]())
        for tallies in (report.generated, report.from_pairs)
    )
    table = _table("Rejected because", report)
    for reason, explanation in EXPLANATIONS.items():
        if generated[reason] or paired[reason]:
            table.add_row(*(explanation, str(generated[reason]), str(paired[reason]))[: len(table.columns)])
    return table


def _table(heading: str, report: DomainReport) -> Table:
    counts = ("Generated", "From pairs") if report.pairs else ("Generated",)
    return Table(
        heading,
        *(Column(title, justify="right") for title in counts),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
