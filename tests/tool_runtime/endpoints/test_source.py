import pytest

from tests.support.endpoints import NAMES_BY_RIG, write_endpoints
from tests.support.routes import route, write_copy
from tests.support.suites import DOMAIN, write_database
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.upstream import Upstream

SLOOP = {"rig": "sloop"}


@pytest.fixture
def upstream(tmp_path):
    by_id = {"query": '"SELECT name FROM boat WHERE id = ?", (n,)', "signature": "n: int"}
    modules = {
        "harbour_2": [route("twin", module="harbour_2", **by_id), route("far", module="harbour_2")],
        "farm": ["this is never parsed ("],
        DOMAIN: [route("twin"), route("near"), route("odd", '{"a": len(result)}')],
    }
    write_database(tmp_path)
    return Upstream(write_copy(tmp_path / "copy", modules))


def names(session):
    return [tool.name for tool in session.tools]


def test_a_domain_sees_every_module_that_it_prefixes_in_mount_order(tmp_path, tools_of, upstream):
    write_database(tmp_path, "harbour_2")
    tools = tools_of(upstream=upstream)
    assert not tools.is_loaded(DOMAIN)
    assert names(tools.session(DOMAIN)) == ["get_twin", "get_far", "get_twin", "get_near"]
    assert names(tools.session("harbour_2")) == ["get_twin", "get_far"]
    assert tools.is_loaded(DOMAIN)
    assert tools.session(DOMAIN).tools is tools.session(DOMAIN).tools


def test_a_repeated_name_is_checked_against_its_last_route_and_sent_to_its_first(
    tmp_path, tools_of, upstream
):
    write_database(tmp_path, "harbour_2")
    session = tools_of(upstream=upstream).session(DOMAIN)
    assert "'rig' is a required property" in session.call("get_twin", {"n": 2}).text
    assert "422" in session.call("get_twin", SLOOP).text
    assert session.call("get_twin", SLOOP | {"n": "2"}).value == {"name": "Fulmar"}


def test_warns_of_routes_that_are_left_out_or_cannot_work(tools_of, upstream, caplog):
    session = tools_of(upstream=upstream).session(DOMAIN)
    assert "/v1/harbour/odd is not offered: harbour.py, line 23: `len(result)`" in caplog.text
    assert "also sees the tools of 'harbour_2', whose calls will fail" in caplog.text
    assert "500 Internal Server Error" in session.call("get_far", SLOOP).text


def test_the_suites_own_catalog_comes_first(tools_of, upstream):
    assert names(tools_of(NAMES_BY_RIG, upstream=upstream).session(DOMAIN)) == ["get_names"]


def test_says_where_it_looked_for_endpoints(tmp_path, tools_of, upstream):
    assert not tools_of().has(DOMAIN)
    assert tools_of(upstream=upstream).has(DOMAIN)
    with pytest.raises(VakraError, match=r"no .*harbour.json, and no copy of upstream.*--upstream"):
        tools_of().session(DOMAIN)
    with pytest.raises(VakraError, match=r"mounts no routes for it\. Did you mean 'harbour'"):
        tools_of(upstream=upstream).session("harbor")
    with pytest.raises(VakraError, match="not a plain name"):
        tools_of(upstream=upstream).session("../harbour")


def test_a_damaged_database_stops_the_session_not_each_call(tmp_path, tools_of):
    next(write_endpoints(tmp_path, NAMES_BY_RIG).rglob("*.sqlite")).write_text("version https://git-lfs")
    with pytest.raises(VakraError, match="Git LFS pointer"):
        tools_of().session(DOMAIN)


def test_resolves_fastapis_long_names(tools_of, upstream):
    tools = tools_of(upstream=upstream)
    assert tools.current_name(DOMAIN, "older_name_v1_harbour_near_get") == "get_near"
    assert tools.current_name(DOMAIN, "get_gone_v1_harbour_gone_get") == "get_gone_v1_harbour_gone_get"


def test_gives_the_bare_rows_behind_a_reply(tools_of):
    tools = tools_of(NAMES_BY_RIG)
    assert tools.rows(DOMAIN, "get_names", SLOOP) == [["Petrel"], ["Skua"], ["Tern"]]
    reversed_sql = tools.statement(DOMAIN, "get_names") + " DESC LIMIT 1"
    assert tools.rows(DOMAIN, "get_names", SLOOP, reversed_sql) == [["Tern"]]
    assert tools.rows(DOMAIN, "get_names", {}) is None
    assert tools.rows(DOMAIN, "nothing", {}) is None
