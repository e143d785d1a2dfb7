"""Writes a run's verdicts in the form of upstream's `results.json`."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from vakra_engine.data.outputs import open_output
from vakra_engine.data.records import CAPABILITIES
from vakra_engine.reports.wording import rules_of
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Trajectory, Verdict

_STAGES = {"exactmatch": "match", "answer": "answer", "groundedness": "grounding"}
_CHECK_SCORES = {"pass": 1.0, "fail": 0.0}


class RepeatScores(NamedTuple):
    """Scores where grounding was judged k times: with any judgment passing, and with all."""

    pass_at_k: float
    pass_power_k: float


def repeat_scores(run: Path) -> RepeatScores:
    """The shares of a run's tasks that pass by any, and by all, of the judgments of their grounding."""
    with RunReader(run) as reader:
        scores = [_repeat_scores(verdict) for _, verdict in reader.records() if verdict]
    return _mean(scores, len(scores))


def _repeat_scores(verdict: Verdict) -> RepeatScores:
    repeats = [each.outcome == "pass" for check in verdict.checks for each in check.repeats]
    others = (check for check in verdict.checks if check.name != "match" and not check.repeats)
    could_pass = all(check.outcome == "pass" for check in others)
    passes = [verdict.outcome == "pass", *(could_pass and each for each in repeats)]
    return RepeatScores(float(any(passes)), float(all(passes)))


def _mean(scores: Sequence[RepeatScores], tasks: int) -> RepeatScores:
    any_passes, all_pass = sum(each.pass_at_k for each in scores), sum(each.pass_power_k for each in scores)
    return RepeatScores(any_passes / max(1, tasks), all_pass / max(1, tasks))


def write_results(
    run: Path,
    capability_id: int,
    path: Path,
    *,
    groundtruth_dir: Path | str,
    prediction_dir: Path | str,
    extra_uuids: Mapping[str, Sequence[str]] | None = None,
    trial: int = 0,
    k: int | None = None,
) -> None:
    """Writes one capability's `results.json`. `extra_uuids` has each domain's predictions without gold.

    With `k`, or where grounding was judged several times, it has the later evaluator's `pass_at_k` fields.
    """
    verdicts: dict[tuple[str, str], Verdict] = {}
    dialogues: dict[str, list[dict[str, Any]]] = defaultdict(list)
    missing: dict[str, list[str]] = defaultdict(list)
    with RunReader(run) as reader:
        rules, not_submitted = rules_of(reader.info), reader.info.details.not_submitted
        for trajectory, verdict in reader.records(capability_id):
            if trajectory.trial == trial and trajectory.ending == "missing":
                missing[trajectory.key.domain].append(trajectory.key.uuid)
            elif trajectory.trial == trial and verdict:
                dialogues[trajectory.key.domain].append(_dialogue(trajectory, verdict))
                verdicts[trajectory.key.domain, trajectory.key.uuid] = structs.replace(verdict, gold_steps=())
    domains = {
        name: _domain(name, dialogues[name], missing[name], (extra_uuids or {}).get(name, ()))
        for name in sorted({*dialogues, *missing})
    }
    document: dict[str, Any] = {
        "capability_name": CAPABILITIES[capability_id].evaluator_name,
        "groundtruth_dir": str(groundtruth_dir),
        "prediction_dir": str(prediction_dir),
        "domains": domains,
        "summary": _summary(list(domains.values())),
        "rules": rules,
    }
    if not_submitted:
        document["tasks_not_submitted"] = not_submitted
    repeats = max((len(check.repeats) for each in verdicts.values() for check in each.checks), default=0)
    if k or repeats:
        _add_repeats(document, verdicts, k or repeats + 1)
    with open_output(path) as stream:
        stream.write(json.dumps(document, indent=2, ensure_ascii=False))


