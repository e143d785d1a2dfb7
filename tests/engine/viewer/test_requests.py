import html
import re

import psutil
import pytest

from tests.support.command import vakra
from tests.support.stored_runs import result, store_run
from tests.support.suites import DOMAIN, input_record, write_records
from tests.support.viewer import viewing
from vakra_engine.store.records import Evidence, Step
from vakra_engine.viewer.query import url
from vakra_engine.viewer.run_index import RunIndex


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example:80"},
        {"Host": "127.0.0.1:80@other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_a_request_with_a_foreign_host_or_origin_is_refused(viewer, headers):
    assert [viewer.get(path, headers).status for path in ("/", "/static/viewer.js")] == [403, 403]


def test_its_own_origin_and_a_forwarded_port_are_accepted(viewer):
    response = viewer.get("/", {"Host": "localhost:9000", "Origin": "http://localhost:9000"})
    assert response.status == 200
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_it_listens_on_loopback_only(viewer):
    sockets = psutil.Process(viewer.pid).net_connections()
    assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_no_name_or_link_leads_outside_the_chosen_runs(viewer, runs):
    outside = store_run(runs.parent / "outside", [result(0)])
    (runs / "linked").symlink_to(outside)
    (runs / "linked-file").mkdir()
    (runs / "linked-file" / "run.sqlite").symlink_to(outside / "run.sqlite")
    paths = [
        url("/run", run=name) for name in ("../outside", outside, "linked", "linked-file", "sweep/../oracle")
    ]
    paths += ["/static/../app.py", "/static/%2e%2e/app.py", "/static/"]
    paths += [url("/explorer", suite=runs.parent), url("/explorer", domain="../databases/harbour")]
    assert {path: viewer.get(path).status for path in paths} == dict.fromkeys(paths, 404)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/tasks?run=oracle&page=-1", "whole number"),
        ("/tasks?run=oracle&order=id;--", "Choose from"),
        ("/trajectory?run=oracle&capability=99999999999999999999", "whole number"),
        ("/trajectory?run=oracle&capability=1&uuid=none", "does not hold this task"),
        ("/trajectory/response?run=huge&capability=2&domain=books&uuid=0&step=2", "no such step"),
        ("/result?run=huge&capability=2&domain=books&uuid=0&side=agent&step=3", "no such step"),
        ("/explorer?calls=%5B1%5D", "cannot be read"),
        ("/explorer?calls=" + "%5B" * 5000, "cannot be read"),
        ("/explorer/change?tool=initialize_active_data", "no tool called"),
    ],
    ids=lambda value: value[:50],
)
def test_a_bad_address_gets_a_page_that_says_why(viewer, path, words):
    response = viewer.get(path)
    assert response.status in (400, 404)
    assert words in response.text


def test_every_mark_of_the_charts_leads_to_as_many_tasks_as_it_shows(viewer):
    page = viewer.get("/run?run=sweep/varied").text
    marks = re.findall(r'<a href="(/tasks[^"]+)"[^>]* title="[^"]*?(?:of (\d+) passed|: (\d+) trial)', page)
    assert len(marks) > 60
    for address, in_group, with_cause in marks:
        listed = re.search(r'role="status">(\d+) trial', viewer.get(html.unescape(address)).text)[1]
        assert listed == (in_group or with_cause), address


def test_runs_of_different_rules_are_ranked_apart_and_compared_only_on_request(viewer):
    assert "gone, train split, official rules" in viewer.get("/").text
    assert "Compare them anyway" in viewer.get("/compare?baseline=sweep/varied&run=official").text
    assert "Tasks that flipped" in viewer.get("/compare?baseline=sweep/varied&run=official&mixed=1").text


def test_runs_that_share_no_task_say_so_beside_the_form_to_choose_others(viewer):
    page = viewer.get("/compare?baseline=oracle&run=huge").text
    assert "oracle and huge share no task" in page and "Choose a run" in page


def test_runs_of_one_name_in_two_folders_are_told_apart_without_their_whole_paths(tmp_path):
    roots = [store_run(tmp_path / name / "run", [result(0)]).parent for name in ("old", "new")]
    assert RunIndex([*roots, *roots]).folders() == {"run": roots[0] / "run", "new/run": roots[1] / "run"}


def test_without_a_copy_of_upstream_published_scores_say_how_to_get_one(viewer):
    assert "--upstream DIR" in viewer.get("/?published=1").text


def test_a_damaged_run_is_named_and_hides_no_other(viewer, runs):
    (runs / "torn").mkdir()
    (runs / "torn" / "run.sqlite").write_text("not a database")
    page = viewer.get("/").text
    assert "torn/run.sqlite is damaged" in page and "plays gold" in page


def test_search_takes_wildcards_literally_and_ignores_case_in_any_script(viewer, runs):
    store_run(
        runs / "words", [result(0, query="ÉTÉ 100%"), result(1, query="1000 a_b"), result(2, query="axb")]
    )
    for text, count in (("été", 1), ("100%", 1), ("a_b", 1), ("100", 2), ("100 été", 1), ("' OR 1 --", 0)):
        assert f'role="status">{count} task' in viewer.get(url("/tasks", run="words", q=text)).text, text


def test_a_long_trajectory_opens_at_the_page_of_its_failure(viewer, runs):
    steps = tuple(Step(f"call{number}", {}) for number in range(500))
    store_run(runs / "long", [result(0, "fail", steps=steps, verdict={"evidence": Evidence("Wrong.", 333)})])
    page = viewer.get("/trajectory?run=long&capability=2&domain=books&uuid=0").text
    assert "call333" in page and 'id="failure"' in page and "call100" not in page


def test_a_dialogues_earlier_turns_and_policy_come_from_its_suite(viewer, runs):
    turns = [
        {"turn_id": 0, "query": "Longest boat?", "answer": "Gannet"},
        {"turn_id": 1, "query": "Its port?"},
    ]
    record = input_record("0", dialogue={"turns": turns}, additional_instructions="No retrievers.")
    write_records(runs.parent / "talks", 4, "input", [record])
    talk = result(0, capability=4, domain=DOMAIN, query="Its port?")
    store_run(runs / "talk", [talk], suite=str(runs.parent / "talks"))
    store_run(runs / "talk-moved", [talk], suite=str(runs.parent / "moved"))
    state = {"capability": 4, "domain": DOMAIN, "uuid": 0, "dialogue": 1}
    page = viewer.get(url("/trajectory", state, run="talk")).text
    assert "Gannet" in page and "No retrievers." in page
    assert "cannot be shown" in viewer.get(url("/trajectory", state, run="talk-moved")).text


def test_a_missing_folder_and_a_busy_port_each_give_one_message(viewer, runs):
    assert "no folder" in vakra("view", runs / "mistyped", "--no-open", expect=2).stderr
    assert "Choose another --port" in vakra("view", runs, "--port", viewer.port, "--no-open", expect=2).stderr


@pytest.mark.upstream
def test_published_scores_are_marked_as_not_comparable(upstream_dir, tmp_path):
    with viewing(tmp_path, "--upstream", upstream_dir) as viewer:
        page = viewer.get("/?published=1").text
    assert "38.07" in page and "from the test split, under the official rules" in page
