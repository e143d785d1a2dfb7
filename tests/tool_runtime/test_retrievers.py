import asyncio
import hashlib
import json
from contextlib import closing

import anyio
import psutil
import pytest

from tests.support.documents import PASSAGES, hang_embedders, write_documents
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.data.upstream import Upstream, layout
from vakra_engine.tool_runtime.retrievers import RetrieverTools, index_documents
from vakra_engine.tool_runtime.toolbox import Toolbox


def retrievers(root, upstream=None):
    return closing(RetrieverTools(Suite(root), CORRECTED, upstream))


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    settings = {"distractors": {"harbour": ["railway"]}, "descriptions": {"harbour": "About the harbour."}}
    with retrievers(write_documents(tmp_path_factory.mktemp("suite"), **settings)) as tools:
        yield tools.session("harbour")


def test_a_domain_sees_its_collection_and_its_distractors(session):
    assert [tool.name for tool in session.tools] == ["query_harbour", "query_railway"]
    assert session.tools[0].description == "About the harbour."


def test_a_reply_has_upstreams_form(session):
    reply = session.call("query_harbour", {"question": "Where can I eat?", "n_results": 2.0, "other": 1})
    first, second = reply.value["results"]
    assert 0 < first["distance"] < second["distance"]
    assert list(first.items()) == [
        ("id", "harbour-2_2"),
        ("text", PASSAGES["harbour"][2]),
        ("distance", first["distance"]),
        ("metadata", {"doc_id": "harbour-2", "from_clapnq": False}),
    ]
    assert reply.text.startswith(
        '{\n  "results": [\n    {\n      "id": "harbour-2_2",\n      "text": "Caf\\u00e9'
    )


@pytest.mark.parametrize(
    ("name", "arguments", "is_error", "text"),
    [
        ("query_orchard", {}, True, "Tool 'query_orchard' not found"),
        ("query_harbour", {}, True, "Input validation error: 'question' is a required property"),
        ("query_harbour", {"question": "a", "n_results": "3"}, True, "'3' is not of type 'integer'"),
        (
            "query_harbour",
            {"question": "a", "n_results": 0},
            False,
            "for url 'http://localhost:8001/harbour/query'",
        ),
        ("query_harbour", {"question": "a", "n_results": 10**30}, False, "limited to 10000"),
    ],
)
def test_a_bad_call_fails_without_raising(session, name, arguments, is_error, text):
    reply = session.call(name, arguments)
    assert (reply.failed, reply.is_error) == (True, is_error)
    assert text in reply.text


@pytest.mark.anyio
async def test_concurrent_calls_answer_as_single_ones(session):
    calls = [{"question": "light"}, {}, {"question": "fees", "n_results": 1}, {"question": ""}]
    together = await asyncio.gather(*(session.acall("query_harbour", call) for call in calls))
    assert together == [session.call("query_harbour", call) for call in calls]


def test_upstreams_copy_gives_descriptions_and_distractors(tmp_path, caplog):
    definitions = {
        layout.DISTRACTORS: {"harbour": ["orchard", "harbour", "absent"]},
        layout.RETRIEVER_DESCRIPTIONS: {"orchard": {"description": "Fruit."}},
    }
    for name, content in definitions.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    with retrievers(write_documents(tmp_path), Upstream(tmp_path)) as tools:
        own, other = tools.session("harbour").tools
        assert (own.name, other.name, other.description) == ("query_harbour", "query_orchard", "Fruit.")
        assert [tool.name for tool in tools.session("railway").tools] == ["query_railway"]
        tools.prepare("harbour")
    assert "without its distractor collections absent" in caplog.text


def test_indexes_are_built_on_use_and_domains_without_documents_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "cache"))
    suite, indexed = Suite(write_documents(tmp_path, distractors={"harbour": ["orchard"]})), []
    with retrievers(tmp_path) as tools:
        assert (len(tools.session("harbour").tools), tools.session("mine").tools) == (2, ())
    assert not (tmp_path / "cache" / "documents").exists()
    monkeypatch.setattr("vakra_engine.tool_runtime.retrievers.PROGRESS_INTERVAL_S", 0)
    for _ in range(2):
        assert anyio.run(index_documents, suite, ["harbour", "mine"], indexed.append) == ["mine"]
        assert [line.split()[-1] for line in indexed] == ["0/3", "3/3", "0/2", "2/2"]
    assert "harbour" in indexed[0] and "orchard" in indexed[-1]


@pytest.mark.anyio
async def test_cancelling_the_indexing_ends_an_embedder_that_never_replies(tmp_path, monkeypatch):
    stuck_embedder = hang_embedders(tmp_path, monkeypatch)
    suite = Suite(write_documents(tmp_path, embedder="stuck"))
    async with anyio.create_task_group() as group:
        group.start_soon(index_documents, suite, ["harbour"], print)
        while not (stuck_embedder.exists() and stuck_embedder.read_text()):
            await anyio.sleep(0.01)
        group.cancel_scope.cancel()
    assert not psutil.pid_exists(int(stuck_embedder.read_text()))


def test_only_a_few_collections_hold_files_open(tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("vakra_engine.retrieval.documents.index.MAP_FROM_BYTES", 0)
    monkeypatch.setattr("vakra_engine.retrieval.documents.collections.OPEN_COLLECTIONS", 2)
    names = [f"shelf{number}" for number in range(6)]
    with retrievers(write_documents(tmp_path, {name: [f"About {name}."] for name in names})) as tools:
        for name in names * 2:
            assert name in tools.session(name).call(f"query_{name}", {"question": "a"}).text
        held = [file for file in psutil.Process().open_files() if f"{tmp_path}/cache/documents" in file.path]
        assert len(held) <= 4


def test_changed_documents_are_noticed(tmp_path):
    for text in ("First wording.", "Other wording."):
        with retrievers(write_documents(tmp_path, {"harbour": [text]})) as tools:
            assert text in tools.session("harbour").call("query_harbour", {"question": "a"}).text


def test_faults_of_the_suite_raise(tmp_path):
    with pytest.raises(VakraError, match="holds no documents"):
        anyio.run(index_documents, Suite(write_documents(tmp_path, {"harbour": []})), ["harbour"], print)
    with pytest.raises(VakraError, match=r"'orchrd'.*Did you mean 'orchard'"):
        retrievers(write_documents(tmp_path, distractors={"harbour": ["orchrd"]}))


@pytest.mark.upstream
def test_capability_4_tools_have_upstreams_checksum(shared, upstream_dir, tmp_path):
    (tmp_path / "databases").symlink_to(shared / "suite" / "databases")
    write_documents(tmp_path, dict.fromkeys(Upstream(upstream_dir).retriever_descriptions, ("text",)))
    with Toolbox(Suite(tmp_path, upstream=upstream_dir), CORRECTED) as toolbox:
        tools = sorted(toolbox.session(4, "disney").tools, key=lambda tool: tool.name)
    listed = [{"name": tool.name, "inputSchema": tool.input_schema} for tool in tools]
    digest = hashlib.sha256(json.dumps(listed, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    assert digest == json.loads((upstream_dir / "tool_checksums.json").read_text())["4"]["disney"]
