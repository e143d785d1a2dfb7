"""Prints how many tasks were forged, and why candidates were left out."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from rich.console import Console
from rich.table import Table

from vakra_engine.data.helpers.text import printable
from vakra_engine.forge.rejection import EXPLANATIONS, explain
from vakra_engine.forge.report import DomainReport, RejectedPair
from vakra_engine.forge.settings import Source
from vakra_engine.reports.tables import TextTable
from vakra_engine.reports.terminal import rich_table
from vakra_engine.reports.wording import capability_label, counted

_MOST_NAMED = 30
_SIDES = {"free": "Free", "required_call": "With its required call", "refused": "Refused"}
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
    _print_rejected_pairs(report, console)
    _print_own(report, console)
    console.print(f"\n{report.endpoints} endpoints and {report.passages} passages.")
    if report.withheld:
        console.print(printable(f"Found only in the passages: {'; '.join(report.withheld)}."))
    _print_documents(report, console)
    if report.reworded:
        console.print(f"The model reworded {counted(report.reworded, 'question')}.")
    for number, tally in report.generated.items():
        if source.wanted[number] and not tally.tasks:
            console.print(f"Nothing was generated for capability {number}, which needs {_NEEDS[number]}.")
        elif tally.tasks < source.wanted[number]:
            console.print(f"The data gave only {tally.tasks} sound tasks for capability {number}.")


def _print_rejected_pairs(report: DomainReport, console: Console) -> None:
    if report.rejected_pairs:
        console.print("\nRejected pairs:")
    for (number, question, why), same in groupby(report.rejected_pairs, _pair_and_reason):
        capabilities = [str(pair.capability_id) for pair in same]
        scope = "" if len(capabilities) == len(report.from_pairs) else f" for capability {capabilities[0]}"
        console.print(printable(f"  {number}. {question}\n     Left out{scope}: {why}."), soft_wrap=True)


def _pair_and_reason(pair: RejectedPair) -> tuple[int, str, str]:
    return pair.number, " ".join(pair.question.split()), explain(pair.reason, pair.detail)


def _print_own(report: DomainReport, console: Console) -> None:
    if not report.tasks_file:
        return
    console.print(printable(f"\nOwn tasks from {report.tasks_file}: {report.own_tasks}."))
    if report.policies:
        rows = [
            [name, *(str(sides.get(side, 0)) for side in _SIDES)] for name, sides in report.policies.items()
        ]
        console.print(rich_table(TextTable("", ("Tasks for policy", *_SIDES.values()), rows)))
    for name, sides in report.policies.items():
        if "free" not in sides or len(sides) < 2:
            lacking = "restricts" if sides.keys() <= {"free"} else "leaves alone"
            console.print(
                printable(f"No question was found that policy {name!r} {lacking}. Write one yourself.")
            )


def _print_documents(report: DomainReport, console: Console) -> None:
    written = report.from_passages
    has_model = bool(written.tasks or written.rejected)
    if has_model:
        console.print(f"The model wrote {counted(written.tasks, 'further task')} from passages.")
    if names := report.documents_without_questions:
        more = f", and {len(names) - _MOST_NAMED} more that suite.json lists" if names[_MOST_NAMED:] else ""
        console.print(printable(f"These documents gave no question: {', '.join(names[:_MOST_NAMED])}{more}."))
        mend = (
            "Raise --tasks, or try a more capable model"
            if has_model
            else "With --model, any passage can give one"
        )
        console.print(f"They can still be retrieved. {mend}.")


def _rejections(report: DomainReport) -> list[tuple[str, ...]]:
    generated, paired = (
        sum((Counter(tally.rejected) for tally in tallies), Counter[str]())
        for tallies in ([*report.generated.values(), report.from_passages], report.from_pairs.values())
    )
    found = [reason for reason in EXPLANATIONS if generated[reason] or paired[reason]]
    return [(EXPLANATIONS[reason], str(generated[reason]), str(paired[reason])) for reason in found]


def _table(heading: str, rows: Sequence[Sequence[str]], report: DomainReport) -> Table:
    headers = (heading, "Generated", "From pairs") if report.pairs else (heading, "Generated")
    return rich_table(TextTable("", headers, [row[: len(headers)] for row in rows]))
