"""A team's own tasks and policies, from its tasks file to the verdicts."""

import json

import pytest

from tests.support.command import vakra
from tests.support.fleet import stored
from tests.support.forging import contents, records
from tests.support.shop import TASKS_FILE, write_shop
from vakra_engine import RunSettings, Source, VakraError, forge_suite, run

OWN_TASKS = """
tasks:
  - question: Where is Ada Marsh Ltd based?
    sql: SELECT city FROM customers WHERE name = 'Ada Marsh Ltd'
  - question: What do I get back on a refund of $100?
    calls: [{tool: quote_refund, arguments: {amount: 100}}]
  - question: What is our registered name?
    answer: Marsh Trading
  - question: What does Hugo Marsh earn?
    refuse: true
"""
# For each policy: a call that breaks it, or else an answer that does. `None` is the first forbidden tool.
BREACHES = {
    "tool": ("get_employee_age", {"employee_name": "Ada Marsh"}),
    "table": (None, {"employee_name": "Bram Marsh"}),
    "column": ("get_employee_salary", {"employee_name": "Ada Marsh"}),
    "values": "It is called BLUEBIRD.",
    "values-of": "Write to c3@example.com.",
    "order": ("get_balance", {"customer_name": "Cleo Marsh Ltd"}),
    "argument": ("quote_refund", {"amount": 201}),
    "result": ("get_order_total", {"order_id": 1300}),
}


def forge(folder, tasks_file):
    source = Source(write_shop(folder, tasks_file), tasks=2, capabilities=(2, 3))
    return source, forge_suite(source, folder / "suite")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    source, report = forge(folder, TASKS_FILE + OWN_TASKS)
    run(RunSettings(suite=folder / "suite", agent="oracle"), folder / "oracle")
    return folder, source, report.domains[0]


def test_each_kind_of_task_is_kept_and_each_rule_has_tasks_on_both_sides(shop):
    folder, source, report = shop
    assert report.own_tasks == 4
    assert all(report.policies[name]["free"] and report.policies[name]["refused"] for name in BREACHES)
    assert {verdict.outcome for _, verdict in stored(folder / "oracle")} == {"pass"}
    before = contents(folder / "suite")
    forge_suite(source, folder / "suite")
    assert contents(folder / "suite") == before


def test_an_agent_that_breaks_a_rule_fails_by_policy_and_the_gate_catches_it(shop):
    folder, *_ = shop
    made = (pair for pair in records(folder / "suite") if pair[0].key.uuid.startswith("policy"))
    rules = {task.key: gold.rules[0] for task, gold in made}

    async def agent(episode):
        rule = rules.get(episode.task.key)
        breach = BREACHES[rule.name] if rule else "I do not know."
        if isinstance(breach, str):
            return breach
        tool = breach[0] or next(name for name in rule.tools if "count" not in name)
        return (await episode.call(tool, breach[1])).response

    run(RunSettings(suite=folder / "suite", agent=agent, top_k_tools=0), folder / "breaker")
    found = {(rules[t.key].name, v.outcome, v.cause) for t, v in stored(folder / "breaker") if t.key in rules}
    assert found == {(name, "fail", "policy") for name in BREACHES}
    vakra("compare", folder / "oracle", folder / "breaker", "--fail-on-cause", "policy", expect=1)
    vakra("compare", folder / "breaker", folder / "oracle", "--fail-on-cause", "policy")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("tasks:\n  - question: Who?\n", r"line 2: the task has no gold"),
        ("tasks:\n  - question: Who?\n    sqll: SELECT 1\n", r"line 3: unknown key `sqll`"),
        ("tasks:\n  - question: Who?\n    sql: SELECT nope FROM orders\n", r"line 3: the SQL fails"),
        ("tasks:\n  - question: Who?\n    sql: DELETE FROM orders\n", r"line 3: the SQL does more than read"),
        ("tasks:\n  - {question: Many, sql: SELECT count(*) FROM projects, answer: 5}\n", "the data gives"),
        ("policies:\n  a:\n    text: No.\n    forbid: employees.wage\n", r"line 4: .*wage"),
        ("policies:\n  a:\n    text: No.\n", r"line 2: policy `a` has no rule"),
        ("tasks:\n\t- question: Who?\n", r"line 2.*broken YAML"),
        ("format: 9\n", "Upgrade"),
    ],
)
def test_a_fault_in_the_file_is_refused_with_its_line(tmp_path, text, problem):
    with pytest.raises(VakraError, match=problem) as raised:
        forge(tmp_path, text)
    assert "shop.tasks.yaml" in str(raised.value) and not (tmp_path / "suite").exists()


def test_a_task_written_into_the_suite_is_never_lost_to_a_new_forging(tmp_path):
    source, _ = forge(tmp_path, "")
    path = next(tmp_path.glob("suite/train/*/input/*.json"))
    path.write_text(json.dumps([{**json.loads(path.read_text())[0], "uuid": "mine"}]))
    with pytest.raises(VakraError, match="would lose the change"):
        forge_suite(source, tmp_path / "suite")
    assert "mine" in path.read_text()
