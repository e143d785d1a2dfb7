import json

import jsonschema
import pytest

from tests.support.chains import DOMAIN, play_chain
from tests.support.columns import seeds
from vakra_engine.data.rules import CORRECTED
from vakra_engine.tool_runtime.chaining import ChainingTools


@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_replies_describe_their_values_and_refuse_what_the_schema_forbids(awkward):
    tools = ChainingTools(awkward, CORRECTED)
    for rng in seeds(150):
        session = tools.session(DOMAIN)
        for (name, arguments), reply in play_chain(rng, session, list(awkward.universes), 20):
            schema = next((tool.input_schema for tool in session.tools if tool.name == name), None)
            allowed = schema is not None and jsonschema.Draft202012Validator(schema).is_valid(arguments)
            assert reply.is_error == (not allowed), (name, arguments, reply.text)
            assert reply.failed == (reply.value is None)
            if reply.handle:
                shown = json.loads(reply.text)
                assert (shown["handle"], shown["num_records"]) == (reply.handle, len(reply.value))
                assert tuple(each["name"] for each in shown["key_details"]) == reply.value.names
