"""Checks against a real copy of upstream."""

import hashlib
import json
import os
import subprocess
import sys

import pytest

from tests.support.command import VAKRA
from vakra_engine.data.upstream import Upstream
from vakra_engine.tool_runtime.endpoints.memo import is_volatile
from vakra_engine.tool_runtime.retrievers import _SCHEMA as RETRIEVER_SCHEMA

pytestmark = pytest.mark.upstream

# Upstream's stored values for these do not match its own source.
STALE_CHECKSUMS = {("3", "food_inspection"), ("4", "food_inspection"), ("3", "genes"), ("4", "world")}


@pytest.fixture(scope="module")
def upstream(upstream_dir):
    return Upstream(upstream_dir)


def checksum(schemas):
    tools = [{"name": name, "inputSchema": schema} for name, schema in sorted(schemas, key=lambda s: s[0])]
    return hashlib.sha256(json.dumps(tools, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def test_every_mounted_route_translates(upstream):
    translations = [upstream.translation(module) for module in upstream.mounted]
    assert [route for each in translations for route in each.skipped] == []
    endpoints = [endpoint for each in translations for endpoint in each.endpoints]
    assert (len(translations), len(endpoints), sum(map(is_volatile, endpoints))) == (61, 7087, 24)


def test_the_stored_tool_checksums_are_reproduced(upstream):
    stored = json.loads((upstream.root / "tool_checksums.json").read_text())
    entries = [(number, domain) for number in "234" for domain in stored[number]]
    differing = set()
    for number, domain in entries:
        translations = map(upstream.translation, upstream.modules_seen_by(domain))
        schemas = [
            (endpoint.name, endpoint.input_schema) for each in translations for endpoint in each.endpoints
        ]
        if number == "4":
            schemas += [(f"query_{name}", RETRIEVER_SCHEMA) for name in upstream.distractors[domain]]
        if checksum(schemas) != stored[number][domain]:
            differing.add((number, domain))
    assert (len(entries), differing) == (95, STALE_CHECKSUMS)


def test_the_recorded_endpoint_replies_are_reproduced(upstream, shared):
    check = [sys.executable, shared / "conformance.py", shared / "vectors/endpoints.jsonl.gz", *VAKRA]
    environment = {**os.environ, "VAKRA_UPSTREAM": str(upstream.root)}
    done = subprocess.run(check, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3570 of 3570 responses agree" in done.stdout


def test_the_other_definitions_are_found(upstream):
    assert upstream.chaining_wording.description("filter_data")
    assert "list['int64']" in upstream.chaining_wording.getter_description("age", "int64")
    assert "h_1" in upstream.agent_prompts.chaining({"handle": "h_1", "num_records": 0, "key_details": []})
    assert "{doc}" in upstream.judge_prompts.groundedness
    assert len(upstream.distractors) == len(upstream.retriever_descriptions) == 52
    assert len(upstream.leaderboard) == 6
