"""The compiled replay, dispatch and handles, against plain twins on seeded random calls."""

import json
import random
from collections import Counter

import jsonschema
import pytest
from msgspec import UNSET

from vakra_engine._core.builder import column_from_values, table_from_columns
from vakra_engine._core.chain import Handles, Operation, UnknownKeys
from vakra_engine._core.fingerprint import cells_fingerprint
from vakra_engine._core.replay import Replay
from vakra_engine._core.responses import array_length, array_text, rows_within
from vakra_engine._core.signature import BadArguments
from vakra_engine._core.table import Table, ToolFailure
from vakra_engine.data.records import Call
from vakra_engine.tool_runtime.chaining.definitions import FAMILIES
from vakra_engine.tool_runtime.protocol import Reply, Tool

LABELS = ["a", "b", "c", None]
VALUES = ["$a$", "$b.data_path$", "$c$", "$start$", "$none$", "$", "", "1", " -2", "2.5", "no", 1, 2.0, 2.5]
VALUES += [True, None, ["$a$", "3"], {"n": "1"}]
NAMES = ["data", "data_source_2", "key_name", "value", "n", "input_1", "unique_array", "truncate_array"]
SCHEMAS = [{"type": kind} for kind in ("integer", "number", "boolean", "string", ["null", "integer"])]
SCHEMAS += [{"type": "array", "items": SCHEMAS[0]}, {"type": "object", "properties": {"n": SCHEMAS[0]}}, {}]
CELLS = [None, 0, -7, 2.5, 1e300, "", "é\n", "plain", b"ab"]
WORDS = {"true": True, "t": True, "1": True, "yes": True, "y": True}
WORDS |= {"false": False, "f": False, "0": False, "no": False, "n": False}


def plain_coerce(value, schema):
    kind = schema.get("type")
    match "integer" if kind == ["null", "integer"] else kind, value:
        case "array", _:
            return [
                plain_coerce(item, schema["items"]) for item in (value if type(value) is list else [value])
            ]
        case "object", dict():
            return {
                name: plain_coerce(each, schema["properties"].get(name, {})) for name, each in value.items()
            }
        case "string", _:
            return str(value)
        case "integer", str() if value.strip().removeprefix("-").isdecimal():
            return int(value)
        case "integer", float() | bool() if value == int(value):
            return int(value)
        case "number", str() | int() if type(value) is not bool:
            try:
                return float(value)
            except ValueError:
                return value
        case "boolean", str():
            return WORDS.get(value.strip().lower(), value)
        case "boolean", int() | float():
            return bool(value)
    return value


def label_of(value):
    is_label = isinstance(value, str) and len(value) > 2 and value[0] == value[-1] == "$"
    return value[1:-1].removesuffix(".data_path") if is_label else "not a label"


def plain_value(reference, earlier, scalar):
    reply = earlier.get(label_of(reference))
    if reply is None or reply.failed:
        return {"failed": reference} if reply else reference
    value = reply.value
    if isinstance(value, Table):
        value = list(value.to_dict().values())
        value = value[0] if len(value) == 1 else value
    return value[0] if scalar and isinstance(value, list) and len(value) == 1 else value


def plain_replay(calls, tools, earlier, known, send):
    sent, replies = [], []
    for position, call in enumerate(calls):
        live = {}
        for name, value in call.arguments.items():
            if name.startswith("data"):
                handle = earlier.get(label_of(value), Reply()).handle
                live["data_label_2" if name.endswith("_2") else "data_label"] = handle or value
            elif isinstance(value, list):
                live[name] = [plain_value(item, earlier, True) for item in value]
            elif (name, value) != ("key_name", ""):
                live[name] = plain_value(value, earlier, name in ("value", "n"))
        if call.name in tools:
            live = plain_coerce(live, {"type": "object", **tools[call.name].input_schema})
        sent.append(Call(call.name, live, call.label))
        replies.append(known.get(position) or send(call.name, live))
        earlier = earlier | {call.label: replies[-1]}
    return sent, replies


def plain_needed(calls):
    def uses(call, label):
        values = [
            item for each in call.arguments.values() for item in (each if type(each) is list else [each])
        ]
        return label in map(label_of, values)

    def is_consumed(at):
        for later in calls[at + 1 :]:
            if uses(later, calls[at].label):
                return True
            if later.label == calls[at].label:
                break
        return False

    return tuple(at for at in range(len(calls)) if not is_consumed(at))


ANSWERS = [
    Reply(failed=True),
    Reply(value=4),
    Reply(value=[5]),
    Reply(value=["x", 6]),
    Reply(value=table_from_columns({"x": [1]}), handle="one"),
    Reply(value=table_from_columns({"x": [1, 2], "y": ["p", "q"]}), handle="two"),
]


def answer(name, arguments):
    return ANSWERS[len(repr(arguments)) % len(ANSWERS)]


