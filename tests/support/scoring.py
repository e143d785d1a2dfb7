"""Builds small suites of real databases and tools, and scores trajectories on them."""

import sqlite3
from contextlib import closing

import anyio

from vakra_engine.data.records import Call, Gold, GoldTurn, Task, TaskKey
from vakra_engine.data.rules import RULES
from vakra_engine.data.suite import Suite
from vakra_engine.data.suite_writer import database_file, write_suite
from vakra_engine.scoring.answers.check import check_answer
from vakra_engine.scoring.answers.expected import Expected
from vakra_engine.scoring.answers.reading import Setting
from vakra_engine.scoring.answers.refusals import check_refusal
from vakra_engine.scoring.judge.prompts import sanitized
from vakra_engine.scoring.judge.verdicts import read_first_label, read_verdict
from vakra_engine.scoring.policy import read_policy
from vakra_engine.scoring.results import fields_of
from vakra_engine.scoring.scorer import open_scorer
from vakra_engine.scoring.settings import ScoringSettings
from vakra_engine.store.records import Step, Trajectory
from vakra_engine.tool_runtime.toolbox import Toolbox

DOMAIN = "fleet"


def call(name, /, label=None, **arguments):
    return Call(name, arguments, label)


def task(capability_id, uuid, query, calls, answer, *, responses=(), policy="", start=None, history=()):
    key = TaskKey(capability_id, DOMAIN, uuid)
    turn = GoldTurn(len(history), query, answer, tuple(calls), tuple(responses))
    return Task(key, query, len(history), history, policy, start), Gold(key, (turn,), policy)


def write_tasks(root, tasks, script="", rows=None, manifest=None):
    """`script` makes the database's tables, and `rows` fills them."""
    write_suite(root, *zip(*tasks, strict=True), manifest=manifest)
    path = database_file(root, DOMAIN)
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(script)
        for table, values in (rows or {}).items():
            if values:
                database.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(values[0]))})", values)
    return root


def played(key, calls, answer, ending="answered", **more):
    steps = tuple(each if isinstance(each, Step) else Step(each.name, each.arguments) for each in calls)
    return Trajectory(key, 0, "", ending, answer, steps, **more)


def score_all(toolbox, trajectories, settings=None, faults=None):
    async def score():
        opened = open_scorer(
            toolbox.suite, toolbox, toolbox.rules, settings or ScoringSettings(), faults=faults
        )
        async with opened as scorer:
            return [await scorer.score(trajectory) for trajectory in trajectories]

    return anyio.run(score)


def open_toolbox(root, rules="corrected", upstream=None):
    return Toolbox(Suite(root, upstream=upstream), RULES[rules])


def read_every_way(text, rows, question):
    """Give the text to each reader of a model's words. Returns its outcome as an answer."""
    finding = check_answer(text, Expected(fields_of(rows)), Setting(question))
    assert check_refusal(text, question)[0] in ("pass", "fail", "undecided")
    assert all(each is None or each.label for each in (read_verdict(text), read_first_label(text)))
    assert "<conclusion>" not in sanitized(text)
    read_policy(text)
    return finding.outcome


def judged_by(server, model="scripted"):
    return ScoringSettings("openai", model, f"{server.url}/v1")
