"""`vakra forge`: builds a suite from the user's own data."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from vakra_engine.cli.model_options import ModelFlags
from vakra_engine.cli.options import CapabilitiesOption, JsonOption, flag, spread_flags
from vakra_engine.cli.output import print_json, stdout


@spread_flags(ModelFlags)
def command(
    database: Annotated[
        str,
        Argument(
            metavar="DATABASE",
            help="A SQLite, DuckDB, Parquet, workbook or CSV file, a folder of them, or a database URL.",
        ),
    ],
    output: Annotated[Path, flag("The folder to write the suite to.", "SUITE")],
    questions: Annotated[Path | None, flag("Question and SQL pairs, as in BIRD or Spider.", "FILE")] = None,
    documents: Annotated[Path | None, flag("PDF, Word, HTML, Markdown, text or JSON Lines.", "DIR")] = None,
    tasks_file: Annotated[
        Path | None, flag("Your own tasks and policies. [default: DOMAIN.tasks.yaml beside the data]", "FILE")
    ] = None,
    include: Annotated[list[str] | None, flag("Only this table or view. Repeat for more.", "TABLE")] = None,
    exclude: Annotated[
        list[str] | None, flag("Leave out a file, TABLE or TABLE.COLUMN. Repeat for more.", "NAME")
    ] = None,
    seed: Annotated[int, flag("The same seed gives the same suite.", "N")] = 0,
    tasks: Annotated[int, flag("Tasks to generate for each capability, besides the pairs.", "N", min=0)] = 40,
    capability_id: CapabilitiesOption = None,
    domain: Annotated[str | None, flag("The domain's name. [default: the database's]", "NAME")] = None,
    as_json: JsonOption = False,
    *,
    flags: ModelFlags,
) -> None:
    """Build a suite from your own database. Every task is proved by running it.

    No model is needed. If you name one, it writes questions about your documents, and rewords the others.

    Example:
      vakra forge shop.sqlite --output shop-suite
      vakra forge csv-folder --documents notes --questions pairs.json --output my-suite
      vakra forge postgresql://reader@localhost/shop --exclude customers.email --output shop-suite
    """
    from vakra_engine.forge.settings import Source
    from vakra_engine.forge.suites import forge_suite
    from vakra_engine.forge.summary import print_domain

    source = Source(
        database,
        questions,
        documents=documents,
        domain=domain,
        tasks=tasks,
        capabilities=capability_id or (1, 2, 3, 4),
        tasks_file=tasks_file,
        include=include or (),
        exclude=exclude or (),
    )
    report = forge_suite(source, output, seed=seed, model=flags.settings() if flags.chosen else None)
    if as_json:
        print_json({"suite": output, "seed": seed, "tasks": report.tasks, "domains": report.domains})
        return
    print_domain(report.domains[0], source, stdout())
    stdout().print(f"\nWrote {report.tasks} tasks. Check them with:")
    stdout().print(f"  vakra run --suite {shlex.quote(str(output))} --agent oracle", soft_wrap=True)
