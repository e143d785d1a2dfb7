import asyncio
import shlex
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.support.suites import DOMAIN
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.mcp import attach_servers
from vakra_engine.tool_runtime.mcp.attached import AttachedServer
from vakra_engine.tool_runtime.toolbox import Toolbox, ToolsUnavailable

MOODS = [sys.executable, str(Path(__file__).parents[2] / "support" / "mcp_server.py")]


@pytest.fixture(scope="module")
def moods():
    with closing(AttachedServer("bpo", MOODS, call_deadline_s=2)) as server:
        yield server.session("bpo")


def process_id(session):
    return int(session.call("whoami", {}).text.split()[1])


def test_an_attached_server_supplies_bpos_tools_and_stops_with_the_toolbox(suite, capfd):
    with Toolbox(Suite(suite), CORRECTED) as toolbox, pytest.raises(ToolsUnavailable, match="--attach"):
        toolbox.session(3, "bpo")
    with Toolbox(Suite(suite), CORRECTED, attached=attach_servers([f"bpo={shlex.join(MOODS)}"])) as toolbox:
        session = toolbox.session(3, "bpo")
        tool = session.tools[0]
        assert (tool.name, tool.description, tool.kind) == ("add", "Adds two numbers.", "external")
        assert session.call("add", {"a": 1, "b": 2}).value == {"sum": 3}
        domain, process = session.call("whoami", {}).value.split()
    assert domain == "bpo"
    assert not psutil.pid_exists(int(process))
    assert "banner" not in capfd.readouterr().err


@pytest.mark.anyio
async def test_calls_overlap_and_each_has_a_deadline(moods):
    hanging = asyncio.ensure_future(moods.acall("hang", {}))
    sums = await asyncio.gather(*(moods.acall("add", {"a": n, "b": 1}) for n in range(5)))
    assert [reply.value["sum"] for reply in sums] == [1, 2, 3, 4, 5]
    assert (await hanging).text == "The tool server gave no reply within 2 s."
    assert (await hanging).failed
    assert (await hanging).over_budget


@pytest.mark.parametrize(
    ("name", "arguments"), [("nothing", {}), ("add", {"a": "x"}), ("add", {"a": object()})]
)
def test_a_bad_call_is_a_failed_reply(moods, name, arguments):
    assert moods.call(name, arguments).failed


def test_a_server_that_dies_in_a_call_is_started_again(moods, caplog):
    before = process_id(moods)
    reply = moods.call("die", {})
    assert (reply.failed, reply.text) == (True, "The tool server closed the connection before it replied.")
    assert "died in a call" in caplog.text
    assert process_id(moods) != before


def test_attaches_a_url_and_outlives_its_server(serving):
    with serving(2) as (url, process), closing(attach_servers([f"{DOMAIN}={url}"])[DOMAIN]) as source:
        session = source.session(DOMAIN)
        assert session.call("get_names", {"rig": "ketch"}).value == {"names": ["Fulmar"]}
        process.kill()
        process.wait()
        replies = [session.call("get_names", {"rig": "ketch"}) for _ in range(5)]
    assert all(reply.failed for reply in replies)
    assert "could not be started again" in replies[-1].text


@pytest.mark.parametrize(
    ("command", "deadline_s", "message"),
    [
        (["/no/such/program"], 30, "No such file"),
        ([sys.executable, "-c", "import absent_module"], 30, "No module named 'absent_module'"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], 0.3, "did not list its tools within 0.3 s"),
    ],
)
def test_says_why_a_server_did_not_start(command, deadline_s, message):
    server = AttachedServer("bpo", command, start_deadline_s=deadline_s)
    with closing(server), pytest.raises(VakraError, match=f"(?s)attached to 'bpo' did not start.*{message}"):
        server.session("bpo")


def test_capability_1_cannot_share_an_attached_server(suite, moods):
    with pytest.raises(ToolsUnavailable, match="a session for each task"):
        moods.session(DOMAIN, Suite(suite).first_universe(DOMAIN))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["python server.py"], "lacks its domain"),
        (["http://127.0.0.1/mcp?key=secret"], "lacks its domain"),
        (["bpo="], "lacks its domain or its server"),
        (["bpo=a", "bpo=b"], "attached twice"),
        (["bpo=python 'secret"], "No closing quotation"),
    ],
)
def test_refuses_a_malformed_option_without_quoting_it(values, message):
    with pytest.raises(VakraError, match=message) as raised:
        attach_servers(values)
    assert "secret" not in str(raised.value)
