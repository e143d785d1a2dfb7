"""`vakra pull`"""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from vakra_engine.cli.options import (
    CapabilitiesOption,
    DomainsOption,
    JsonOption,
    SplitOption,
    SuiteOption,
    flag,
)
from vakra_engine.cli.output import note, print_json, stderr
from vakra_engine.data.helpers.errors import VakraError

if TYPE_CHECKING:
    from vakra_engine.pull import Pull


def command(
    domain: DomainsOption = None,
    capability_id: CapabilitiesOption = None,
    suite: SuiteOption = None,
    split: SplitOption = "train",
    dry_run: Annotated[bool, flag("Show the size and licence, and stop.", "--dry-run")] = False,
    yes: Annotated[bool, flag("Do not ask, even to replace changed files.", "--yes")] = False,
    as_json: JsonOption = False,
) -> None:
    """Download the chosen parts of the published benchmark, with upstream's tool definitions.

    All of it is about 30 GB. Repeat the command to resume or update. The test split is gated and has no gold.

    Example:
      vakra pull --capability_id 2 --domain superhero
    """
    from vakra_engine.pull import plan_pull

    pull = plan_pull(suite, split=split, capability_ids=capability_id or (), domains=domain or ())
    replaced = pull.replaces
    up_to_date = not (pull.file_count or pull.needs_definitions)
    if not up_to_date:
        _describe(pull)
        if not dry_run and (yes or _agreed(pull)):
            _download(pull)
            up_to_date = True
    if as_json:
        print_json(
            {
                "suite": pull.root,
                "up_to_date": up_to_date,
                "licence": pull.licence,
                "files": pull.file_count,
                "bytes": pull.size,
                "bytes_is_upper_bound": pull.size_is_upper_bound,
                "definitions": pull.needs_definitions,
                "replaced": replaced,
            }
        )
    if not up_to_date:
        return
    run = ["vakra", "run", *(["--suite", str(suite)] if suite else [])]
    run += ["--agent", "oracle"] if split == "train" else ["--split", split, "--agent", "lexical"]
    run += ["--capability_id", *map(str, capability_id)] if capability_id else []
    run += [word for name in domain or () for word in ("--domain", name)]
    note(f"{pull.root} is up to date. Try: {shlex.join(run)}")


def _describe(pull: "Pull") -> None:
    from rich.filesize import decimal

    from vakra_engine.pull import definitions, hub

    bound = "at most " if pull.size_is_upper_bound else ""
    note(f"Into {pull.root}:")
    note(f"  {hub.DATASET}: {bound}{decimal(pull.size)} in {pull.file_count} files. Licence: {pull.licence}.")
    if pull.needs_definitions:
        note(f"  Upstream's tool definitions and prompts: about 7 MB. Licence: {definitions.LICENCE}.")
    if replaced := pull.replaces:
        note(f"  This replaces {len(replaced)} of the files there, such as {replaced[0]}.")


def _agreed(pull: "Pull") -> bool:
    if sys.stdin and sys.stdin.isatty():
        return typer.confirm("Download?", default=True, err=True)
    if pull.replaces:
        raise VakraError("Some files differ from the published ones.", "Add --yes to replace them.")
    return True


def _download(pull: "Pull") -> None:
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

    columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=stderr()) as progress:
        bar = progress.add_task("", total=pull.size)
        pull.download(lambda count: progress.update(bar, advance=count, total=pull.size))
