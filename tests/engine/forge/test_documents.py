import json

import pytest

from tests.support.forging import records
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.forge.questions.facts import find_facts
from vakra_engine.forge.settings import Source
from vakra_engine.forge.sources.passages import MAX_PASSAGE_CHARACTERS, SourcePassage, read_passages
from vakra_engine.forge.suites import forge_suite


def facts_in(body):
    found = find_facts([SourcePassage("1", ("Mill Pond",), body)], {})
    return {fact.wording.format(fact.subject): fact.value for fact in found}


def test_text_markdown_and_json_lines_give_the_same_passage(tmp_path):
    (tmp_path / "a.txt").write_text("Mill Pond\r\n\r\nIt is deep.\r\n", encoding="utf-16")
    (tmp_path / "b.MD").write_text("# Mill Pond\nIt is deep.\n", encoding="utf-8-sig")
    (tmp_path / "c.jsonl").write_text("\n" + json.dumps({"Title": "Mill Pond", "text": "It is deep."}) + "\n")
    (tmp_path / "Mill_Pond.txt").write_text("It is deep.")
    assert [passage.document.text for passage in read_passages(tmp_path)] == ["Mill Pond\nIt is deep."] * 4


def test_long_text_is_cut_between_sentences_and_nothing_is_lost(tmp_path):
    text = " ".join(f"Sentence {number} ends here." for number in range(300))
    (tmp_path / "long.txt").write_text(text)
    bodies = [passage.body for passage in read_passages(tmp_path)]
    assert " ".join(bodies) == text
    assert all(len(body) <= MAX_PASSAGE_CHARACTERS + 2 and body.endswith("here.") for body in bodies)


def test_a_record_without_text_is_refused_with_its_line(tmp_path):
    (tmp_path / "notes.jsonl").write_text('{"text": "a"}\n{"title": "b"}\n')
    with pytest.raises(VakraError, match="line 2: the record has no text"):
        read_passages(tmp_path)


@pytest.mark.parametrize(
    ("body", "facts"),
    [
        ("- **Water source:** Alder Brook", {"What is the water source of Mill Pond?": "Alder Brook"}),
        ("The depth of Mill Pond is 4 metres.", {"What is the depth of Mill Pond?": "4 metres"}),
        ("Mill Pond is old. Its owner is Alder Trust.", {"Who is the owner of Mill Pond?": "Alder Trust"}),
        (
            "Mill Pond was built in 1811 by Alder Trust.",
            {"In what year was Mill Pond built?": "1811", "Who was Mill Pond built by?": "Alder Trust"},
        ),
        ("The weir is old. It was built in 1811.", {}),
        ("Mill Pond was built in 1811. Mill Pond was built in 1902.", {}),
        ("Note: keep out", {}),
    ],
)
def test_facts_are_read_only_where_they_are_plain(body, facts):
    assert facts_in(body) == facts


def test_prose_about_a_named_thing_leads_from_a_document_to_an_endpoint(garden, tmp_path):
    (tmp_path / "notes.txt").write_text(
        "Borage draws more bees than anything else here. Dill needs a stake in windy weather. "
        "Garlic needs a stake in windy weather. Endive reaches 25 centimetres by late June."
    )
    source = Source(garden, documents=tmp_path / "notes.txt", tasks=32, capabilities=(4,))
    forge_suite(source, tmp_path / "suite")
    asked = {task.query: gold.last for task, gold in records(tmp_path / "suite") if gold.last.calls}
    onward = [
        turn for question, turn in asked.items() if question.startswith("Take the plant that draws more bees")
    ]
    assert onward
    assert all(list(turn.calls[1].arguments.values()) == ["Borage"] for turn in onward)
    assert not any("stake" in question or "centimetres" in question for question in asked)


def test_a_fact_that_the_database_also_holds_is_not_asked(garden, tmp_path):
    (tmp_path / "notes.md").write_text("# Aster\nHeight: 60\nFlower colour: violet\n")
    source = Source(garden, documents=tmp_path / "notes.md", tasks=16, capabilities=(4,))
    (report,) = forge_suite(source, tmp_path / "suite").domains
    answers = [turn.answer for _, gold in records(tmp_path / "suite") for turn in gold.turns]
    assert [["violet"]] in answers
    assert [["60"]] not in answers
    assert [[60]] not in [
        turn.answer
        for task, gold in records(tmp_path / "suite")
        for turn in gold.turns
        if "height of" in turn.query and '"Aster"' in turn.query
    ]
    assert report.generated[4].rejected["in_both_sources"] > 0
