"""`vakra score`"""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument

from vakra_engine.cli.options import (
    Attach,
    DomainsOption,
    JsonOption,
    SplitOption,
    SuiteOption,
    UpstreamOption,
    flag,
    spread_flags,
)
from vakra_engine.cli.output import note
from vakra_engine.cli.run_options import INCOMPLETE, given, print_report, running
from vakra_engine.cli.scoring_options import ScoringFlags
from vakra_engine.data.helpers.errors import VakraError, suggest

_RESULTS_FILE = "results.json"


@spread_flags(ScoringFlags)
def command(
    *,
    run: Annotated[Path | None, Argument(metavar="RUN", help="A run's folder.")] = None,
    suite: SuiteOption = None,
    capability_id: Annotated[
        int | None,
        flag("That of the predictions. [default: from their folders]", "--capability_id", "N", min=1, max=4),
    ] = None,
    predictions: Annotated[
        Path | None, flag("The folder that `export` wrote, or one of <domain>.json files.", "DIR")
    ] = None,
    only_submitted: Annotated[
        bool, flag("Leave out the tasks that have no prediction.", "--only-submitted")
    ] = False,
    output: Annotated[
        Path | None, flag("The new run's folder; with --pred_root, the results.json.", "PATH")
    ] = None,
    domain: DomainsOption = None,
    split: SplitOption = "train",
    rules: Annotated[
        Literal["corrected", "official"] | None, flag("[default: the run's own, or corrected]")
    ] = None,
    upstream: UpstreamOption = None,
    attach: Attach = None,
    workers: Annotated[int, flag("Score in this many processes.", "N")] = 0,
    as_json: JsonOption = False,
    scoring: ScoringFlags,
    # The flags of upstream's evaluator.
    capability_name: Annotated[
        str | None, flag("Such as capability_bi_apis.", "--capability_name", "NAME")
    ] = None,
    gt_root: Annotated[Path | None, flag("A folder of gold files.", "--gt_root", "DIR")] = None,
    pred_root: Annotated[Path | None, flag("A folder of prediction files.", "--pred_root", "DIR")] = None,
    domains: Annotated[list[str] | None, flag("One or more domains.", "NAME...")] = None,
    mcp_config: Annotated[Path | None, flag("Not needed: tools run in process.", "FILE")] = None,
    k: Annotated[int | None, flag("Judge grounding this many times. [default: 1]", "--k", "N")] = None,
) -> None:
    """Score a stored run again, or score prediction files, by replaying their calls.

    The exit status is 1 if some tasks ended in errors or have no prediction.

    Example:
      vakra score runs/my-run --judge-model qwen3:8b
      vakra score --suite my-suite --predictions my-export --only-submitted
    """
    from vakra_engine.reports.results_file import write_results
    from vakra_engine.runs import Predictions, ScoreOptions, score_predictions, score_run
    from vakra_engine.scoring.settings import ScoringSettings

    if sum(each is not None for each in (run, predictions, pred_root)) != 1:
        raise VakraError("Name one thing to score.", "Give a run's folder, --predictions or --pred_root.")
    if run and (capability_id or capability_name or output or domain or domains or gt_root or only_submitted):
        raise VakraError(
            "A stored run is scored whole and in place.",
            "Leave out the capability, domains, gold and output. For prediction files, use --predictions.",
        )
    if mcp_config:
        note("--mcp-config is not used: tools run in this process. For a server of your own, use --attach.")
    if k and not scoring.judge_model:
        note("--k does nothing without a judge. Name one with --judge-model.")
    number, results = _capability(capability_id, capability_name), None
    if pred_root:
        number, results = _planned_results(pred_root, number, gt_root, output)
    suite = suite or _folder_with_databases(gt_root)
    options = ScoreOptions(
        suite=suite,
        upstream=upstream,
        rules=rules,
        scoring=ScoringSettings(**given(scoring), k=k),
        attach=attach or (),
        workers=workers,
        show_progress=True,
    )
    with running("Stopped. Repeat the command to score every task."):
        if run:
            folder = score_run(run, options)
        elif path := predictions or pred_root:
            files = Predictions(
                path, number, [*(domain or ()), *(domains or ())], split, gt_root, only_submitted
            )
            imported = score_predictions(files, None if pred_root else output, options)
            folder = imported.run
    if pred_root and number:
        results = results or folder / _RESULTS_FILE
        gold = gt_root or suite or ""
        write_results(
            folder,
            number,
            results,
            groundtruth_dir=gold,
            prediction_dir=pred_root,
            extra_uuids=imported.unknown,
            k=k,
        )
        note(f"Wrote {results}.")
    is_complete = print_report(folder, as_json)
    if k and scoring.judge_model:
        _note_repeats(folder, k)
    raise typer.Exit(0 if is_complete else INCOMPLETE)


def _note_repeats(run: Path, k: int) -> None:
    from vakra_engine.reports.results_file import repeat_scores
    from vakra_engine.reports.wording import counted, percent

    scores = repeat_scores(run)
    note(
        f"With {counted(k, 'judgment')} of grounding: {percent(scores.pass_at_k)} pass by any (pass_at_k), "
        f"and {percent(scores.pass_power_k)} by all (pass_power_k)."
    )


def _capability(number: int | None, name: str | None) -> int | None:
    from vakra_engine.data.records import CAPABILITIES

    numbers = {each.evaluator_name: each.id for each in CAPABILITIES.values()}
    if name is None:
        return number
    if name not in numbers:
        raise VakraError(f"There is no capability called '{name}'.", suggest(name, numbers))
    if number not in (None, numbers[name]):
        raise VakraError(f"{name} is not capability {number}.", "Give only one of the two flags.")
    return numbers[name]


def _folder_with_databases(path: Path | None) -> Path | None:
    parents = path.resolve().parents if path else ()
    return next((each for each in parents if (each / "databases").is_dir()), None)


def _planned_results(
    predictions: Path, capability_id: int | None, gold: Path | None, output: Path | None
) -> tuple[int, Path | None]:
    """The capability of results.json, and its checked place: beside the gold folder as upstream has it.

    The place is None, for the run's folder, where that would be inside a suite.
    """
    from vakra_engine.data.helpers.files import json_files
    from vakra_engine.data.outputs import check_output_file
    from vakra_engine.data.predictions import capability_paths, prediction_files

    [(number, path), *others] = capability_paths(predictions, capability_id).items()
    if others:
        raise VakraError(
            f"{predictions} holds several capabilities, and {_RESULTS_FILE} is of one.",
            "Add --capability_name, or score them all with --predictions.",
        )
    if output is None and (gold is None or _folder_with_databases(gold)):
        return number, None
    place = output or (gold or Path()).parent
    inputs = [*prediction_files(path), *(json_files(gold) if gold and gold.is_dir() else ())]
    place = place / _RESULTS_FILE if place.is_dir() else place
    check_output_file(place, inputs=inputs)
    return number, place
