"""`vakra audit`."""

from typing import TYPE_CHECKING

import typer

from vakra_engine.cli.options import (
    Attach,
    CapabilitiesOption,
    DomainsOption,
    JsonOption,
    SplitOption,
    SuiteOption,
    UpstreamOption,
)
from vakra_engine.cli.output import print_json, say, stderr

if TYPE_CHECKING:
    from vakra_engine.audit import Audit


def command(
    suite: SuiteOption = None,
    upstream: UpstreamOption = None,
    split: SplitOption = "train",
    capabilities: CapabilitiesOption = None,
    domains: DomainsOption = None,
    attach: Attach = None,
    as_json: JsonOption = False,
) -> None:
    """Replay a suite's gold and list the tasks that no agent could pass.

    A task is unpassable if its gold calls a missing tool, ends in an error, or has a stored answer that the
    database or the clock contradicts. One that is too large or too slow to replay is not checked.
    Exits with 1 if any task is unpassable or could not be checked.

    Example:
      vakra audit --suite my-suite --capability_id 2 3
    """
    from rich.progress import Progress

    from vakra_engine.audit import audit_suite

    with Progress(console=stderr(), transient=True, disable=not stderr().is_terminal) as progress:
        bar = progress.add_task("Replaying gold", total=None)
        result = audit_suite(
            suite,
            upstream=upstream,
            split=split,
            capabilities=capabilities or (),
            domains=domains or (),
            attach=attach or (),
            on_progress=lambda done, total: progress.update(bar, completed=done, total=total),
        )
    if as_json:
        print_json(result)
    else:
        _print(result)
    if result.unpassable or result.unchecked:
        raise typer.Exit(1)


def _print(result: "Audit") -> None:
    groups = {"Unpassable": result.unpassable, "Warnings": result.warnings, "Not checked": result.unchecked}
    for title, findings in groups.items():
        if findings:
            print(title)
            for found in findings:
                task = f"capability {found.capability_id}, {found.domain}, {found.uuid}, turn {found.turn_id}"
                say(f"  {found.kind}: {task}\n    {' '.join(found.evidence.split())}")
            print()
    print(
        f"Tasks: {result.tasks:,}. Unpassable: {len(result.unpassable):,}. "
        f"Warnings: {len(result.warnings):,}. Not checked: {len(result.unchecked):,}."
    )
