"""Writes tasks and gold in the dataset's layout."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from vakra_engine.data.records import CAPABILITIES, OPENING_CALL, Call, Gold, GoldTurn, StartingTable, Task
from vakra_engine.data.starting_tables import MAPPING_FILE
from vakra_engine.data.suite import MANIFEST_FILE, SUITE_FORMAT

STARTING_LABEL = "starting_table_var"


def write_suite(
    root: Path,
    tasks: Iterable[Task],
    gold: Iterable[Gold] = (),
    *,
    databases: Mapping[str, Path] | None = None,
    split: str = "train",
    manifest: Mapping[str, Any] | None = None,
) -> None:
    """Write a whole suite. `databases` are copied in by domain, and `manifest` adds keys to `suite.json`."""
    tasks = list(tasks)
    for domain, source in (databases or {}).items():
        shutil.copyfile(source, _with_folder(database_file(root, domain)))
    _write_by_domain(root / split, "input", ((task, _input_record(task)) for task in tasks))
    _write_by_domain(root / split, "output", ((record, _gold_record(record)) for record in gold))
    _write_mapping(root / MAPPING_FILE, tasks)
    write_json(root / MANIFEST_FILE, {"format": SUITE_FORMAT, **(manifest or {})})


def database_file(root: Path, domain: str) -> Path:
    return root / "databases" / domain / f"{domain}.sqlite"


def opening_call(start: StartingTable) -> Call:
    """The call with which capability 1 gold opens. Later calls refer to it as `$starting_table_var$`."""
    return Call(OPENING_CALL, _init_arguments(start), STARTING_LABEL)


def write_json(path: Path, value: object) -> None:
    _with_folder(path).write_bytes(msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")


def _with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_by_domain(split: Path, side: str, records: Iterable[tuple[Task | Gold, dict[str, Any]]]) -> None:
    files = defaultdict(list)
    for owner, record in records:
        files[owner.key.capability_id, owner.key.domain].append(record)
    for (capability_id, domain), content in files.items():
        write_json(split / CAPABILITIES[capability_id].folder / side / f"{domain}.json", content)


def _input_record(task: Task) -> dict[str, Any]:
    first_id = task.turn_id - len(task.history)
    turns = [
        {"turn_id": max(first_id, 0) + position, "query": earlier.query, "answer": earlier.answer}
        for position, earlier in enumerate(task.history)
    ]
    turns.append({"turn_id": task.turn_id, "query": task.query})
    return {
        "uuid": task.key.uuid,
        "domain": task.key.domain,
        "num_turns": len(turns),
        "dialogue": {"turns": turns},
        **_policy_field(task),
    }


def _gold_record(gold: Gold) -> dict[str, Any]:
    turns = [_gold_turn(turn) for turn in gold.turns]
    record = {"uuid": gold.key.uuid, "domain": gold.key.domain, "output": turns, **_policy_field(gold)}
    own = {"policy_rules": gold.rules, "answer_only": gold.answer_only}
    return record | {name: value for name, value in own.items() if value}


def _gold_turn(turn: GoldTurn) -> dict[str, Any]:
    sequence = {"tool_call": turn.calls, "tool_response": turn.responses}
    return {"turn_id": turn.turn_id, "query": turn.query, "answer": turn.answer, "sequence": sequence}


def _policy_field(owner: Task | Gold) -> dict[str, str]:
    return {"additional_instructions": owner.policy} if owner.policy or owner.key.capability_id == 4 else {}


def _init_arguments(start: StartingTable) -> dict[str, Any]:
    return {
        "alias_to_table_dict": {
            source.alias: {"modified_table_name": source.prefix, "original_table_name": source.table}
            for source in start.tables
        },
        "condition_sequence": [[left, right, "INNER"] for left, right in start.joins],
        "database_path": f"{start.domain}/{start.domain}.sqlite",
    }


def _write_mapping(path: Path, tasks: Sequence[Task]) -> None:
    import yaml

    universes = {
        task.key.uuid: {
            "domain": task.start.domain,
            "init_args": _init_arguments(task.start),
            "query": task.query,
            "server_type": task.start.family,
        }
        for task in tasks
        if task.start
    }
    if universes:
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        # The order of aliases decides the order of columns, so keys must not be sorted.
        text = yaml.dump(universes, Dumper=dumper, sort_keys=False, allow_unicode=True)
        _with_folder(path).write_text(text, encoding="utf-8", newline="\n")
