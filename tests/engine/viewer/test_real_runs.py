"""What the pages say of runs that `vakra run` made, in a real browser."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.engine.viewer.test_browser import open_form
from tests.release.conftest import STORED
from tests.support.command import vakra
from tests.support.model_server import ModelServer, Script, call, say
from tests.support.suites import (
    DOMAIN,
    OPENING,
    gold_record,
    input_record,
    write_chaining_suite,
    write_endpoints,
    write_records,
)
from tests.support.viewer import viewing
from vakra_engine.viewer.query import url

FERRIES = STORED / "suite-1"
DIALOGUE = {"capability": 4, "domain": "ferries", "uuid": "made-28ebf44802370a09"}
RETRIEVAL = {"capability": 4, "domain": "ferries", "uuid": "made-5557c4a50adfae42"}
POLICY = "Do not use document retrievers"
NAMES = {"capability": 1, "domain": DOMAIN, "uuid": "names"}
RIGS = {"capability": 2, "domain": DOMAIN, "uuid": "rigs"}
YAWLS = 3_000
START = "retrieved_data_1"


def write_harbour(root):
    """Has a long list, a name with two spaces, and empty cells."""
    write_chaining_suite(root)
    with closing(sqlite3.connect(root / "databases/harbour/harbour.sqlite")) as database, database:
        yawls = [(100 + n, f"Yawl  number {n}", "yawl", n, None) for n in range(YAWLS)]
        database.executemany("INSERT INTO boat VALUES (?, ?, ?, ?, ?)", yawls)

    def keep(data, key, value, label):
        arguments = {"data": data, "key_name": key, "value": value, "condition": "equal_to"}
        return {"name": "filter_data", "arguments": arguments, "label": label}

    fetch = {"data": "$b$", "key_name": "name", "distinct": False, "limit": -1}
    chain = [OPENING, keep("$start$", "rig", "sloop", "a"), keep("$a$", "port", "Kelp Bay", "b")]
    chain.append({"name": "retrieve_data", "arguments": fetch, "label": "c"})
    write_records(root, 1, "input", [input_record("names", "Which sloops lie in Kelp Bay?")])
    write_records(root, 1, "output", [gold_record("names", chain, ["Petrel", "Tern"])])
    write_endpoints(root)
    names, calls = [[yawl[1]] for yawl in yawls], [{"name": "get_names_by_rig", "arguments": {"rig": "yawl"}}]
    write_records(root, 2, "input", [input_record("rigs", "Which boats are yawls?")])
    write_records(root, 2, "output", [gold_record("rigs", calls, names)])
    return root


def play(suite, folder, turns, *flags):
    with ModelServer(Script(turns)) as server:
        model = ["--provider", "openai", "--model", folder.name, "--base-url", server.base_url("openai")]
        vakra("run", "--suite", suite, *model, "--output", folder, *flags)


def where(label, key, value):
    return call("filter_data", data_label=label, key_name=key, value=value, condition="equal_to")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("made")
    runs, harbour = root / "runs", write_harbour(root / "harbour")
    copy = shutil.copytree(FERRIES, root / "copy")
    for name, suite, flags in (
        ("oracle", FERRIES, ["--agent", "oracle"]),
        ("of-copy", copy, ["--agent", "lexical"]),
        ("sample", FERRIES, ["--agent", "lexical", "--sample", 5]),
        ("thrice", FERRIES, ["--agent", "lexical", "--trials", 3]),
        ("faulty", FERRIES, ["--agent", "lexical", "--faults", "transient"]),
    ):
        vakra("run", "--suite", suite, *flags, "--output", runs / name)
    play(FERRIES, runs / "talker", [say("ANSWER: 7")])
    # The last call reads the first filter's table, and leaves out two defaults that gold spells.
    chain = [where(START, "rig", "sloop"), where("filtered_data_1", "port", "Kelp Bay")]
    wrong = [call("retrieve_data", data_label="filtered_data_1", key_name="name"), say("ANSWER: 0")]
    play(harbour, runs / "wrong-table", [*chain, *wrong], "--capability_id", 1)
    play(harbour, runs / "long", [call("get_names_by_rig", rig="yawl"), say("Many.")], "--capability_id", 2)
    return runs


@pytest.fixture(scope="module")
def site(made):
    with viewing(made) as started:
        yield started


def test_a_report_never_overwrites_its_run(page, made, site):
    assert "run" in vakra("report", made / "oracle", "--html", made / "oracle/run.sqlite", expect=2).stderr
    assert "Traceback" not in vakra("report", made / "oracle", "--html", ".", expect=2).stderr
    page.goto(site.url("/run?run=oracle"))
    expect(page.locator(".tile strong").first).to_have_text("100.0%")


def test_a_suite_without_gold_is_not_scored_anywhere_and_its_tools_open(page, start_viewer, tmp_path):
    suite = write_harbour(tmp_path / "suite")
    (suite / "train").rename(suite / "test")
    shutil.rmtree(suite / "test/capability_1_bi_apis")
    shutil.rmtree(suite / "test/capability_2_dashboard_apis/output")
    vakra("run", "--suite", suite, "--split", "test", "--agent", "lexical", "--output", tmp_path / "runs/a")
    viewer = start_viewer(tmp_path / "runs", "--suite", suite)
    for path in ("/", "/run?run=a", "/tasks?run=a", url("/trajectory", RIGS, run="a")):
        page.goto(viewer.url(path))
        text = " ".join(page.locator("main :is(table, .tiles, .chip)").all_inner_texts()).lower()
        assert "not scored" in text and "0.0%" not in text and "undecided" not in text, path
    page.goto(viewer.url("/compare?baseline=a&run=a"))
    expect(page.get_by_text("cannot be compared")).to_be_visible()
    page.get_by_role("link", name="Tools").click()
    expect(page.locator("#tools button[value=get_names_by_rig]")).to_be_visible()


def test_only_runs_of_the_same_tasks_are_ranked_together_and_plotted(page, site):
    page.goto(site.url())

    def ranked_with(name):
        board = page.locator("section.card", has=page.get_by_label(f"Compare {name}", exact=True))
        return {box.get_attribute("value") for box in board.get_by_role("checkbox").all()}

    assert ranked_with("oracle") == {"oracle", "of-copy", "thrice", "faulty", "talker"}
    assert ranked_with("sample") == {"sample"}
    plot = page.locator("section.card", has_text="Accuracy against the time for a task")
    expect(plot.locator(".scatter .point")).to_have_count(5)


def test_faults_are_set_beside_the_run_that_shares_the_most_tasks(page, site):
    page.goto(site.url("/run?run=faulty"))
    expect(page.get_by_text("over the 12 tasks that the two share")).to_be_visible()


def test_an_edited_suite_is_noticed_and_the_run_shows_what_its_agent_saw(page, start_viewer, tmp_path):
    suite = shutil.copytree(FERRIES, tmp_path / "suite")
    vakra(
        "run", "--suite", suite, "--agent", "lexical", "--capability_id", 4, "--output", tmp_path / "runs/a"
    )
    viewer = start_viewer(tmp_path / "runs")
    page.goto(viewer.url(url("/explorer", DIALOGUE)))
    expect(page.locator("#chain")).to_contain_text(POLICY)
    tasks = suite / "train/capability_4_multiturn/input/ferries.json"
    tasks.write_text(tasks.read_text().replace(POLICY, "Never sing"))
    page.reload()
    expect(page.locator("#chain")).to_contain_text("Never sing")
    page.goto(viewer.url(url("/trajectory", DIALOGUE, run="a")))
    expect(page.locator(".context")).to_contain_text(POLICY)
    expect(page.get_by_text("have changed since this run")).to_be_visible()


def test_a_wrong_table_is_marked_and_a_default_is_not(page, site):
    page.goto(site.url(url("/trajectory", NAMES, run="wrong-table")))
    assert page.locator("dt.differs").all_inner_texts() == ["data_label"] * 2
    expect(page.locator(".call.absent")).to_have_count(0)


def test_a_call_stands_beside_its_twin_whatever_the_order(page, start_viewer, made, tmp_path):
    turns = [where(START, "rig", "ketch"), where(START, "port", "Kelp Bay"), where(START, "rig", "sloop")]
    play(made.parent / "harbour", tmp_path / "a", [*turns, say("ANSWER: 0")], "--capability_id", 1)
    viewer = start_viewer(tmp_path)
    page.goto(viewer.url(url("/trajectory", NAMES, run="a")))
    boxes = page.locator(".pairs > .call").all_inner_texts()
    rows = list(zip(boxes[::2], boxes[1::2], strict=True))
    assert [('"sloop"' in ours, '"sloop"' in gold) for ours, gold in rows].count((True, True)) == 1


@pytest.mark.parametrize("flags", [["--rules", "official"], ["--faults", "transient", "--fault-seed", 3]])
def test_a_replay_gives_what_the_run_gave_or_says_why_not(page, start_viewer, tmp_path, flags):
    suite, calls = write_harbour(tmp_path / "suite"), 120
    odd = [call("no_such_tool"), call("retrieve_data", data_label=START)]
    odd += [call("sort_data", "{broken")] * ("--faults" in flags)  # it would end an official task
    turns = [*odd, *(where(START, "length", n) for n in range(calls)), say("0")]
    play(suite, tmp_path / "runs/a", turns, "--capability_id", 1, "--max-iterations", 300, *flags)
    viewer = start_viewer(tmp_path / "runs")
    page.goto(viewer.url(url("/trajectory/explore", NAMES, run="a")))
    expect(page.get_by_text("The run's own calls give what they gave then.")).to_be_visible()
    expect(page.locator(f"#step-{calls + len(odd)}")).to_be_visible()
    with closing(sqlite3.connect(suite / "databases/harbour/harbour.sqlite")) as database, database:
        database.execute("DELETE FROM boat WHERE rig = 'yawl'")
    page.reload()
    expect(page.get_by_text(re.compile("does not give what it gave.*have changed"))).to_be_visible()


def test_a_long_result_is_paged_with_its_spaces_and_with_what_the_agent_saw_marked(page, site):
    page.goto(site.url(url("/trajectory", RIGS, run="long")))
    page.get_by_role("link", name="Open the whole result").first.click()
    expect(page.locator("#extent")).to_contain_text(
        re.compile(r"3,000 rows.*The agent saw the first 1,\d\d\d", re.S)
    )
    assert page.locator("tr.seen td").first.inner_text() == "Yawl  number 0"
    page.goto(f"{page.url}&page=30")
    assert page.locator("tr:not(.seen) td").last.inner_text() == f"Yawl  number {YAWLS - 1}"
    page.get_by_role("link", name="Raw").click()
    expect(page.locator("pre mark")).to_contain_text('"Yawl')
    page.get_by_role("link", name="Trajectory").click()
    page.get_by_role("link", name="Open the whole result").last.click()
    expect(page.get_by_text("gold's call 1")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert len(json.loads(download.value.path().read_text())["names"]) == YAWLS


def test_a_handle_opens_and_a_list_is_passed_on(page, site):
    page.goto(site.url(url("/explorer", NAMES, suite="harbour")))
    page.get_by_role("link", name="Open the whole result").click()
    expect(page.locator("#extent")).to_contain_text(re.compile(r"3,006 rows.*sees the first 3,", re.S))
    expect(page.locator("tbody tr")).to_have_count(100)

    calls = [{"name": "retrieve_data", "arguments": {"data_label": START, "key_name": "rig"}}]
    page.goto(site.url(url("/explorer", NAMES, suite="harbour", calls=json.dumps(calls))))
    open_form(page, page.locator("#tools button[value=select_unique_values]"))
    page.get_by_role("button", name="Call the tool").click()
    expect(page.locator("#step-2 td")).to_have_text(["sloop", "ketch", "trawler", "dinghy", "yawl"])


def test_the_report_and_the_flip_page_show_the_policy_the_earlier_turns_and_the_trial(
    page, made, site, tmp_path
):
    page.goto(site.url(url("/compare/task", DIALOGUE, baseline="oracle", run="thrice", trial=2)))
    expect(page.locator(".context")).to_contain_text(re.compile(f"{POLICY}.*Great Ossary.*Gannet Quay", re.S))
    expect(page.get_by_text(f"Trial 2, in {made / 'thrice'}")).to_be_visible()
    page.goto(site.url("/tasks?run=thrice"))
    expect(page.get_by_text("36 trials")).to_be_visible()
    vakra("report", made / "talker", "--html", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    page.get_by_text("radio channel of that harbour").click()
    expect(page.locator("details[open] .context")).to_contain_text(re.compile(f"{POLICY}.*Gannet Quay", re.S))


def test_an_error_of_upstreams_comes_with_its_field_and_a_mend_that_works(page, site):
    def cutting(label):
        arguments = {"data_label": label, "key_name": "port", "operation_type": "substring"}
        return {"name": "transform_data", "arguments": arguments | {"operation_args": {"end_index": 2}}}

    keep = {"data_label": START, "key_name": "port", "value": ".", "condition": "contains"}
    calls = [cutting(START), {"name": "filter_data", "arguments": keep}, cutting("filtered_data_1")]
    page.goto(site.url(url("/explorer", NAMES, suite="harbour", calls=json.dumps(calls))))
    expect(page.locator("#step-1 pre")).to_contain_text("'NoneType' object is not subscriptable")
    expect(page.locator("#step-1 .advice")).to_contain_text("key_name is port, which has empty cells")
    expect(page.locator("#step-3 td").get_by_text("Ke", exact=True).first).to_be_visible()


def test_a_stopped_run_does_not_look_live_and_unclear_has_its_reason(page, start_viewer, site, tmp_path):
    agent = tmp_path / "dies.py"
    agent.write_text(
        "import os, anyio\nasync def agent(episode):\n    await anyio.sleep(0.2)\n    os._exit(9)\n"
    )
    vakra("run", "--suite", FERRIES, "--agent", f"{agent}:agent", "--output", tmp_path / "runs/a", expect=9)
    viewer = start_viewer(tmp_path / "runs")
    page.goto(viewer.url("/run?run=a"))
    expect(page.get_by_text("stopped: 0 of 12")).to_be_visible()
    assert page.locator("progress").count() == 0 and "Leave this page open" not in page.content()
    page.goto(site.url("/compare?baseline=sample&run=oracle"))
    expect(page.get_by_text("Unclear", exact=True)).to_be_visible()
    expect(page.locator("#reason")).not_to_be_empty()


def test_the_explorer_keeps_its_chain_and_its_form(page, site):
    page.goto(site.url(url("/trajectory/explore", NAMES, run="wrong-table", step=0)))
    page.get_by_label(re.compile("^value")).fill("half typed")
    page.get_by_role("searchbox").fill("sort")
    page.keyboard.press("Enter")
    expect(page.locator("#tools button[value=concatenate_data]")).to_have_count(0)
    expect(page.get_by_label(re.compile("^value"))).to_have_value("half typed")
    page.get_by_label("Capability").select_option("2")
    expect(page.get_by_text("Back button restores it")).to_be_visible()
    page.go_back()
    expect(page.locator("#step-3")).to_be_visible()


def test_back_and_breadcrumbs_keep_a_filter(page, site):
    page.goto(site.url("/tasks?run=oracle"))
    page.get_by_label("Capability").select_option("4")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_label("Verdict").select_option("fail")
    expect(page.get_by_text("No task matches")).to_be_visible()
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.get_by_label("Verdict")).to_have_value("")
    page.locator("tbody a").first.click()
    page.get_by_role("link", name="Tasks", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(3)


def test_three_ticked_runs_are_all_compared(page, site):
    page.goto(site.url())
    for name in ("oracle", "thrice", "talker"):
        page.get_by_label(f"Compare {name}", exact=True).check()
    page.get_by_role("button", name="Compare").click()
    each = page.locator("section.card", has_text="Each run against oracle")
    expect(each.locator("div p")).to_have_count(2)
    each.get_by_role("link").click()
    expect(each.locator("div p")).to_have_count(2)
    expect(page.get_by_text("▼ worse", exact=True).first).to_be_visible()


def test_a_shared_link_opens_when_clicked_and_asks_first_otherwise(page, site, tmp_path):
    address = site.url("/run?run=oracle")
    (tmp_path / "mail.html").write_text(f'<a href="{address}">see this</a>')
    page.goto((tmp_path / "mail.html").as_uri())
    page.get_by_text("see this").click()
    expect(page.get_by_role("link", name="All tasks")).to_be_visible()
    unasked = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}
    assert 'href="/run?run=oracle">Open the page' in site.get("/run?run=oracle", unasked).text


def test_on_a_phone_passages_wrap_and_no_header_breaks_inside_a_word(page, site):
    broken_words = """() => [...document.querySelectorAll("th, h1, h2, h3")].flatMap((header) => {
        const texts = document.createTreeWalker(header, NodeFilter.SHOW_TEXT), found = [];
        while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/[a-z]+/gi)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) found.push(word[0]);
        }
        return found;
    })"""
    page.set_viewport_size({"width": 340, "height": 740})
    retrieval = url("/trajectory", RETRIEVAL, run="oracle")
    for path in ("/", "/run?run=thrice", "/compare?baseline=oracle&run=talker", retrieval):
        page.goto(site.url(path))
        assert page.evaluate(broken_words) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, path
    assert page.locator(".passages").first.evaluate("it => it.scrollWidth <= it.clientWidth")
