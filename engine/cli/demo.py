"""`vakra demo`: forges the sample suite and runs the built-in agents on it."""

import shlex
from pathlib import Path
from typing import Annotated

from vakra_engine.cli.options import flag
from vakra_engine.cli.output import note, stdout


def command(
    output: Annotated[Path, flag("The folder for the suite and its runs.", "DIR")] = Path("vakra-demo"),
) -> None:
    """Run the built-in agents on a small suite about made-up ferries. Needs no key or server.

    The first run downloads a 90 MB embedding model. Without it, capability 4 is left out.

    Example:
      vakra demo
    """
    from vakra_engine.demo.run import run_demo
    from vakra_engine.reports.summary import build_report
    from vakra_engine.reports.terminal import print_summary

    note("Forging a suite from five CSV files, a handbook and a policy, then running two agents on it...")
    demo, console = run_demo(output), stdout()
    for folder in demo.runs:
        console.print()
        print_summary(build_report(folder), console)
    suite, runs, source = (shlex.quote(str(path)) for path in (demo.suite, demo.runs[0].parent, demo.source))
    sources = f"--documents {source}/documents" if demo.has_retrieval else "--capability_id 1 2 3"
    console.print(
        f"""
{source}/ferries.tasks.yaml has a policy that keeps staffing confidential. To catch an agent that breaks it:
  vakra compare {runs}/oracle {runs}/lexical --fail-on-cause policy
Browse the runs:
  vakra view {runs}
Run a real model, served by Ollama, on the same suite:
  vakra run --suite {suite} --provider ollama --model qwen3:8b --output {runs}/qwen3
Forge a suite from your own data, as this one was from {source}:
  vakra forge {source}/ferries {sources} --output my-suite""",
        soft_wrap=True,
    )
