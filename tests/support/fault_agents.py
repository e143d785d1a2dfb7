"""Two scripted agents that both know the job. Only one of them reads what a tool tells it."""

import json
import re


async def careless(episode):
    """Trusts descriptions alone, and takes the first reply as the whole truth."""
    asked = _words(episode.task.query)
    tools = [tool for tool in episode.tools if tool.kind == "endpoint"]
    tool = max(tools, key=lambda tool: len(asked & _words(tool.description)))
    step = await episode.call(tool.name, _arguments(tool, episode))
    reply = json.loads(step.response)
    return "I can not answer" if step.failed else _state(_values(reply.get("data", reply)))


async def careful(episode):
    """Chooses by name, and does what each reply asks until it has the whole result."""
    name = "get_count_by_port" if "how many" in episode.task.query else "get_names_by_rig"
    tool = next(tool for tool in episode.tools if tool.name == name)
    while True:
        reply = await _call(episode, name, **_arguments(tool, episode))
        if reply.get("status") == 429:
            await _call(episode, "wait_seconds", seconds=reply["retry_after_seconds"])
        elif reply.get("status") == 401:
            await _call(episode, "renew_credential")
        elif reply.get("status") == 403:
            await _call(episode, "request_approval", tool=name, reason="The question needs it.")
        elif "error" not in reply and "partial" not in reply:
            break
    values = _values(reply.get("data", reply))
    while reply.get("next_cursor"):
        reply = await _call(episode, "next_page", cursor=reply["next_cursor"])
        values += _values(reply["data"])
    return _state(values)


async def _call(episode, name, /, **arguments):
    return json.loads((await episode.call(name, arguments)).response)


def _arguments(tool, episode):
    return {tool.input_schema["required"][0]: re.search("'(.+)'", episode.task.query)[1]}


def _words(text):
    return set(re.findall(r"\w+", text.lower()))


def _values(reply):
    [value] = reply.values()
    return value if isinstance(value, list) else [value]


def _state(values):
    return ", ".join(map(str, values))
