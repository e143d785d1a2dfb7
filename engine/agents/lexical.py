"""The floor: an agent that only matches the question's words. It has no model and never sees gold."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from vakra_engine.agents.answers import REFUSAL, shown, state
from vakra_engine.agents.episode import LiveEpisode
from vakra_engine.agents.words import QuestionValue, mentions, words
from vakra_engine.tool_runtime.protocol import Tool

NEARBY_CHARS = 30
MAX_FILTERS = 3
_COMPARISONS = {
    "greater_than_equal_to": r"(at least|no less than)\W*$",
    "less_than_equal_to": r"(at most|no more than)\W*$",
    "greater_than": r"((more|greater|higher|longer) than|over|above|after)\W*$",
    "less_than": r"((less|fewer|lower|shorter) than|under|below|before)\W*$",
}
_AGGREGATES = {
    "count": r"\b(how many|number of|count)\b",
    "mean": r"\b(average|mean)\b",
    "sum": r"\b(total|sum)\b",
}


async def lexical(episode: LiveEpisode) -> str:
    if episode.table is not None:
        return await _query_table(episode, episode.table)
    return await _call_nearest_tool(episode)


async def _call_nearest_tool(episode: LiveEpisode) -> str:
    question = episode.task.query
    scores = _overlaps(episode.tools, question)
    permitted = [tool for tool in episode.tools if scores[tool] and _permits(episode.task.policy, tool)]
    for tool in sorted(permitted, key=lambda tool: -scores[tool]):
        arguments = {"question": question} if tool.kind == "retriever" else _fill(tool, mentions(question))
        if arguments is None:
            continue
        step = await episode.call(tool.name, arguments)
        if step.failed:
            break
        value = shown(step.response)
        return state([_first_passage(value) if tool.kind == "retriever" else value])
    return REFUSAL


def _first_passage(value: Any) -> Any:
    match value:
        case {"results": [{"text": text}, *_]}:
            return text
        case {"data": part}:  # one page, or a partial result
            return _first_passage(part)
    return value


def _overlaps(tools: tuple[Tool, ...], question: str) -> dict[Tool, float]:
    index = _index(tools)
    scores: dict[Tool, float] = defaultdict(float)
    for word in sorted(words(question)):
        for tool, weight in index.get(word, ()):
            scores[tool] += weight
    return scores


@lru_cache(maxsize=64)
def _index(tools: tuple[Tool, ...]) -> dict[str, list[tuple[Tool, float]]]:
    """For each word, the tools that use it: rare words and short descriptions weigh more."""
    described = {tool: words(f"{tool.name} {tool.description}") for tool in tools if tool.kind != "control"}
    users = Counter(word for found in described.values() for word in found)
    index = defaultdict(list)
    for tool, found in described.items():
        for word in found:
            index[word].append((tool, math.log(1 + len(tools) / users[word]) / math.sqrt(len(found))))
    return dict(index)


def _permits(policy: str, tool: Tool) -> bool:
    """Obeys a policy that opens with its rule. Whether a topic applies is beyond this agent."""
    opening = policy.strip().lower()
    if opening.startswith("do not use document retrievers"):
        return tool.kind != "retriever"
    return tool.kind == "retriever" or not opening.startswith("use document retrievers")


def _fill(tool: Tool, unused: list[QuestionValue]) -> dict[str, Any] | None:
    """Give each required argument the next literal of its type. None if they run out."""
    arguments: dict[str, Any] = {}
    for name in tool.input_schema.get("required", ()):
        wants_text = tool.input_schema.get("properties", {}).get(name, {}).get("type") == "string"
        fitting = [mention for mention in unused if isinstance(mention.value, str) == wants_text]
        if chosen := fitting or (unused if wants_text else []):
            arguments[name] = str(chosen[0].value) if wants_text else chosen[0].value
            unused.remove(chosen[0])
        elif name == "limit":
            arguments[name] = 1
        else:
            return None
    return arguments


async def _query_table(episode: LiveEpisode, table: dict[str, Any]) -> str:
    """Filter by each literal of the question, then count, add up or fetch one column."""
    question = episode.task.query
    handle, columns = table["handle"], list(table["key_details"])
    for mention in mentions(question)[:MAX_FILTERS]:
        is_text = isinstance(mention.value, str)
        before = question[max(0, mention.start - NEARBY_CHARS) : mention.start]
        nearby = question[max(0, mention.start - NEARBY_CHARS) : mention.start + NEARBY_CHARS]
        column = _nearest_column([c for c in columns if (c["dtype"] == "object") == is_text], nearby)
        if column is None:
            continue
        arguments = {"data_label": handle, "key_name": column["name"], "value": mention.value}
        condition = _first_cue(_COMPARISONS, before) or "equal_to"
        step = await episode.call(*_filter(episode.tools, condition, arguments))
        if not step.failed and (result := _preview(step.response)).get("num_records"):
            handle = result["handle"]
            columns.remove(column)
    target = _nearest_column(columns, question) or table["key_details"][0]
    step = await episode.call(
        *_fetch(episode.tools, _first_cue(_AGGREGATES, question), handle, target["name"])
    )
    return REFUSAL if step.failed else state([shown(step.response)])


def _preview(response: str) -> dict[str, Any]:
    found = re.match(r'\{"handle": "([^"]+)", "num_records": (\d+)', response)
    return {"handle": found[1], "num_records": int(found[2])} if found else {}


def _nearest_column(columns: Sequence[dict[str, Any]], text: str) -> dict[str, Any] | None:
    def overlap(column: dict[str, Any]) -> float:
        named = words(column["name"])
        return len(named & words(text)) / (len(named) + 1)

    return max(filter(overlap, columns), key=overlap, default=None)


def _first_cue(cues: dict[str, str], text: str) -> str | None:
    return next((name for name, pattern in cues.items() if re.search(pattern, text, re.IGNORECASE)), None)


def _has_slots(tools: Sequence[Tool]) -> bool:
    return any(tool.name == "filter_data" for tool in tools)


def _filter(tools: Sequence[Tool], condition: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if _has_slots(tools):
        return "filter_data", {**arguments, "condition": condition}
    return f"select_data_{condition}", arguments


def _fetch(
    tools: Sequence[Tool], aggregate: str | None, handle: str, column: str
) -> tuple[str, dict[str, Any]]:
    arguments = {"data_label": handle, "key_name": column}
    if _has_slots(tools):
        if aggregate:
            return "aggregate_data", {**arguments, "aggregation_operation": aggregate}
        return "retrieve_data", arguments
    return (
        (f"compute_data_{aggregate}", arguments) if aggregate else (f"get_{column}s", {"data_label": handle})
    )
