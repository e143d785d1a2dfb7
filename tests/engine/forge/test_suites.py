import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.command import vakra
from tests.support.forging import contents, records, score, write_database
from vakra_engine.data.catalog import read_catalog
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import Suite
from vakra_engine.demo.run import SAMPLE
from vakra_engine.forge.settings import Source
from vakra_engine.forge.suites import forge_suite
from vakra_engine.scoring.gold import refuses
from vakra_engine.scoring.policy import read_policy
from vakra_engine.tool_runtime.toolbox import Toolbox

NO_DOCUMENTS = (1, 2, 3)


def test_the_oracle_passes_every_task_and_the_lexical_agent_under_half(ferries, tmp_path):
    oracle = score(ferries, "oracle", tmp_path / "oracle")
    assert oracle.passed == oracle.tasks == len(records(ferries)) > 4 * 48  # with the team's own
    assert score(ferries, "lexical", tmp_path / "lexical").upper_bound < 0.5


def test_chains_are_short_and_long_in_both_families(ferries):
    made = records(ferries, 1)
    lengths = {len(gold.last.calls) - 1 for _, gold in made}
    assert {task.start.family for task, _ in made} == {"slot_filling", "selection"}
    assert min(lengths) <= 2
    assert 8 <= max(lengths) <= 12


def test_the_catalog_holds_near_misses_under_names_that_servers_accept(ferries):
    names = [endpoint.name for endpoint in read_catalog(ferries / "catalog/ferries.json").endpoints]
    used = {call.name for _, gold in records(ferries) for turn in gold.turns for call in turn.calls}
    assert len(set(names) - used) >= len(names) / 6
    assert all(name.isascii() and name.isidentifier() and len(name) <= 64 for name in names)


def test_each_hop_takes_the_answer_before_it_which_the_question_does_not_state(ferries):
    made = records(ferries, 3)
    hops = [len(gold.last.calls) for _, gold in made]
    assert set(hops) == {2, 3, 4} and hops.count(2) >= 0.85 * len(hops)
    for task, gold in made:
        for ((found,),), call in zip(gold.last.responses[:-1], gold.last.calls[1:], strict=True):
            assert list(call.arguments.values()) == [found]
            assert f'"{found}"' not in task.query


def test_dialogues_have_every_policy_form_and_mix_their_sources(ferries):
    made = [(task, gold) for task, gold in records(ferries, 4) if task.key.uuid.startswith("made-")]
    forms = {read_policy(task.policy).form for task, _ in made if task.policy}
    assert forms == {"retrievers_only", "no_retrievers", "retrievers_only_on_topic", "no_retrievers_on_topic"}
    orders = {tuple(call.name.startswith("query_") for call in gold.last.calls) for _, gold in made}
    assert orders == {(), (True,), (False,), (False, True), (True, False)}
    assert all(
        task.policy and gold.last.answer == "I can not answer" for task, gold in made if refuses(gold.last)
    )
    assert max(len(task.history) for task, _ in made) >= 2


def test_the_domain_has_a_topic_and_four_distractor_collections(ferries):
    assert json.loads((ferries / "suite.json").read_text())["topics"] == {"ferries": "Ferries"}
    with Toolbox(Suite(ferries), CORRECTED) as toolbox:
        assert sum(tool.kind == "retriever" for tool in toolbox.session(4, "ferries").tools) == 5


def test_no_endpoint_reads_a_column_that_was_moved_into_passages(ferries):
    (report,) = json.loads((ferries / "suite.json").read_text())["forged"]["domains"]
    assert report["withheld"] == ["ferries: launch year"]
    assert "launch year" in (ferries / "documents/ferries_docs.json").read_text()
    assert "launch_year" not in (ferries / "catalog/ferries.json").read_text()


def test_the_same_seed_gives_the_same_bytes_in_another_process(tmp_path):
    for name, seed, hashing in (("first", 1, "1"), ("again", 1, "2"), ("other", 2, "1")):
        arguments = [
            "--documents",
            SAMPLE / "handbook.md",
            "--questions",
            SAMPLE / "pairs.json",
            "--tasks",
            12,
        ]
        vakra(
            "forge",
            SAMPLE,
            *arguments,
            "--output",
            tmp_path / name,
            "--seed",
            seed,
            env={"PYTHONHASHSEED": hashing},
        )
    assert contents(tmp_path / "first") == contents(tmp_path / "again")
    assert records(tmp_path / "first", 3) != records(tmp_path / "other", 3)


