"""`vakra forge`: builds a suite from the user's own data."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vakra_engine.cli.model_options import ModelFlags
from vakra_engine.cli.options import CapabilitiesOption, JsonOption, spread_flags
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
    output: Annotated[Path, Option("--output", metavar="SUITE", help="The folder to write the suite to.")],
    questions: Annotated[
        Path | None,
        Option("--questions", metavar="FILE", help="Question and SQL pairs, as in BIRD or Spider."),
    ] = None,
    documents: Annotated[
        Path | None,
        Option("--documents", metavar="DIR", help="PDF, Word, HTML, Markdown, text or JSON Lines."),
    ] = None,
    tasks_file: Annotated[
        Path | None,
        Option(
            "--tasks-file",
            metavar="FILE",
            help="Your own tasks and policies. [default: DOMAIN.tasks.yaml beside the data]",
        ),
    ] = None,
    include: Annotated[
        list[str] | None,
        Option("--include", metavar="TABLE", help="Only this table or view. Repeat for more."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option("--exclude", metavar="NAME", help="Leave out a file, TABLE or TABLE.COLUMN. Repeat for more."),
    ] = None,
    seed: Annotated[int, Option("--seed", metavar="N", help="The same seed gives the same suite.")] = 0,
    tasks: Annotated[
        int,
        Option(
            "--tasks", metavar="N", min=0, help="Tasks to generate for each capability, besides the pairs."
        ),
    ] = 40,
    capability_id: CapabilitiesOption = None,
    domain: Annotated[
        str | None, Option("--domain", metavar="NAME", help="The domain's name. [default: the database's]")
    ] = None,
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
