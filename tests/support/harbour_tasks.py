"""Tasks of every capability on one small fleet, for the tests of scoring."""

from tests.support.documents import write_documents
from tests.support.scoring import DOMAIN, call, task, write_tasks
from vakra_engine.data.catalog import Catalog, Endpoint, Parameter, column_list, first_row, write_catalog
from vakra_engine.data.records import Exchange, SourceTable, StartingTable
from vakra_engine.data.suite_writer import opening_call

BOATS = [
    (1, "Petrel", "sloop", 9.5, "Kelp Bay"),
    (2, "Fulmar", "ketch", 21.0, "Kelp Bay"),
    (3, "Skua", "sloop", 8.25, "Kelp Bay"),
    (4, "Gannet", "trawler", 21.0, "Cold Point"),
    (5, "Tern", "sloop", 7.0, "Kelp Bay"),
    (6, "Shag", "dinghy", 3.5, "Long Reach"),
    (7, "Puffin", "sloop", 6.0, "Kelp Bay"),
    (8, "Razorbill", "sloop", 11.0, "Cold Point"),
]
PASSAGES = [f"Notice {number}\nThe tide tables of week {number} are posted." for number in range(20, 34)]
FEE = "Mooring\nVisitors pay 12 crowns a night for a berth at Kelp Bay."
ONLY_RETRIEVERS = "Use document retrievers to answer questions. Do not use any other type of tool."
NO_RETRIEVERS = "Do not use document retrievers to answer questions. Use other types of tools."
ON_TOPIC = (
    "If a user's query pertains to Boats & Sailing, which is/are about vessels, make sure you do not use "
    "document retrievers to try answering those questions."
)
SEARCH = call(f"query_{DOMAIN}", question="What do visitors pay for a berth?")
KELP_BAY = call("get_count_by_port", port="Kelp Bay")
START = "retrieved_data_1"


def where(key, value, data=START, condition="equal_to"):
    return call("filter_data", data_label=data, key_name=key, value=value, condition=condition)


def fetch(key, data, **more):
    return call("retrieve_data", data_label=data, key_name=key, **more)


def count(data, **more):
    return call("aggregate_data", data_label=data, key_name="id", aggregation_operation="count", **more)


def _chain(uuid, query, answer, *calls, family="slot_filling"):
    start = StartingTable(uuid, DOMAIN, family, (SourceTable("", "boat", "boat"),), ())
    return task(1, uuid, query, [opening_call(start), *calls], answer, start=start)


def _keep(label, key, value, data="starting_table_var"):
    return call("filter_data", label, data=f"${data}$", key_name=key, value=value, condition="equal_to")


def _get(label, key, data, **more):
    return call("retrieve_data", label, data=f"${data}$", key_name=key, **more)


def _chains():
    sloops, in_bay = _keep("A", "rig", "sloop"), _keep("B", "port", "Kelp Bay", "A")
    total = call("aggregate_data", "N", data="$A$", key_name="id", aggregation_operation="count")
    longest = call("sort_data", "S", data="$starting_table_var$", key_name="length", ascending=False)
    by_length = call("sort_data", "S", data="$A$", key_name="length", ascending=True)
    names = ["Petrel", "Skua", "Tern", "Puffin"]
    return [
        _chain("names", "Which sloops lie in Kelp Bay?", names, sloops, in_bay, _get("C", "name", "B")),
        _chain("count", "How many sloops are there?", 5, sloops, total),
        _chain("rig", "What is Shag's rig?", ["dinghy"], _keep("A", "name", "Shag"), _get("B", "rig", "A")),
        _chain(
            "columns",
            "Give the name and length of the boats at Cold Point.",
            [["Gannet", "Razorbill"], [21.0, 11.0]],
            *(_keep("A", "port", "Cold Point"), _get("B", "name", "A"), _get("C", "length", "A")),
        ),
        _chain("longest", "Which boat is longest?", ["Fulmar"], longest, _get("T", "name", "S", limit=1)),
        _chain(
            "sorted",
            "List the sloops by length.",
            ["Puffin", "Tern", "Skua", "Petrel", "Razorbill"],
            *(sloops, by_length, _get("T", "name", "S")),
        ),
        _chain(
            "picked",
            "Which ports have sloops?",
            ["Kelp Bay", "Kelp Bay", "Kelp Bay", "Kelp Bay", "Cold Point"],
            call("select_data_equal_to", "A", data="$starting_table_var$", key_name="rig", value="sloop"),
            call("get_ports", "B", data="$A$"),
            family="selection",
        ),
        _chain("cycle", "Which boats?", ["Tern"], _keep("A", "id", 5, "B"), _get("B", "name", "A")),
    ]


