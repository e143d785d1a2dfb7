"""A command's agent on the standard library alone, which is quick to start. Its argument is Python to run."""

import http.client
import json
import os
import sys

task = json.load(sys.stdin)


def post(url, body):
    _, _, host, path = url.split("/", 3)
    connection = http.client.HTTPConnection(host)
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    connection.request("POST", f"/{path}", json.dumps(body), headers)
    return connection.getresponse()


def mcp(method, **parameters):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}
    return json.load(post(os.environ["VAKRA_MCP_URL"], request))["result"]


def call(name, **arguments):
    return mcp("tools/call", name=name, arguments=arguments)["content"][0]["text"]


def chat(**fields):
    return post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"messages": task["prompt"], **fields})


exec(sys.argv[1])
