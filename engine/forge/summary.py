"""Prints how many tasks were forged, and why candidates were left out."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from vakra_engine.data.helpers.text import printable
from vakra_engine.forge.rejection import EXPLANATIONS
from vakra_engine.forge.report import DomainReport
from vakra_engine.forge.settings import Source
from vakra_engine.reports.tables import TextTable
from vakra_engine.reports.terminal import rich_table
from vakra_engine.reports.wording import capability_label

_NEEDS = {
    1: "a table with categories or numbers",
    2: "a table with categories or numbers",
    3: "named things that keys or categories link",
    4: "--documents, or a column that the endpoints can spare",
}


def print_domain(report: DomainReport, source: Source, console: Console) -> None:
    made = []
    for number in sorted(set(source.capabilities)):
        from_pairs = report.from_pairs.get(number)
        paired = f"{from_pairs.tasks} of {report.pairs}" if from_pairs else "-"
        made.append((capability_label(number), str(report.generated[number].tasks), paired))
    console.print(_table("Capability", made, report))
    if rejections := _rejections(report):
        console.print()
        console.print(_table("Rejected because", rejections, report))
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


def _rejections(report: DomainReport) -> list[tuple[str, ...]]:
    generated, paired = (
        sum((Counter(tally.rejected) for tally in tallies.values()), Counter[str]())
        for tallies in (report.generated, report.from_pairs)
    )
    found = [reason for reason in EXPLANATIONS if generated[reason] or paired[reason]]
    return [(EXPLANATIONS[reason], str(generated[reason]), str(paired[reason])) for reason in found]


def _table(heading: str, rows: Sequence[Sequence[str]], report: DomainReport) -> Table:
    headers = (heading, "Generated", "From pairs") if report.pairs else (heading, "Generated")
    return rich_table(TextTable("", headers, [row[: len(headers)] for row in rows]))
