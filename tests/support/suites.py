"""A tiny suite of each capability that needs no shared data, for tests to read or to break."""

import json
import sqlite3
from contextlib import closing

from vakra_engine.data.catalog import Catalog, Endpoint, Parameter, column_list, first_row, write_catalog
from vakra_engine.data.records import CAPABILITIES

DOMAIN = "harbour"
BOATS = [
    (1, "Petrel", "sloop", 9.5, "Kelp Bay"),
    (2, "Fulmar", "ketch", 14.0, "Kelp Bay"),
    (3, "Skua", "sloop", 8.25, "Cold Point"),
    (4, "Gannet", "trawler", 21.0, "Cold Point"),
    (5, "Tern", "sloop", 7.0, "Kelp Bay"),
    (6, "Shag", "dinghy", 3.5, "Long Reach"),
]
OPENING = {
    "name": "initialize_active_data",
    "arguments": {
        "alias_to_table_dict": {"": {"original_table_name": "boat", "modified_table_name": "boat"}},
        "condition_sequence": [],
        "database_path": "anywhere",
    },
    "label": "start",
}


def write_database(root, domain=DOMAIN):
    path = root / "databases" / domain / f"{domain}.sqlite"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE boat (id INTEGER PRIMARY KEY, name, rig, length, port)")
        database.executemany("INSERT INTO boat VALUES (?, ?, ?, ?, ?)", BOATS)
    return path


def input_record(uuid, query="How many sloops are there?", domain=DOMAIN, **more):
    return {"uuid": uuid, "domain": domain, "dialogue": {"turns": [{"turn_id": 0, "query": query}]}, **more}


def gold_record(uuid, calls, answer, responses=None, query="How many sloops are there?", domain=DOMAIN):
    sequence = {"tool_call": calls, "tool_response": [answer] if responses is None else responses}
    turn = {"turn_id": 0, "query": query, "answer": answer, "sequence": sequence}
    return {"uuid": uuid, "domain": domain, "output": [turn]}


def count_chain(rig="sloop"):
    matching = {"data": "$start$", "key_name": "rig", "value": rig, "condition": "equal_to"}
    count = {"data": "$kept$", "key_name": "id", "aggregation_operation": "count"}
    return [
        OPENING,
        {"name": "filter_data", "arguments": matching, "label": "kept"},
        {"name": "aggregate_data", "arguments": count, "label": "count"},
    ]


def write_records(root, capability_id, side, records, domain=DOMAIN):
    path = root / "train" / CAPABILITIES[capability_id].folder / side / f"{domain}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(records, indent=1), encoding="utf-8")
    return path


def write_chaining_suite(root):
    write_database(root)
    write_records(root, 1, "input", [input_record("sloops"), input_record("ketches", "How many ketches?")])
    gold = [gold_record("sloops", count_chain(), 3), gold_record("ketches", count_chain("ketch"), 1)]
    write_records(root, 1, "output", gold)
    return root


def write_endpoints(root, *more):
    rig, port = Parameter("rig", "string", "The kind of boat"), Parameter("port", "string", "The home port")
    endpoints = (
        Endpoint(
            name="get_names_by_rig",
            description="List which boats are rigged a certain way",
            sql="SELECT name FROM boat WHERE rig = ?",
            parameters=(rig,),
            reply=column_list("names"),
        ),
        Endpoint(
            name="get_count_by_port",
            description="Tell how many boats lie somewhere",
            sql="SELECT count(*) FROM boat WHERE port = ?",
            parameters=(port,),
            reply=first_row("count"),
        ),
    )
    write_catalog(root / "catalog" / f"{DOMAIN}.json", Catalog(endpoints=(*endpoints, *more)))
