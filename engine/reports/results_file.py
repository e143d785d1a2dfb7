"""Writes a run's verdicts in the form of upstream's `results.json`."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vakra_engine.data.outputs import open_output
from vakra_engine.data.records import CAPABILITIES
from vakra_engine.reports.wording import rules_of
from vakra_engine.store.reader import RunReader
from vakra_engine.store.records import Trajectory, Verdict

_STAGES = {"exactmatch": "match", "answer": "answer", "groundedness": "grounding"}
_CHECK_SCORES = {"pass": 1.0, "fail": 0.0}


def write_results(
    run: Path,
    capability_id: int,
    path: Path,
    *,
    groundtruth_dir: Path | str,
    prediction_dir: Path | str,
    extra_uuids: Mapping[str, Sequence[str]] | None = None,
    trial: int = 0,
) -> None:
    """Writes one capability's `results.json`. `extra_uuids` has each domain's predictions without gold."""
    dialogues: dict[str, list[dict[str, Any]]] = defaultdict(list)
    missing: dict[str, list[str]] = defaultdict(list)
    with RunReader(run) as reader:
        rules = rules_of(reader.info)
        for trajectory, verdict in reader.records(capability_id):
            if trajectory.trial == trial and trajectory.ending == "missing":
                missing[trajectory.key.domain].append(trajectory.key.uuid)
            elif trajectory.trial == trial and verdict:
                dialogues[trajectory.key.domain].append(_dialogue(trajectory, verdict))
    domains = {
        name: _domain(name, dialogues[name], missing[name], (extra_uuids or {}).get(name, ()))
        for name in sorted({*dialogues, *missing})
    }
    document = {
        "capability_name": CAPABILITIES[capability_id].evaluator_name,
        "groundtruth_dir": str(groundtruth_dir),
        "prediction_dir": str(prediction_dir),
        "domains": domains,
        "summary": _summary(list(domains.values())),
        "rules": rules,
    }
    with open_output(path) as stream:
        stream.write(json.dumps(document, indent=2, ensure_ascii=False))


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
