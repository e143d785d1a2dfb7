"""Finds and reads the tasks file. Its names are checked against the data later."""

import re
from pathlib import Path
from typing import Literal, cast, get_args

from msgspec import Struct

from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.helpers.files import find_path
from vakra_engine.data.policy_rules import RuleKind, RuleTest, RuleValue
from vakra_engine.forge.direct_sql import Rows
from vakra_engine.forge.own.entries import Entry, read_entries
from vakra_engine.forge.sources.pairs import MAX_SQL_CHARACTERS
from vakra_engine.scoring.answers.expected import value_of

FORMAT = 1
SUFFIX = ".tasks.yaml"
TASKS_FOR_EACH_SIDE = 3
_TOOL_NAME = re.compile(r"(?!query_|retriever_)[A-Za-z][A-Za-z0-9_]{0,63}")
_TESTS = get_args(RuleTest)
# For each kind of rule: the keys that make it, and the further keys that it may have.
_RULES: dict[RuleKind, tuple[set[str], set[str]]] = {
    "condition": ({"when"}, {"require", "returns"}),
    "call_order": ({"before"}, {"require", "returns"}),
    "forbidden": ({"forbid"}, set()),
    "never_say": ({"never_say", "never_say_values_of"}, set()),
}
_RULE_KEYS = sorted({key for keys in _RULES.values() for key in keys[0] | keys[1]})


class OwnTool(Struct, frozen=True):
    name: str
    description: str
    sql: Entry
    question: Entry | None  # with `{parameter}` for each argument
    examples: dict[str, Entry]  # by parameter


class OwnCondition(Struct, frozen=True):
    on: Literal["argument", "result"]
    field: Entry
    test: RuleTest
    values: list[Entry]


class OwnPolicy(Struct, frozen=True):
    name: str
    text: str
    kind: RuleKind
    place: str
    tasks: int  # to generate on each side
    targets: list[Entry]  # the tools, tables and columns that the rule is about
    when: OwnCondition | None
    required: list[Entry]
    returns: tuple[RuleValue, ...]
    values: tuple[RuleValue, ...]


class OwnCall(Struct, frozen=True):
    tool: Entry
    arguments: dict[str, Entry]


class OwnTask(Struct, frozen=True):
    entry: Entry
    question: str
    sql: Entry | None
    calls: list[OwnCall]
    answer: Rows | None
    refuse: bool
    capability: int | None
    policies: list[OwnPolicy]

    @property
    def is_answer_only(self) -> bool:
        return not (self.sql or self.calls or self.refuse)


class TasksFile(Struct, frozen=True):
    tools: list[OwnTool] = []
    policies: list[OwnPolicy] = []
    tasks: list[OwnTask] = []


def find_tasks_file(data: Path | None, domain: str) -> Path | None:
    """Looks for `<domain>.tasks.yaml` in the data's folder and beside it or, for a server's data, here."""
    folders = [Path()] if data is None else [data, data.absolute().parent] if data.is_dir() else [data.parent]
    names = (domain + SUFFIX, domain + SUFFIX.replace("yaml", "yml"))
    found = [path for folder in folders for name in names if (path := find_path(folder, name))]
    if len(found) > 1:
        raise VakraError(
            f"There are two tasks files: {found[0]} and {found[1]}.", "Name one with --tasks-file."
        )
    return found[0] if found else None


def read_tasks_file(path: Path) -> TasksFile:
    whole = read_entries(path)
    sections = whole.fields(("format", "tools", "policies", "tasks")) if whole else {}
    if (version := sections.get("format")) and version.value() != FORMAT:
        raise version.error(
            f"format {version.text()}, and this version reads {FORMAT}", "Upgrade vakra-engine."
        )
    tools, policies = (sections[name].named() if name in sections else {} for name in ("tools", "policies"))
    by_name = {name: _policy(name, entry) for name, entry in policies.items()}
    tasks = [_task(entry, by_name) for entry in _items(sections, "tasks", "a task")]
    return TasksFile([_tool(name, entry) for name, entry in tools.items()], list(by_name.values()), tasks)


def _items(fields: dict[str, Entry], key: str, name: str = "") -> list[Entry]:
    return fields[key].items(name) if key in fields else []


def _needed(fields: dict[str, Entry], key: str, owner: Entry) -> Entry:
    if key not in fields:
        raise owner.error(f"{owner.name} has no `{key}`", f"Add a line `{key}: ...` to it.")
    return fields[key]


def _sql(entry: Entry) -> Entry:
    if len(entry.text()) > MAX_SQL_CHARACTERS:
        raise entry.error(f"more than {MAX_SQL_CHARACTERS:,} characters of SQL", "Shorten it.")
    return entry


def _tool(name: str, entry: Entry) -> OwnTool:
    if not _TOOL_NAME.fullmatch(name):
        raise entry.error(
            f"`{name[:80]}` cannot be a tool's name",
            "Use up to 64 letters, digits and _, and do not start with query_ or retriever_.",
        )
    fields = entry.fields(("description", "sql", "question", "examples"))
    description, sql = _needed(fields, "description", entry).text(), _sql(_needed(fields, "sql", entry))
    examples = fields["examples"].named() if "examples" in fields else {}
    return OwnTool(name, description, sql, fields.get("question"), examples)


