"""`vakra doctor`"""

import dataclasses
from typing import Annotated

import typer

from vakra_engine.cli.model_options import ModelFlags
from vakra_engine.cli.options import (
    CapabilitiesOption,
    DomainsOption,
    JsonOption,
    SplitOption,
    SuiteOption,
    UpstreamOption,
    flag,
    spread_flags,
)
from vakra_engine.cli.output import note, print_json, say
from vakra_engine.cli.scoring_options import ScoringFlags

_FOR_RUNS_ONLY = (
    "no_cache",
    "concurrency",
    "requests_per_minute",
    "tokens_per_minute",
    "input_price",
    "output_price",
)


@spread_flags(ScoringFlags, omit=("policy_hook", "policy_judge_path"))
@spread_flags(ModelFlags, omit=_FOR_RUNS_ONLY)
def command(
    *,
    suite: SuiteOption = None,
    upstream: UpstreamOption = None,
    split: SplitOption = "train",
    capabilities: CapabilitiesOption = None,
    domains: DomainsOption = None,
    top_k_tools: Annotated[
        int | None, flag("The most tools offered for one task. [default: 128]", "K", min=0)
    ] = None,
    model: ModelFlags,
    scoring: ScoringFlags,
    as_json: JsonOption = False,
) -> None:
    """Check the compiled core, data, server, model, tool calling and context size, and say what to do.

    It asks the model two short questions. With --judge-model it measures that judge on about 100 labelled
    answers, and checks the rest only if a model or a suite is named. The exit status is 1 if a check fails.

    Example:
      vakra doctor --suite vakra-demo/suite --model qwen3:8b
      vakra doctor --judge-model qwen3:8b
    """
    from vakra_engine.doctor import check_up
    from vakra_engine.scoring.settings import ScoringSettings

    judging, findings, measured = ScoringSettings(**dataclasses.asdict(scoring)), [], {}
    if model.chosen or suite or not judging.judge:
        findings = check_up(
            model.settings(),
            suite,
            upstream=upstream,
            split=split,
            capabilities=capabilities or (),
            domains=domains or (),
            top_k_tools=top_k_tools,
        )
    if judging.judge:
        from vakra_engine.doctor.judge_accuracy import check_judge

        note(f"Measuring the judge {judging.judge_model}. A local model takes some minutes.")
        of_judge, measured["judge"] = check_judge(judging)
        findings += of_judge
    healthy = all(finding.status != "failed" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": findings, **measured})
    else:
        for finding in findings:
            say(f"{finding.status:<8} {finding.check:<13} {finding.detail}")
            if finding.next_step:
                say(f"{'':<22} {finding.next_step}")
    if not healthy:
        raise typer.Exit(1)
