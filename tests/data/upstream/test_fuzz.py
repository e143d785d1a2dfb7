"""Seeded mutation of route modules, catalogs and definitions. VAKRA_FUZZ_SECONDS makes it longer."""

import contextlib
import re
import warnings
from pathlib import Path

import msgspec
import pytest

from tests.data.upstream.test_copy import FILES, write_definitions
from tests.support.columns import seeds
from tests.support.endpoints import endpoint_caller
from tests.support.routes import SUPPORTED, run_handler
from tests.support.suites import write_database
from vakra_engine.data.catalog import Catalog, read_catalog
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.upstream import Upstream, layout
from vakra_engine.data.upstream.routes import Translation, translate_module

ROUNDS = 1500
TOKEN = re.compile(r""""[^"\n]*"|'[^'\n]*'|\w+|\s+|.""")
ODD = [
    "0",
    "-1",
    "1e999",
    "1e-7",
    "9" * 30,
    "None",
    "True",
    "null",
    "[]",
    "{}",
    "...",
    '"\\ud800"',
    '"{0}"',
    "b''",
]
MODULE = Path("harbour.py")


def mutate(text, rng):
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        place = rng.randrange(len(tokens))
        # A token of the same class usually leaves the text parsable.
        alike = [token for token in tokens if token[:1].isalnum() == tokens[place][:1].isalnum()]
        tokens[place] = rng.choice([rng.choice(alike), rng.choice(ODD), "", f"[{tokens[place]}]"])
    return "".join(tokens)


@pytest.fixture
def call(tmp_path):
    with endpoint_caller(write_database(tmp_path)) as caller:
        yield caller


def test_a_mutated_route_is_refused_or_replies_as_its_handler(tmp_path, call):
    compared = 0
    database = next(tmp_path.rglob("*.sqlite"))
    for rng in seeds(ROUNDS * 2):
        original, arguments = rng.choice(list(SUPPORTED.values()))
        source = mutate(original, rng)
        try:
            translation = translate_module(source, MODULE)
        except VakraError:
            continue
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(translation), type=Translation) == translation
        for endpoint in translation.endpoints:
            reply = call(endpoint, arguments)
            try:
                with warnings.catch_warnings(action="ignore"):
                    expected = run_handler(source, database, arguments)
            except Exception:
                continue
            if not reply.is_error:  # the handler alone checks no types
                assert reply.text == expected, source
                compared += 1
    assert compared > ROUNDS // 50


def test_a_mutated_catalog_is_refused_or_can_be_called(tmp_path, call):
    called = 0
    originals = [
        (
            msgspec.json.encode(Catalog(endpoints=translate_module(source, MODULE).endpoints)).decode(),
            arguments,
        )
        for source, arguments in SUPPORTED.values()
    ]
    path = tmp_path / "harbour.json"
    for rng in seeds(ROUNDS):
        text, arguments = rng.choice(originals)
        path.write_text(mutate(text, rng), encoding="utf-8")
        with contextlib.suppress(VakraError):
            for endpoint in read_catalog(path).endpoints:
                assert (endpoint.name + endpoint.description + call(endpoint, arguments).text).encode()
                called += 1
    assert called > ROUNDS // 100


def test_a_mutated_definition_is_refused_or_can_be_used(tmp_path):
    used = 0
    write_definitions(tmp_path)
    for rng in seeds(ROUNDS // 5):
        name = rng.choice(list(FILES))
        (tmp_path / name).write_text(mutate(FILES[name], rng), encoding="utf-8")
        copy = Upstream(tmp_path)
        with contextlib.suppress(VakraError):
            copy.chaining_wording.getter_description("rig", "object")
            copy.chaining_wording.described({"title": "SiftInput", "properties": {"key": {}}})
            copy.agent_prompts.chaining({"handle": "h", "num_records": 0, "key_details": []})
            copy.judge_prompts.correctness.format(question="", answer="", prediction="")
            _ = copy.agent_prompts.policy(""), copy.leaderboard, copy.distractors, copy.retriever_descriptions
            used += 1
        (tmp_path / name).write_text(FILES[name], encoding="utf-8")
    assert used > ROUNDS // 100


def test_half_a_surrogate_pair_is_refused(tmp_path):
    write_definitions(tmp_path)
    (tmp_path / layout.TOOL_REGISTRY).write_text(FILES[layout.TOOL_REGISTRY].replace("sift", r"\ud800"))
    with pytest.raises(VakraError, match="line 2: a string holds half"):
        _ = Upstream(tmp_path).chaining_wording
    (tmp_path / layout.RETRIEVER_DESCRIPTIONS).write_text(r'{"harbour": {"\ud800": ""}}')
    with pytest.raises(VakraError, match=r"line 1: \\ud800 is half a surrogate pair"):
        _ = Upstream(tmp_path).retriever_descriptions