def _policy(name: str, entry: Entry) -> OwnPolicy:
    fields = entry.fields(("text", "tasks", *_RULE_KEYS))
    kind = next((kind for kind, (keys, _) in _RULES.items() if keys & fields.keys()), None)
    if kind is None:
        raise entry.error(
            f"policy `{name}` has no rule to check",
            "Add `forbid`, `never_say`, `never_say_values_of`, `before` with `require`, or `when`.",
        )
    allowed = set.union(*_RULES[kind])
    for key in (key for key in _RULE_KEYS if key in fields):
        if key not in allowed:
            raise fields[key].error(
                f"`{key}` does not go with `{min(_RULES[kind][0] & fields.keys())}`",
                "A policy has one rule. Write a second policy for the other.",
            )
        if not fields[key].items():
            raise fields[key].error(f"`{key}` is empty", "Give it a value, or remove it.")
    if kind == "call_order" or "returns" in fields:
        _needed(fields, "require", entry)
    for value in _items(fields, "never_say"):
        if not value_of(value.value()):
            raise value.error("a value without letters or digits cannot be found in answers", "Remove it.")
    when, tools = _condition(fields["when"]) if "when" in fields else (None, [])
    return OwnPolicy(
        name,
        " ".join(_needed(fields, "text", entry).text().split()),
        kind,
        entry.place,
        fields["tasks"].whole_number(range(101)) if "tasks" in fields else TASKS_FOR_EACH_SIDE,
        tools + [each for key in ("forbid", "before", "never_say_values_of") for each in _items(fields, key)],
        when,
        _items(fields, "require"),
        tuple(each.value() for each in _items(fields, "returns")),
        tuple(each.value() for each in _items(fields, "never_say")),
    )


def _condition(entry: Entry) -> tuple[OwnCondition, list[Entry]]:
    """Reads a `when`, and the tools that it is limited to."""
    fields = entry.fields(("tool", "argument", "result", *_TESTS))
    sides, tests = ([key for key in keys if key in fields] for keys in (("argument", "result"), _TESTS))
    if len(sides) != 1 or len(tests) != 1:
        raise entry.error(
            f"`when` needs one of `argument` and `result`, and one of {', '.join(_TESTS)}",
            "Write it like `when: {result: orders.total, above: 5000}`.",
        )
    values = fields[tests[0]].items()
    if not values or (len(values) > 1 and not tests[0].startswith("is")):
        raise fields[tests[0]].error(f"`{tests[0]}` has {len(values)} values", "Give it one.")
    on = cast(Literal["argument", "result"], sides[0])
    return OwnCondition(on, fields[on], cast(RuleTest, tests[0]), values), _items(fields, "tool")


def _task(entry: Entry, policies: dict[str, OwnPolicy]) -> OwnTask:
    fields = entry.fields(("question", "sql", "calls", "answer", "refuse", "capability", "policies"))
    question = _needed(fields, "question", entry).text()
    refuse = "refuse" in fields and fields["refuse"].flag()
    calls = [_call(each) for each in _items(fields, "calls", "a call")]
    if not (refuse or calls or fields.keys() & {"sql", "answer"}):
        raise entry.error("the task has no gold", "Add `sql`, `calls`, `answer` or `refuse: true`.")
    if calls and "sql" in fields:
        raise entry.error("the task has both `sql` and `calls`", "Keep one of them.")
    if refuse and "answer" in fields:
        raise entry.error("the task has both `refuse` and `answer`", "Keep one of them.")
    capability = fields["capability"].whole_number(range(1, 5)) if "capability" in fields else None
    chosen = _items(fields, "policies")
    if unknown := next((each for each in chosen if each.text() not in policies), None):
        raise unknown.error(f"there is no policy `{unknown.text()}`", suggest(unknown.text(), policies))
    if capability == 1 and (refuse or chosen or "sql" not in fields):
        raise entry.error(
            "a capability 1 task takes `sql`, and neither policies nor `refuse`", "Remove `capability: 1`."
        )
    names = [each.text() for each in chosen] if "policies" in fields or capability == 1 else policies
    return OwnTask(
        entry,
        question,
        _sql(fields["sql"]) if "sql" in fields else None,
        calls,
        _answer(fields["answer"]) if "answer" in fields else None,
        refuse,
        capability,
        [policies[name] for name in dict.fromkeys(names)],
    )


def _call(entry: Entry) -> OwnCall:
    if entry.is_single:
        return OwnCall(entry, {})
    fields = entry.fields(("tool", "arguments"))
    return OwnCall(
        _needed(fields, "tool", entry), fields["arguments"].named() if "arguments" in fields else {}
    )


def _answer(entry: Entry) -> Rows:
    """Reads a value, a list of values or a list of rows, as rows."""
    rows = [[cell.value() for cell in row.items()] for row in entry.items()]
    if not rows or not all(rows):
        raise entry.error("`answer` is empty", "Give it a value, or remove it.")
    if len(set(map(len, rows))) > 1:
        raise entry.error("the rows of `answer` differ in length", "Give each the same number of values.")
    return rows
