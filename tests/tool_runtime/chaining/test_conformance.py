"""Against what upstream's server was recorded as saying."""

import json
import subprocess
import sys

from tests.support.command import VAKRA
from vakra_engine.data.rules import OFFICIAL
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.chaining import ChainingTools


def test_recorded_chains_give_the_recorded_responses(shared):
    command = [sys.executable, shared / "conformance.py", shared / "vectors" / "chaining.jsonl.gz", *VAKRA]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("7928 of 7928 responses agree; 0 of")


def test_tools_are_listed_with_the_recorded_names_order_and_schemas(shared):
    tools = ChainingTools(Suite(shared / "suite"), OFFICIAL)
    for recorded in json.loads((shared / "vectors" / "chaining_tools.json").read_text(encoding="utf-8")):
        session = tools.session(recorded["domain"])
        if not recorded["startup_universe"]:
            session.call("get_data", {"tool_universe_id": recorded["universe_id"]})
        listed = [
            {"name": tool.name, "inputSchema": undescribed(tool.input_schema)} for tool in session.tools
        ]
        assert json.dumps(listed) == json.dumps(recorded["tools"]), recorded["universe_id"]


def undescribed(schema):
    if not isinstance(schema, dict):
        return schema
    return {key: undescribed(value) for key, value in schema.items() if key != "description"}
