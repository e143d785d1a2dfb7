"""Prints what a forging made, and what it left out."""

from collections import Counter
from typing import TYPE_CHECKING

from rich.table import Table

from vakra_engine.data.records import CAPABILITIES
from vakra_engine.data.text import printable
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
    made = Table("Capability", "Generated", *["From pairs"] * bool(report.pairs), box=None, pad_edge=False)
    for number, tally in report.generated.items():
        from_pairs = report.from_pairs.get(number)
        paired = [f"{from_pairs.tasks} of {report.pairs}" if from_pairs else ""] * bool(report.pairs)
        made.add_row(f"{number} {CAPABILITIES[number].title}", str(tally.tasks), *paired)
    console.print(made, _rejections(report), sep="\n", end="\n")
    console.print(f"\n{report.endpoints} endpoints and {report.passages} passages.")
    if report.withheld:
        console.print(printable(f"Found only in the passages: {'; '.join(report.withheld)}."))
    if report.reworded:
        console.print(f"The model reworded {report.reworded} questions.")
    for number, tally in report.generated.items():
        if source.wanted[number] and not tally.tasks:
            console.print(f"Nothing was generated for capability {number}, which needs {_NEEDS[number]}.")


def _rejections(report: DomainReport) -> Table:
    generated, paired = (
        sum((Counter(tally.rejected) for tally in tallies.values()), Counter[str]())
        for tallies in (report.generated, report.from_pairs)
    )
    table = Table(
        "\nRejected because", "\nGenerated", *["\nFrom pairs"] * bool(report.pairs), box=None, pad_edge=False
    )
    for reason, explanation in EXPLANATIONS.items():
        if generated[reason] or paired[reason]:
            table.add_row(explanation, str(generated[reason]), *[str(paired[reason])] * bool(report.pairs))
    return table
