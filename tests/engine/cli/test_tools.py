import json

import pytest

from tests.support.command import vakra
from tests.support.documents import write_documents
from tests.support.suites import DOMAIN, write_chaining_suite
from vakra_engine.data.catalog import Catalog, Endpoint, Parameter, column_list, write_catalog


@pytest.fixture
def tools(tmp_path):
    def endpoint(name, description, *parameters):
        sql = f"SELECT name FROM boat {'WHERE port = ?' if parameters else ''}"
        return Endpoint(
            name=name, description=description, sql=sql, parameters=parameters, reply=column_list("a")
        )

    endpoints = (
        endpoint("get_longest_boat", "Finds the longest boat.\x1b[2J"),
        endpoint("get_boats_by_port", "Lists the boats of a port.", Parameter("port")),
        endpoint("get_rig_count", "Counts the kinds of rig."),
    )
    write_catalog(write_chaining_suite(tmp_path) / "catalog" / f"{DOMAIN}.json", Catalog(endpoints=endpoints))
    return lambda number, *more, **how: vakra(
        "tools", "--suite", tmp_path, "--domain", DOMAIN, "--capability_id", number, *more, **how
    )


def test_tools_are_listed_as_plain_text_and_missing_documents_are_mentioned(tools):
    done = tools(4)
    assert "get_boats_by_port(port)\n    Lists the boats of a port.\n" in done.stdout
    assert "\x1b" not in done.stdout
    assert "no documents" in done.stderr


def test_json_gives_the_schemas(tools, tmp_path):
    write_documents(tmp_path)
    last = json.loads(tools(4, "--json").stdout)[-1]
    assert (last["name"], last["inputSchema"]["required"]) == ("query_harbour", ["question"])
    assert "get_data" in [tool["name"] for tool in json.loads(tools(1, "--json").stdout)]


def test_a_search_file_gives_names_in_rank_order_even_when_all_fit(tools, tmp_path):
    queries = tmp_path / "queries.txt"
    queries.write_text("How many rigs are there?\r\nWhich boats lie in Kelp Bay port?\r\n\r\n", "utf-16")
    ranked = json.loads(tools(2, "--search-file", queries, "--top_k", 5).stdout)
    assert [(names[0], len(names)) for names in ranked] == [("get_rig_count", 3), ("get_boats_by_port", 3)]


def test_an_empty_search_file_is_refused(tools, tmp_path):
    (tmp_path / "queries.txt").write_text("\n")
    assert "holds no queries" in tools(2, "--search-file", tmp_path / "queries.txt", expect=2).stderr
