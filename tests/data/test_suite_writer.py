from vakra_engine.data.records import (
    Call,
    Exchange,
    Gold,
    GoldTurn,
    SourceTable,
    StartingTable,
    Task,
    TaskKey,
)
from vakra_engine.data.suite import Suite
from vakra_engine.data.suite_writer import opening_call, write_suite


def test_what_is_written_reads_back_the_same(tmp_path):
    tables = (SourceTable("T2", "bed", "bed"), SourceTable("T1", "plant", "plant"))
    start = StartingTable("123", "garden", "selection", tables, (("T2.id", "T1.bed_id"),))
    tasks = [
        Task(TaskKey(1, "garden", "123"), "no: 植物?", start=start),
        Task(
            TaskKey(4, "garden", "b"), "And its soil?", 1, (Exchange("Which bed?", [["North"]]),), "A policy."
        ),
    ]
    earlier = GoldTurn(0, "Which bed?", [["North"]], (Call("get_bed", {}),), ([["North"]],))
    gold = [
        Gold(tasks[0].key, (GoldTurn(0, tasks[0].query, 3, (opening_call(start),), (3,)),)),
        Gold(tasks[1].key, (earlier, GoldTurn(1, tasks[1].query, "I can not answer", ())), "A policy."),
    ]
    write_suite(tmp_path, tasks, gold)
    suite = Suite(tmp_path)
    assert [suite.task(task.key) for task in tasks] == tasks
    assert [suite.gold(task.key) for task in tasks] == gold
