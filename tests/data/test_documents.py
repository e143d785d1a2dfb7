import json

import pytest

from vakra_engine.data.documents import (
    MAX_DOCUMENT_CHARACTERS,
    Document,
    RetrieverSettings,
    document_files,
    read_documents,
    read_retriever_settings,
)
from vakra_engine.data.helpers.errors import VakraError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_documents_read_as_people_save_them(tmp_path, encoding):
    records = [
        {"ID": 7, "Text": "Café", "from_clapnq": None},
        {"id": "7", "text": "b", "from_clapnq": "true"},
    ]
    path = tmp_path / "a_docs.json"
    path.write_text(json.dumps(records, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert list(read_documents(path)) == [Document(7, "Café"), Document("7", "b", True)]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"doc_id": "a", "text": "b"}, "missing required field `id`"),
        ({"id": "a", "text": ["b"]}, "Expected `str`"),
        ("just text", "Expected `object`"),
        ({"id": "a", "text": "b" * (MAX_DOCUMENT_CHARACTERS + 1)}, "Split it"),
    ],
)
def test_a_bad_document_is_refused_with_its_place(tmp_path, record, cause):
    path = tmp_path / "a_docs.json"
    path.write_text(f'[{{"id": "a", "text": "fine"}},\n{json.dumps(record)}]')
    with pytest.raises(VakraError, match=f"a_docs.json, line 2: document 2.*{cause}"):
        list(read_documents(path))


def test_half_a_surrogate_pair_is_refused_with_its_line(tmp_path):
    path = tmp_path / "a_docs.json"
    texts = ["whole \U0001f600 and spelled \\ud83d", "half \ud83d"]
    path.write_text("\n".join(json.dumps({"id": "a", "text": text}) for text in texts))
    with pytest.raises(VakraError, match=r"a_docs.json, line 2: \\ud83d is half a surrogate pair"):
        list(read_documents(path))


def test_only_document_files_are_collections(tmp_path):
    (tmp_path / "Documents").mkdir()
    for name in ("b_docs.json", "a_DOCS.JSON", "._b_docs.json", "retrievers.json", "notes.txt"):
        (tmp_path / "Documents" / name).write_text("{}")
    assert list(document_files(tmp_path)) == ["a", "b"]
    assert read_retriever_settings(tmp_path) == RetrieverSettings()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"version": 2, "novelty": 1}, "settings format 2.*Upgrade"),
        ({"distracters": {}}, "Did you mean 'distractors'"),
        ({"distractors": {"a": "b"}}, "Expected `array`"),
        ([], "Expected `object`"),
    ],
)
def test_bad_settings_are_refused(tmp_path, settings, cause):
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents" / "retrievers.json").write_text(json.dumps(settings))
    with pytest.raises(VakraError, match=f"retrievers.json.*{cause}"):
        read_retriever_settings(tmp_path)