def test_a_source_in_wal_mode_is_left_as_it_was(garden, tmp_path_factory):
    with closing(sqlite3.connect(garden)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    before, output = contents(garden.parent), tmp_path_factory.mktemp("out")
    assert forge_suite(Source(garden, tasks=5, capabilities=NO_DOCUMENTS), output).tasks
    assert contents(garden.parent) == before
    assert [path.name for path in (output / "databases/garden").iterdir()] == ["garden.sqlite"]


def test_forging_again_replaces_a_forged_suite_but_never_other_files(garden, tmp_path):
    source, output = Source(garden, tasks=3, capabilities=(1,)), tmp_path / "suite"
    forge_suite(source, output)
    forge_suite(Source(garden, tasks=3, capabilities=(2,)), output)
    assert list(Suite(output).capabilities()) == [2]
    (output / "catalog/notes.txt").write_text("mine")
    before = contents(output)
    with pytest.raises(VakraError, match="already holds something"):
        forge_suite(source, output)
    with pytest.raises(VakraError, match="is inside the output folder"):
        forge_suite(source, tmp_path)
    assert contents(output) == before


def test_a_source_with_nothing_to_ask_about_leaves_nothing_behind(tmp_path):
    empty = write_database(tmp_path / "empty.sqlite", "CREATE TABLE t (a, b)")
    assert "No task could be made" in vakra("forge", empty, "--output", tmp_path / "suite", expect=2).stderr
    assert list(tmp_path.iterdir()) == [empty]


def test_the_command_counts_rejections_by_reason(garden, tmp_path):
    done = vakra("forge", garden, "--output", tmp_path / "suite", "--capability-id", 2, 3, "--json")
    document = json.loads(done.stdout)
    assert document["tasks"] == len(records(tmp_path / "suite"))
    assert document["domains"][0]["generated"]["2"]["rejected"]["tied"] > 0


def test_untidy_tables_give_tasks_that_the_oracle_passes(tmp_path):
    towns = ["東京", "Київ", "القاهرة", "São Paulo", "L'Aquila"]
    database = write_database(
        tmp_path / "données 2024.db",
        """CREATE TABLE "group" ("id", "name", "where", "select");
        CREATE TABLE "order items" ("name", "group id", "unit ""price"" (€)", "from", mixed, photo, weight);
        CREATE TABLE "城市" ("名称" PRIMARY KEY, "人口", "地区") WITHOUT ROWID;
        CREATE TABLE "empty" ("id" INTEGER PRIMARY KEY, "name");
        CREATE VIEW "broken" AS SELECT * FROM "gone";""",
        **{
            "group": [(n, f"Band {town}", town, n * 17) for n, town in enumerate(towns, start=1)],
            "order items": [
                (
                    f"Item {n}%",
                    n % 5 + 1,
                    n * 1.5,
                    towns[n % 3],
                    [n, "x", None][n % 3],
                    bytes([n, 255]),
                    n * 7 % 41,
                )
                for n in range(1, 41)
            ],
            "城市": [(f"城{chr(0x4E00 + n)}", n * 1003, "东南西北"[n % 4]) for n in range(1, 21)],
        },
    )
    (report,) = forge_suite(Source(database, tasks=25), tmp_path / "suite").domains
    assert report.domain == "donnees_2024"
    assert [report.generated[capability].tasks for capability in (1, 2, 3)] == [25, 25, 25]
    assert any("人口" in task.query for task, _ in records(tmp_path / "suite"))
    oracle = score(tmp_path / "suite", "oracle", tmp_path / "run")
    assert oracle.passed == oracle.tasks


@pytest.mark.parametrize("domain", ["car_retails", "disney", "student_loan", "world"])
def test_real_databases_forge(shared, tmp_path, domain):
    report = forge_suite(Source(shared / "suite/databases" / domain, tasks=15), tmp_path / "suite")
    assert score(tmp_path / "suite", "oracle", tmp_path / "oracle").passed == report.tasks >= 30
    assert score(tmp_path / "suite", "lexical", tmp_path / "lexical").accuracy < 0.5