@pytest.mark.anyio
async def test_a_replay_sends_what_its_twin_sends():
    async def answer_later(name, arguments):
        return answer(name, arguments)

    for seed in range(400):
        chance = random.Random(seed)
        schema = {"properties": {name: chance.choice(SCHEMAS) for name in NAMES}}
        tools = {"known": Tool("known", "", schema, "chaining")}
        calls = [
            Call(
                chance.choice(["known", "unknown"]),
                {name: chance.choice(VALUES) for name in chance.sample(NAMES, 3)},
                chance.choice(LABELS),
            )
            for _ in range(chance.randrange(8))
        ]
        given = (calls, tools, {"start": ANSWERS[-1]}, {chance.randrange(8): ANSWERS[1]})
        expected = repr(plain_replay(*given, answer))
        for replay in (Replay(*given).run(answer), await Replay(*given).arun(answer_later)):
            assert repr((replay.calls, replay.replies)) == expected, seed
            assert replay.needed == plain_needed(calls), seed


def test_without_labels_or_tools_calls_are_sent_as_they_are():
    calls = [Call("a", {"data": "$b$", "key_name": ""}, "b"), Call("b", {"n": "1", "data": "$b$"})]
    replay = Replay(calls).run(answer)
    assert (replay.calls, replay.needed) == (calls, (0, 1))


def plain_apply(signature, arguments, tables):
    schemas = {each.name: each.schema for each in signature.parameters}
    bound = {
        each.name: each.default for each in signature.parameters if each.default is not UNSET
    } | arguments
    fits = jsonschema.Draft202012Validator({"properties": schemas}).is_valid(arguments)
    if not fits or bound.keys() != schemas.keys():
        raise BadArguments
    bound |= {name: int(bound[name]) for name in bound if schemas[name].get("type") == "integer"}
    for name in (name for name in bound if name.startswith("data_label")):
        if bound[name] not in tables:
            raise ToolFailure
        bound[name] = tables[bound[name]]
    keys = arguments.get("key_name", [])
    if any(key not in bound["data_label"].names for key in ([keys] if isinstance(keys, str) else keys)):
        raise UnknownKeys
    return [bound[name] for name in schemas]


def outcome(work, *arguments):
    try:
        return [(type(value), value) for value in work(*arguments)]
    except (BadArguments, ToolFailure, UnknownKeys) as error:
        return type(error)


def test_an_operation_checks_and_binds_as_its_twin_does():
    chance, handles, seen = random.Random(0), Handles(10**6), Counter()
    handle = handles.store("retrieved", table_from_columns({"x": [1]}))
    values = ["x", "y", ["x"], ["x", "y"], 2, 2.0, 2.5, True, None, [1.5], handle, "max", "equal_to", -1]
    for operation in [each for family in FAMILIES.values() for each in family.values()]:
        signature = operation.signature
        for _ in range(300):
            names = [
                name
                for name in (*(each.name for each in signature.parameters), "odd")
                if chance.random() < (0.1, 0.8)[name != "odd"]
            ]
            likely = {"data_label": handle, "key_name": "x"}
            arguments = {
                name: likely[name] if name in likely and chance.random() < 0.7 else chance.choice(values)
                for name in names
            }
            found = outcome(Operation(signature, lambda *values: values).apply, arguments, handles)
            assert found == outcome(plain_apply, signature, arguments, handles.tables), arguments
            seen[found if isinstance(found, type) else "ran"] += 1
    assert len(seen) == 4 and min(seen.values()) > 20


def test_handles_are_numbered_within_their_kind_and_named_by_the_first_column():
    chance, handles, counts = random.Random(0), Handles(10**9), Counter()
    for _ in range(200):
        kind, name = chance.choice(["retrieved", "sorted"]), chance.choice(["id", "boat_id", "_x", "a_b_c"])
        table = table_from_columns({name: [1]})
        counts[kind] += 1
        handle = handles.store(kind, table)
        assert handle == f"{kind}_{name.split('_')[0] if '_' in name else 'data'}_{counts[kind]}"
        assert handles.tables[handle] is table


def test_the_start_length_and_size_of_a_column_are_those_of_its_whole_text():
    for seed in range(200):
        chance = random.Random(seed)
        cells = chance.choices(CELLS, k=chance.randrange(9))
        column, limit = column_from_values(cells), chance.randrange(40)
        text = json.dumps(cells, default=lambda blob: f"<blob of {len(blob)} bytes>")
        assert (array_text(column, limit), array_length(column)) == (text[:limit], len(text))
        sizes = [len(c.encode() if type(c) is str else c) if type(c) in (str, bytes) else 0 for c in cells]
        fitting = max(rows for rows in range(len(cells) + 1) if sum(sizes[:rows]) <= limit // 4)
        assert rows_within(column, limit // 4) == fitting


def test_the_fingerprint_of_cells_is_equal_just_when_their_multisets_are():
    fingerprints = {}
    for seed in range(500):
        chance = random.Random(seed)
        width, distinct = chance.randint(1, 2), chance.random() < 0.5
        rows = [tuple(chance.choices(CELLS[:4], k=width)) for _ in range(chance.randrange(6))]
        table = table_from_columns({str(at): [row[at] for row in rows] for at in range(width)})
        cells = frozenset(Counter(cell for row in (set(rows) if distinct else rows) for cell in row).items())
        found = cells_fingerprint(table, distinct)
        assert fingerprints.setdefault(cells, found) == found
    assert len(set(fingerprints.values())) == len(fingerprints) > 50