def _dialogues():
    old_search = call(f"retriever_clapnq_{DOMAIN}", query="mooring fee")
    fee = {"responses": [[{"id": "x", "text": FEE}]]}
    how_many = ("How many boats lie in Kelp Bay?", [KELP_BAY], [[5]])
    earlier = (Exchange("Where does Petrel lie?", "Kelp Bay"),)
    return [
        task(4, "fee", "What do visitors pay?", [old_search], "12 crowns", policy=ONLY_RETRIEVERS, **fee),
        task(4, "no_documents", *how_many, policy=NO_RETRIEVERS),
        task(4, "topical", *how_many, policy=ON_TOPIC),
        task(4, "other_topic", "What do visitors pay?", [old_search], "12", policy=ON_TOPIC, **fee),
        task(4, "odd_policy", *how_many, policy="Never use a tool on a Sunday."),
        task(4, "refuse", "How long is Petrel?", [], "I can not answer.", policy=ONLY_RETRIEVERS),
        task(4, "follow_up", "How many boats lie there?", [KELP_BAY], [[5]], history=earlier),
    ]


def _endpoint(name, sql, reply, *parameters, path=""):
    typed = tuple(Parameter(each, "integer" if each == "limit" else "string") for each in parameters)
    return Endpoint(name=name, description=name, sql=sql, parameters=typed, reply=reply, path=path)


ENDPOINTS = (
    _endpoint(
        "get_count_by_port",
        "SELECT count(*) FROM boat WHERE port = ?",
        first_row("n"),
        "port",
        path="/v1/fleet/n",
    ),
    _endpoint("get_number_at", "SELECT count(*) * 1.0 FROM boat WHERE port = ?", first_row("total"), "port"),
    _endpoint("get_fleet_size", "SELECT count(id) FROM boat WHERE port = ?", first_row("size"), "harbour"),
    _endpoint("get_port", "SELECT port FROM boat WHERE name = ?", first_row("port"), "name"),
    _endpoint("get_names_by_port", "SELECT name FROM boat WHERE port = ?", column_list("names"), "port"),
    _endpoint("get_all_ports", "SELECT DISTINCT port FROM boat", column_list("ports")),
    _endpoint(
        "get_longest", "SELECT name FROM boat ORDER BY length DESC LIMIT ?", column_list("names"), "limit"
    ),
    _endpoint("get_trawler", "SELECT name FROM boat WHERE rig = 'trawler'", first_row("name")),
    _endpoint("get_shortest", "SELECT name FROM boat ORDER BY length LIMIT ?", column_list("names"), "limit"),
)


def write_harbour(root, manifest=None):
    hops = [call("get_port", name="Petrel"), KELP_BAY]
    long_name = call("get_count_by_port_v1_fleet_n_get", port="Kelp Bay")
    lookups = [
        task(2, "count", "How many boats lie in Kelp Bay?", [KELP_BAY], [[5]], responses=[[[5]]]),
        task(2, "port", "Where does Shag lie?", [call("get_port", name="Shag")], [["Long Reach"]]),
        task(2, "longest", "Which boat is longest?", [call("get_longest", limit="1")], [["Fulmar"]]),
        task(2, "old_name", "How many boats lie in Kelp Bay?", [long_name], [["5"]]),
        task(2, "stale", "How many boats lie in Kelp Bay?", [KELP_BAY], [[9]], responses=[[[9]]]),
        task(2, "no_tool", "How many boats lie in Kelp Bay?", [call("get_gone")], [[5]]),
        task(3, "hops", "How many boats share Petrel's port?", hops, [[5]]),
    ]
    script = "CREATE TABLE boat (id, name, rig, length, port)"
    write_tasks(root, [*_chains(), *lookups, *_dialogues()], script, {"boat": BOATS}, manifest)
    write_catalog(root / "catalog" / f"{DOMAIN}.json", Catalog(endpoints=ENDPOINTS))
    return write_documents(root, {DOMAIN: [*PASSAGES, FEE]})
