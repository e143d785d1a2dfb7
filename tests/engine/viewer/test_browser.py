import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.command import vakra
from tests.support.stored_runs import result, store_run
from tests.support.viewer import viewing
from vakra_engine.viewer.query import url

KETCHES = "/trajectory?run=sloops&capability=1&domain=harbour&uuid=ketches"
PAGES = (
    "/",
    "/run?run=sweep/varied",
    "/tasks?run=sweep/varied",
    KETCHES,
    "/compare?baseline=oracle&run=sloops",
    "/compare/task?baseline=oracle&run=sloops&capability=1&domain=harbour&uuid=ketches",
    "/explorer?tool=filter_data",
)


def tab_to(page, text):
    """Presses Tab until the focus is on something that holds `text`, then Enter."""
    for _ in range(80):
        page.keyboard.press("Tab")
        if text in page.evaluate(
            "document.activeElement === document.body ? '' : document.activeElement.innerText"
        ):
            with page.expect_navigation():
                page.keyboard.press("Enter")
            return
    pytest.fail(f"the keyboard cannot reach {text!r}")


def open_form(page, control):
    """A form takes the focus as its page loads, so nothing may be typed before then."""
    control.click()
    page.wait_for_url(re.compile("#call$"))
    expect(page.locator("#call")).to_be_focused()


def test_the_keyboard_leads_from_the_leaderboard_to_a_failed_tasks_cause(page, viewer):
    page.goto(viewer.url())
    expect(page.get_by_role("link", name="oracle (plays gold, not a model)")).to_be_visible()
    for text in ("counts_sloops", "argument value", "How many ketches?"):
        tab_to(page, text)
    expect(page.get_by_text("Cause: argument value.")).to_be_visible()
    expect(page.locator("#failure")).to_contain_text("First point of failure")
    expect(page.locator("#failure dd.differs")).to_have_text('"sloop" ≠ differs')
    expect(page.locator(".expected dd.differs")).to_have_text('"ketch" ≠ differs')


def test_two_ticked_runs_are_compared_down_to_the_calls_of_a_flipped_task(page, viewer):
    page.goto(viewer.url())
    page.get_by_label("Compare oracle").check()
    page.get_by_label("Compare sloops").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_text("-50.0", exact=True)).to_be_visible()
    expect(page.get_by_text("▼ worse", exact=True)).to_have_count(1)
    page.get_by_role("link", name="How many ketches?").click()
    expect(page.locator(".blamed")).to_contain_text('"sloop"')


def test_a_two_call_chain_is_made_in_the_explorer(page, viewer):
    page.goto(viewer.url("/explorer"))
    page.get_by_role("searchbox").fill("filter_d")
    expect(page.locator("#tools button")).to_have_count(1)
    open_form(page, page.locator("#tools button"))
    page.get_by_label("key_name").fill("rig")
    page.get_by_label(re.compile("^value")).fill("sloop")
    page.get_by_label("condition").select_option("equal_to")
    page.get_by_role("button", name="Call the tool").click()
    expect(page.locator("#step-1")).to_contain_text("Petrel")
    page.wait_for_load_state()
    handle = page.locator("#step-1 p code").inner_text()

    page.get_by_role("searchbox").fill("")
    open_form(page, page.locator("#tools button[value=aggregate_data]"))
    expect(page.get_by_label("data_label")).to_have_value(handle)
    page.get_by_label("key_name").fill("length")
    page.get_by_label("aggregation_operation").select_option("max")
    page.get_by_role("button", name="Call the tool").click()
    expect(page.locator("#step-2 pre")).to_have_text("9.5")

    page.get_by_role("button", name="Remove call 2").click()
    expect(page.locator("#step-2")).to_have_count(0)


def test_a_stored_trajectory_is_changed_at_its_failure_and_replayed(page, viewer):
    page.goto(viewer.url(KETCHES))
    open_form(page, page.get_by_role("link", name="Change and replay from call 1"))
    expect(page.locator("#step-2 pre")).to_have_text("3")
    expect(page.get_by_label(re.compile("^value"))).to_have_value("sloop")
    page.get_by_label(re.compile("^value")).fill("ketch")
    page.keyboard.press("Enter")
    expect(page.locator("#step-2 pre")).to_have_text("1")