def _add_repeats(document: dict[str, Any], verdicts: Mapping[tuple[str, str], Verdict], k: int) -> None:
    scores = {key: _repeat_scores(verdict) for key, verdict in verdicts.items()}
    for name, domain in document["domains"].items():
        keys = [(name, dialogue["uuid"]) for dialogue in domain["dialogues"]]
        domain["summary"] |= _mean([scores[key] for key in keys], domain["n_groundtruth"])._asdict()
        for key, dialogue in zip(keys, domain["dialogues"], strict=True):
            [turn] = dialogue["details"]["per_turn"]
            dialogue["details"] |= scores[key]._asdict()
            turn |= scores[key]._asdict()
            for check in verdicts[key].checks:
                if check.name == "grounding" and check.judged:
                    turn["metadata"] |= {
                        f"groundedness_{at}": each for at, each in scores[key]._asdict().items()
                    }
                    turn["metadata"]["groundedness_trials"] = [
                        {"score": float(each.outcome == "pass"), "explanation": each.detail}
                        for each in (check, *check.repeats)
                    ]
    document["summary"] |= _mean(list(scores.values()), document["summary"]["n_samples"])._asdict()
    document |= {"groundedness_k": k, "metrics_version": 1}


def _dialogue(trajectory: Trajectory, verdict: Verdict) -> dict[str, Any]:
    key, score = trajectory.key, float(verdict.outcome == "pass")
    turn = {
        "turn_id": trajectory.turn_id,
        "query": trajectory.query,
        "pred_answer": trajectory.answer,
        "score": score,
        "metadata": _turn_metadata(trajectory, verdict),
    }
    return {
        "uuid": key.uuid,
        "score": score,
        "metadata": {
            "capability": CAPABILITIES[key.capability_id].evaluator_name,
            "domain": key.domain,
            "policy": {"dialogue_aggregate": "mean", "execute_mcp_tools": True},
        },
        "details": {
            "dialogue_score": score,
            "num_turns": verdict.traits.turns,
            "per_turn": [turn],
            "aggregate": "mean",
        },
    }


def _turn_metadata(trajectory: Trajectory, verdict: Verdict) -> dict[str, Any]:
    # Upstream counts the `get_data` that it puts before both chains.
    opening = int(trajectory.key.capability_id == 1)
    gold_steps, steps = len(verdict.gold_steps) + opening, len(trajectory.steps) + opening
    by_name: dict[str, Any] = {check.name: check for check in verdict.checks}
    checks = {stage: by_name.get(name) for stage, name in _STAGES.items()}
    return {
        "gt_steps": gold_steps,
        "pred_steps": steps,
        "extra_steps": max(0, steps - gold_steps),
        **{f"{stage}_score": check and _CHECK_SCORES.get(check.outcome) for stage, check in checks.items()},
        "score_explanation": {stage: check and check.detail for stage, check in checks.items()},
    }


def _domain(
    name: str, dialogues: list[dict[str, Any]], missing: list[str], extra: Sequence[str]
) -> dict[str, Any]:
    scores = [dialogue["score"] for dialogue in dialogues]
    return {
        "domain": name,
        "n_groundtruth": len(dialogues) + len(missing),
        "n_prediction": len(dialogues) + len(extra),
        "n_paired": len(dialogues),
        "missing_prediction_uuids": sorted(missing),
        "extra_prediction_uuids": sorted(extra),
        "dialogues": dialogues,
        "summary": {
            "num_samples": len(dialogues) + len(missing),
            "num_correct": float(sum(scores)),
            **_score_range(scores, len(scores)),
        },
    }


def _summary(domains: list[dict[str, Any]]) -> dict[str, Any]:
    scores = [dialogue["score"] for domain in domains for dialogue in domain["dialogues"]]
    samples = sum(domain["n_groundtruth"] for domain in domains)
    return {
        "n_domains": len(domains),
        "n_paired_dialogues": len(scores),
        "n_missing_predictions": samples - len(scores),
        "n_extra_predictions": sum(len(domain["extra_prediction_uuids"]) for domain in domains),
        "n_samples": samples,
        "n_correct": float(sum(scores)),
        **_score_range(scores, samples),
    }


def _score_range(scores: list[float], denominator: int) -> dict[str, float]:
    return {
        "mean_dialogue_score": sum(scores) / denominator if scores else 0.0,
        "min_dialogue_score": min(scores, default=0.0),
        "max_dialogue_score": max(scores, default=0.0),
    }
