import gc
import json
import os
import signal
import socket
import subprocess
import urllib.error
import urllib.request
import weakref

import anyio
import pytest
import uvicorn
from mcp import Client, StdioServerParameters, types
from mcp.shared.exceptions import MCPError

from tests.support.command import VAKRA, vakra
from tests.support.suites import DOMAIN
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.mcp.server import ToolServer
from vakra_engine.tool_runtime.toolbox import Toolbox

pytestmark = pytest.mark.anyio


def over_stdio(suite, capability_id):
    """Started as upstream's runner starts a server: the domain is in the environment."""
    arguments = [*VAKRA[1:], "serve", "--suite", str(suite), "--capability_id", str(capability_id)]
    return StdioServerParameters(command=VAKRA[0], args=arguments, env={**os.environ, "MCP_DOMAIN": DOMAIN})


@pytest.fixture(scope="module")
def url(serving):
    with serving(1) as (address, _):
        yield address


@pytest.fixture(params=["stdio", "http"])
def server(request, suite):
    return over_stdio(suite, 1) if request.param == "stdio" else request.getfixturevalue("url")


async def call(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    assert not result.is_error, result
    return json.loads(result.content[0].text)


async def keep_rig(client, table, rig):
    condition = {"key_name": "rig", "value": rig, "condition": "equal_to"}
    return (await call(client, "filter_data", data_label=table, **condition))["handle"]


async def count(client, table):
    return await call(client, "aggregate_data", data_label=table, aggregation_operation="count")


async def tool_names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def test_a_client_completes_a_chain(server):
    async with Client(server) as client:
        assert "filter_data" in await tool_names(client)
        start = await call(client, "get_data", tool_universe_id="slots")
        assert await count(client, await keep_rig(client, start["handle"], "sloop")) == 3
        assert (await client.call_tool("filter_data", {})).is_error


async def test_a_change_of_tools_is_announced(server):
    announced = anyio.Event()

    async def listen(message):
        if isinstance(message, types.ToolListChangedNotification):
            announced.set()

    async with Client(server, mode="legacy", message_handler=listen) as client:
        assert client.server_capabilities.tools.list_changed
        await call(client, "get_data", tool_universe_id="slots")
        await client.list_tools()
        assert not announced.is_set()
        await call(client, "get_data", tool_universe_id="getters")
        with anyio.fail_after(20):
            await announced.wait()
        assert "compute_data_count" in await tool_names(client)


async def test_a_change_of_tools_reaches_a_subscriber_of_the_newer_protocol(suite):
    async with Client(over_stdio(suite, 1)) as client, client.listen(tools_list_changed=True) as changes:
        await call(client, "get_data", tool_universe_id="getters")
        with anyio.fail_after(20):
            assert type(await anext(changes)).__name__ == "ToolsListChanged"


async def test_each_http_client_has_its_own_session(url):
    async with Client(url) as first, Client(url) as second:
        handles = [
            await keep_rig(client, (await call(client, "get_data"))["handle"], rig)
            for client, rig in ((first, "sloop"), (second, "ketch"))
        ]
        assert handles[0] == handles[1]
        assert [await count(first, handles[0]), await count(second, handles[1])] == [3, 1]


async def test_a_client_that_cannot_have_a_session_is_told_so(url):
    async with Client(url, mode="2026-07-28") as client:
        with pytest.raises(MCPError, match="need a protocol version with sessions"):
            await client.call_tool("get_data", {})


async def test_a_session_is_freed_when_its_client_leaves(suite):
    sessions = weakref.WeakSet()

    def open_session():
        sessions.add(session := toolbox.session(1, DOMAIN))
        return session

    app = ToolServer(open_session, stateful=True).streamable_http_app()
    http = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with Toolbox(Suite(suite), CORRECTED) as toolbox, socket.create_server(("127.0.0.1", 0)) as listener:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(http.serve, [listener])
            async with Client(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp") as client:
                await call(client, "get_data")
                assert len(sessions) == 1
            with anyio.move_on_after(10):
                while sessions:
                    await anyio.sleep(0.1)
                    gc.collect()
            left = len(sessions)
            http.should_exit = True
    assert left == 0


async def test_serves_endpoints(suite):
    async with Client(over_stdio(suite, 2)) as client:
        (tool,) = (await client.list_tools()).tools
        assert (tool.description, tool.input_schema["required"]) == ("Lists the boats with a rig.", ["rig"])
        assert await call(client, "get_names", rig="ketch") == {"names": ["Fulmar"]}


def test_refuses_a_request_from_a_foreign_web_page(url):
    headers = {"Origin": "http://elsewhere.example", "Content-Type": "application/json"}
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(url, b"{}", headers)
        )


def test_reports_an_unknown_domain_before_serving(suite):
    done = vakra("serve", "--suite", suite, "--capability_id", 2, "--domain", "harbor", expect=2)
    assert "Did you mean 'harbour'?" in done.stderr
    assert done.stdout == ""


def test_reports_a_port_in_use(suite):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        http = ["--transport", "http", "--port", taken.getsockname()[1]]
        done = vakra("serve", "--suite", suite, "--capability_id", 2, "--domain", DOMAIN, *http, expect=2)
    assert "Cannot listen on 127.0.0.1" in done.stderr


def test_ctrl_c_stops_a_server_that_is_waiting_on_stdin(suite):
    server = over_stdio(suite, 2)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([server.command, *server.args], env=server.env, **pipes) as process:
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["id"] == 1
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == -signal.SIGINT