def test_filters_apply_as_you_type_and_live_in_the_address(page, viewer):
    page.goto(viewer.url("/tasks?run=sloops"))
    page.keyboard.press("/")
    page.keyboard.type("KETCH")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Verdict").select_option("pass")
    expect(page.get_by_text("No task matches")).to_be_visible()
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("KETCH")
    expect(page.get_by_label("Verdict")).to_have_value("pass")


def test_an_empty_folder_says_what_to_do_and_a_run_in_progress_updates_by_itself(
    page, start_viewer, tmp_path
):
    def store(results):
        with ThreadPoolExecutor() as thread:  # this thread's event loop is Playwright's
            thread.submit(store_run, tmp_path / "live", results, planned=2).result()

    viewer = start_viewer(tmp_path)
    page.goto(viewer.url())
    expect(page.get_by_text("vakra demo")).to_be_visible()
    store([result(0)])
    page.get_by_role("link", name="live").click()
    expect(page.get_by_text("stopped: 1 of 2", exact=True)).to_be_visible()
    page.get_by_role("link", name="All tasks").focus()
    store([result(1, "fail")])
    expect(page.locator(".tile strong").first).to_have_text("50.0%")
    expect(page.get_by_role("link", name="All tasks")).to_be_focused()


def test_a_live_page_says_when_its_run_or_the_viewer_is_gone_and_keeps_what_it_showed(
    browser, runs, tmp_path
):
    shutil.copytree(runs / "official", tmp_path / "official")
    with browser.new_page() as page:  # not the `page` fixture, since failed requests are console errors
        with viewing(tmp_path) as viewer:
            page.goto(viewer.url("/run?run=official"), timeout=0)
            (tmp_path / "official").rename(tmp_path / ".moved")
            expect(page.locator("#status")).to_contain_text("There is no run")
        expect(page.locator("#status")).to_contain_text("Start it again")
        expect(page.get_by_text("Why tasks failed")).to_be_visible()


def test_the_part_on_faults_loads_after_the_page(page, viewer):
    page.goto(viewer.url("/run?run=faulty"))
    expect(page.get_by_text("Answers from partial data")).to_be_visible()


def test_markup_stays_text_in_the_app_and_in_the_file(page, viewer, runs, markup, tmp_path):
    vakra("report", runs / "markup", "--html", tmp_path / "report.html")
    state = {"run": "markup", "baseline": "markup-passes", "capability": 2, "domain": markup, "uuid": markup}
    paths = ("/", "/run", "/tasks", "/trajectory", "/compare", "/compare/task")
    addresses = [viewer.url(url(path, state, q="planted")) for path in paths]
    addresses.append(
        viewer.url(url("/explorer", q=markup, tool=markup, edit=0, calls='[{"name":"x","arguments":{}}]'))
    )
    for address in (*addresses, (tmp_path / "report.html").as_uri()):
        page.goto(address)
        assert markup in page.locator("main").text_content(), address
        assert page.locator("#planted, main img").count() == 0, address


def test_the_html_report_stands_alone_with_its_charts_and_failures(page, runs, tmp_path):
    vakra("report", runs / "sloops", "--html", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("script, [src], a:not([href^='#'])").count() == 0
    assert page.locator(".meter .filled").first.bounding_box()["width"] > 20
    page.get_by_text("How many ketches?").click()
    expect(page.get_by_text("✕ First point of failure")).to_be_visible()


def test_results_of_5_mb_give_a_small_page_and_can_be_downloaded_whole(page, viewer):
    response = page.goto(viewer.url("/trajectory?run=huge&capability=2&domain=books&uuid=0"))
    assert len(response.body()) < 50_000
    expect(page.get_by_text("100,000 rows, the first 50 shown")).to_be_visible()
    page.get_by_role("link", name="Open the whole result").last.click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().stat().st_size == 5_000_000


def test_no_page_is_wider_than_a_phone_and_every_control_has_a_name(page, viewer):
    unnamed = """[...document.querySelectorAll("a, button, select, input:not([type=hidden])")]
        .filter((it) => !(it.textContent.trim() || it.ariaLabel || it.labels?.length)).length"""
    page.set_viewport_size({"width": 360, "height": 740})
    for path in PAGES:
        page.goto(viewer.url(path))
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert page.evaluate(unnamed) == 0, path


def test_the_theme_follows_the_system_until_it_is_switched_and_is_then_remembered(page, viewer):
    def brightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    page.emulate_media(color_scheme="dark")
    page.goto(viewer.url())
    assert brightness() < 50
    page.get_by_role("button", name="theme").click()
    page.reload()
    assert brightness() > 200
