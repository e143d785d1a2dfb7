"""The cost of a verdict, and how matching grows with the size of a result."""

import json
import random
import time

import pytest

from bench.measure import SMOKE, figure, size
from tests.support.scoring import DOMAIN, call, read_every_way, task, write_tasks
from vakra_engine._core.builder import table_from_columns
from vakra_engine._core.matching import match_results
from vakra_engine.data.catalog import Catalog, Endpoint, Parameter, column_list, first_row, write_catalog
from vakra_engine.data.records import SourceTable, StartingTable
from vakra_engine.data.suite_writer import opening_call
from vakra_engine.runs import Predictions, ScoreOptions, score_predictions, score_run
from vakra_engine.store.reader import RunReader

UPSTREAM_MS = 187  # CPU for one dialogue, with an instant judge
TASKS = size(2_000, 40)
CREW = 4


def chain_dialogue(number):
    port, uuid = f"Port {number}x", f"chain-{number}"
    start = StartingTable(uuid, DOMAIN, "slot_filling", (SourceTable("", "boat", "boat"),), ())
    steps = [
        ("filter_data", {"key_name": "port", "value": port, "condition": "equal_to"}),
        ("sort_data", {"key_name": "length", "ascending": False}),
        ("retrieve_data", {"key_name": "name", "limit": 1}),
    ]
    labels, handles = ["starting_table_var", "A", "B", "C"], ["retrieved", "filtered", "sorted"]
    gold = [
        call(name, labels[at + 1], data=f"${labels[at]}$", **rest) for at, (name, rest) in enumerate(steps)
    ]
    calls = [call(name, data_label=f"{handles[at]}_data_1", **rest) for at, (name, rest) in enumerate(steps)]
    name, question = f"Boat {number}x{CREW - 1}", f"Which is the longest boat in {port}?"
    answer = f"The longest boat in {port} is **{name}**."
    return task(1, uuid, question, [opening_call(start), *gold], [name], start=start), calls, answer


def endpoint_dialogue(number):
    port = f"Port {number}x"
    names = [f"Boat {number}x{place}" for place in range(CREW)]
    if number % 2:
        asked = call("get_count", port=port)
        return (
            task(2, f"n-{number}", f"How many boats lie in {port}?", [asked], [[CREW]]),
            [asked],
            f"There are {CREW}.",
        )
    asked, answer = call("get_names", port=port), f"These boats lie in {port}:\n- " + "\n- ".join(names)
    return (
        task(2, f"n-{number}", f"List the boats in {port}.", [asked], [[each] for each in names]),
        [asked],
        answer,
    )


def stored_run(root, dialogues):
    """One prediction in four has a wrong answer."""
    rows = [(f"Boat {n}x{at}", f"Port {n}x", at + 0.5) for n in range(TASKS) for at in range(CREW)]
    tasks = [each for each, _, _ in dialogues]
    write_tasks(
        root / "suite",
        tasks,
        "CREATE TABLE boat (name, port, length); CREATE INDEX i ON boat (port)",
        {"boat": rows},
    )
    by_port = {"description": "", "parameters": (Parameter("port"),)}
    endpoints = (
        Endpoint(
            name="get_count", sql="SELECT count(*) FROM boat WHERE port = ?", reply=first_row("n"), **by_port
        ),
        Endpoint(
            name="get_names",
            sql="SELECT name FROM boat WHERE port = ?",
            reply=column_list("names"),
            **by_port,
        ),
    )
    write_catalog(root / "suite" / "catalog" / f"{DOMAIN}.json", Catalog(endpoints=endpoints))
    records = []
    for number, ((asked, _), calls, answer) in enumerate(dialogues):
        sequence = {"tool_call": [{"name": each.name, "arguments": each.arguments} for each in calls]}
        turn = {
            "query": asked.query,
            "answer": answer if number % 4 else "It is Zorblat.",
            "sequence": sequence,
        }
        records.append({"uuid": asked.key.uuid, "output": [turn]})
    (root / f"{DOMAIN}.json").write_text(json.dumps(records))
    files = Predictions(root / f"{DOMAIN}.json", tasks[0][0].key.capability_id)
    return score_predictions(files, root / "run", ScoreOptions(suite=root / "suite")).run


@pytest.mark.parametrize("dialogue", [chain_dialogue, endpoint_dialogue])
def test_rescoring_a_stored_run(benchmark, tmp_path, dialogue):
    run, costs = stored_run(tmp_path, [dialogue(number) for number in range(TASKS)]), []

    def rescore():
        started = time.process_time()
        score_run(run)
        costs.append((time.process_time() - started) * 1_000 / TASKS)

    benchmark.pedantic(rescore, rounds=1 if SMOKE else 3)
    with RunReader(run) as reader:
        assert sum(verdict.outcome == "pass" for _, verdict in reader.records()) == TASKS * 3 // 4
    measured = f"{min(costs):.2f} ms CPU, 1/{UPSTREAM_MS / min(costs):.0f} of upstream's"
    figure(f"Rescoring one {dialogue.__name__.replace('_', ' ')}, both replays included", measured, "1/100")


def shuffled_pair(rows):
    """Floats differ in their last digits, which takes matching down its slowest path."""
    chance = random.Random(0)
    order = chance.sample(range(rows), rows)
    columns = {"name": [f"name {at % 5_000}" for at in range(rows)], "value": [at / 7 for at in range(rows)]}
    other = {"a": [columns["name"][at] for at in order], "b": [at / 7 * (1 + 1e-14) for at in order]}
    return [table_from_columns(columns)], [table_from_columns(other)]


def test_matching_grows_linearly(benchmark):
    def cost(pair):
        started = time.process_time()
        assert match_results(*pair) == [0]
        return time.process_time() - started

    rows = size(1_000_000, 20_000)
    small, large = shuffled_pair(rows // 10), shuffled_pair(rows)
    benchmark(cost, large)
    few, many = (min(cost(pair) for _ in range(5)) for pair in (small, large))
    measured = f"{many / max(few, 1e-6):.1f} times ({many * 1e9 / rows:.0f} ns a row)"
    figure(f"Matching {rows:,} shuffled rows against a tenth as many", measured, "at most 12 times")


REPEATED = [
    *"1 ({?",
    "1,",
    "5 ",
    "5 or ",
    "a-",
    '{"a":',
    "<think>",
    "no ",
    "Red (",
    "1.\n",
    "Red, ",
    "is the ",
]
REPEATED += [
    "5, 180, ",
    "not ",
    "Ab ",
    "x: Red\n",
    "1: 5 | ",
    "if ",
    "ignore ",
    "most ",
    "red boats of ",
    "A",
]


def test_reading_an_answer_grows_linearly(benchmark):
    def cost(unit, length):
        text = "5 Red " + unit * (length // len(unit))
        started = time.process_time()
        for rows in ([[5]], [[0]], [["Red"]], [["Red", 5]], [["Red", 1], ["Blue", 5]]):
            read_every_way(text, rows, "Which of the tallest boats over 180 cm is not Red or Blue?")
        return time.process_time() - started

    length = size(100_000, 1_000)
    benchmark.pedantic(cost, ("5 or ", length), rounds=1)
    growth = {unit: cost(unit, length) / max(cost(unit, length // 10), 1e-3) for unit in REPEATED}
    worst = max(growth, key=growth.get)
    what = f"Reading a repetitive answer of {length:,} characters against a tenth as long, at worst"
    figure(what, f"{growth[worst]:.1f} times ({worst!r})", "about 10 times")
