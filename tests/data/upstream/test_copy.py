import json

import pytest

from tests.support.routes import route, write_copy
from vakra_engine.data.helpers.cache import cache_root
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.upstream import Upstream, find_upstream, layout

FILES = {
    layout.TOOL_REGISTRY: """
SIFT = "sift"
SLOT_FILLING_TOOLS = [{"name": SIFT, "docstring": "Keeps rows."}, {"name": "add", "docstring": "Adds."}]
SELECTION_TOOLS = [{"name": "add"}, {"name": "sift_equal", "input_model": SiftEqualInput}]
""",
    layout.TOOL_MODELS: '''
class Test(str, Enum):
    """How to compare."""
class SiftInput(BaseModel):
    model_config = ConfigDict(json_schema_extra={"description": "Sifts."})
    key: str = Field(..., description=("A " "column."))
    test: Test = Field(..., description="Any test.")
class SiftEqualInput(SiftInput):
    """Not published, because the inherited configuration wins."""
    test: Test = Field(default="equal", description="Fixed.")
''',
    layout.CHAINING_SERVER: """
class Server:
    _HANDLE_FIELD_SCHEMA = {"description": "A handle."}
    def build(self):
        self.tool_docstrings[GET_DATA_FCN] = "Opens."
    def _extract_schema_from_active_data(self):
        return [{"description": f"the {key}"}]
""",
    layout.GETTERS: """
def create_getter():
    getter_docstring = f"Reads {column}, {column_description}"
    getter_docstring = getter_docstring + " {as} " + f"{getter_return_type} "
""",
    layout.AGENT: """
class Agent:
    def _build_policy_guidance(self, additional_instructions):
        content = f"Obey: {additional_instructions}"
    def _build_system_message(self):
        initial_data_info = ""
        initial_data_info = f" {num_records} of {col_names} {json.dumps(preview, indent=2)}"
        return f"{{Use}} {self._initial_data_handle}{initial_data_info}"
""",
    layout.JUDGE_PROMPTS: """
CorrectnessPrompt = "{question}|{answer}|{prediction}"
GroundednessPrompt = "{doc}|{response}"
""",
    layout.RETRIEVER_DESCRIPTIONS: '{"harbour": {"description": "About boats."}}',
    layout.DISTRACTORS: '{"harbour": ["farm", "harbour"]}',
    layout.LEADERBOARD: '[{"model": "m", "agent": "a", "agent_url": "", "scores": {"multihop": 12}}]',
}


def write_definitions(root, encoding="utf-8"):
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    return write_copy(root, {"harbour": [route("one")]})


@pytest.fixture(params=["utf-8", "utf-8-sig", "utf-16"])
def copy(tmp_path, request):
    return Upstream(write_definitions(tmp_path / "copy", request.param))


def test_describes_the_chaining_tools(copy):
    wording = copy.chaining_wording
    assert [wording.description(name) for name in ("sift", "add", "get_data")] == [
        "Keeps rows.",
        "",
        "Opens.",
    ]
    assert wording.getter_description("{rig}", "int64") == "Reads {rig}, the {rig} {as} list['int64']"
    schema = {"$defs": {"Test": {}}, "properties": {"data_label": {}, "key": {}, "test": {}}}
    assert wording.described(schema | {"title": "SiftInput"}, "sift_equal") == {
        "title": "SiftInput",
        "$defs": {"Test": {"description": "How to compare."}},
        "description": "Sifts.",
        "properties": {
            "data_label": {"description": "A handle."},
            "key": {"description": "A column."},
            "test": {"description": "Fixed."},
        },
    }


def test_fills_in_the_prompts(copy):
    preview = {"handle": "h_1", "num_records": 2, "key_details": [{"name": "rig", "first_3_values": [1]}]}
    values = json.dumps({"rig": [1]}, indent=2)
    assert copy.agent_prompts.chaining(preview) == f"{{Use}} h_1 2 of ['rig'] {values}"
    assert copy.agent_prompts.policy("{none}") == "Obey: {none}"
    assert copy.judge_prompts.groundedness.format(doc="d", response="r") == "d|r"


def test_reads_the_json_tables(copy):
    assert copy.retriever_descriptions == {"harbour": "About boats."}
    assert copy.distractors == {"harbour": ("farm", "harbour")}
    assert copy.leaderboard[0].scores == {"multihop": 12}


@pytest.mark.parametrize(
    ("name", "text", "definition", "message"),
    [
        (
            layout.JUDGE_PROMPTS,
            "CorrectnessPrompt = '{question.real}'",
            "judge_prompts",
            "exactly the fields",
        ),
        (layout.JUDGE_PROMPTS, "CorrectnessPrompt = input()", "judge_prompts", "not supported as a prompt"),
        (layout.AGENT, "", "agent_prompts", "no function _build_system_message"),
        (layout.TOOL_REGISTRY, "", "chaining_wording", "nothing is assigned to SLOT_FILLING_TOOLS"),
        (layout.APP, "app.include_router(a.app, prefix='/x')", "mounted", "a way to mount routes"),
        (layout.DISTRACTORS, '{"a": 1}', "distractors", "not in upstream's format"),
    ],
)
def test_names_the_file_that_it_cannot_read(tmp_path, name, text, definition, message):
    (write_definitions(tmp_path) / name).write_text(text)
    with pytest.raises(VakraError, match=f"{name.split('/')[-1]}.*{message}.*vakra pull"):
        getattr(Upstream(tmp_path), definition)


def test_names_a_missing_file(tmp_path):
    (write_definitions(tmp_path) / layout.LEADERBOARD).unlink()
    with pytest.raises(VakraError, match=f"lacks {layout.LEADERBOARD}"):
        _ = Upstream(tmp_path).leaderboard


def test_caches_a_translation_by_content_and_rebuilds_a_damaged_one(tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_CACHE", str(tmp_path / "cache"))
    first = Upstream(write_copy(tmp_path / "a", {"harbour": [route("one")]})).translation("harbour")
    assert Upstream(write_copy(tmp_path / "b", {"harbour": [route("one")]})).translation("harbour") == first
    (entry,) = (cache_root() / "routes").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"get_one", b"get_bad"))
    assert Upstream(tmp_path / "a").translation("harbour") == first
    changed = Upstream(write_copy(tmp_path / "a", {"harbour": [route("two")]})).translation("harbour")
    assert changed.endpoints[0].name == "get_two"


def test_prefers_the_flag_then_the_variable_then_the_suite(tmp_path, monkeypatch):
    assert find_upstream(None, tmp_path) is None
    flag, variable, pulled = (write_copy(tmp_path / name, {}) for name in ("flag", "variable", "upstream"))
    assert find_upstream(None, tmp_path).root == pulled
    monkeypatch.setenv("VAKRA_UPSTREAM", str(variable))
    assert find_upstream(None, tmp_path).root == variable
    assert find_upstream(flag, tmp_path).root == flag


def test_a_named_folder_that_is_no_copy_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("VAKRA_UPSTREAM", str(tmp_path))
    with pytest.raises(VakraError, match=r"VAKRA_UPSTREAM names .* no 'environment' folder"):
        find_upstream(None, tmp_path)
    with pytest.raises(VakraError, match=r"--upstream names .* is not a folder"):
        find_upstream(tmp_path / "absent", tmp_path)
