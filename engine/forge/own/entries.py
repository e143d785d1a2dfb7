"""Reads YAML as entries that know their line, so that every error can name its place."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.helpers.text import read_text
from vakra_engine.data.policy_rules import RuleValue

MAX_BYTES = 2**20
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,30})?")
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_QUOTE_IT = "Indent with spaces, and put quotes round text that holds `: ` or starts with a sign such as *."


class Entry:
    """One value of the file, read as what its place calls for: `NO` and `007` stay text."""

    def __init__(self, node: yaml.Node, path: Path, name: str) -> None:
        self._node = node
        self._path = path
        self.name = name
        self.place = f"{path}, line {node.start_mark.line + 1}"

    @property
    def is_single(self) -> bool:
        return isinstance(self._node, yaml.ScalarNode)

    @property
    def is_blank(self) -> bool:
        return self._is_plain and self._node.value in ("", "~", "null")

    def error(self, problem: str, next_step: str) -> VakraError:
        return VakraError(f"{self.place}: {problem}.", next_step)

    def named(self) -> dict[str, "Entry"]:
        """The entries under this one, by the names that the writer chose."""
        if self.is_blank:
            return {}
        if not isinstance(self._node, yaml.MappingNode):
            raise self.error(f"{self.name} is not a set of `name: value` lines", "Write it as one, indented.")
        entries: dict[str, Entry] = {}
        for key, value in self._node.value:
            written = Entry(key, self._path, "a name")
            if (name := written.text()) in entries:
                raise written.error(
                    f"`{name}` is given twice", "Remove or rename one. A list item starts with -."
                )
            entries[name] = Entry(value, self._path, f"`{name}`")
            entries[name].place = written.place
        return entries

    def fields(self, known: Collection[str]) -> dict[str, "Entry"]:
        """The entries under this one, whose names must be `known`, in any letter case."""
        entries: dict[str, Entry] = {}
        for written, entry in self.named().items():
            if (name := re.sub("[ -]", "_", written.lower())) not in known:
                raise entry.error(f"unknown key `{written}` in {self.name}", suggest(written, known))
            if entries.setdefault(name, entry) is not entry:
                raise entry.error(f"`{name}` is given twice", "Remove one.")
        return entries

    def items(self, name: str = "") -> list["Entry"]:
        """The items of a list. One value stands for a list of itself."""
        if not isinstance(self._node, yaml.SequenceNode):
            return [] if self.is_blank else [self]
        return [Entry(node, self._path, name or self.name) for node in self._node.value]

    def text(self) -> str:
        if not self.is_single:
            raise self.error(f"{self.name} is not a single value", "Put quotes round it if it is text.")
        if self.is_blank or not (text := str(self._node.value).strip()):
            raise self.error(f"{self.name} is empty", "Give it a value, or remove it.")
        end = self._node.end_mark.pointer or 0
        following = str(self._node.end_mark.buffer)[end : end + 9]
        if self._is_plain and re.match(r" +#[^\s#]", following):
            raise self.error(f"the # in {self.name} starts a comment", "Put quotes round the whole text.")
        if re.search("[\0\ud800-\udfff]", text):
            raise self.error(f"{self.name} has an escape that is no character", "Remove it.")
        return text

    def value(self) -> RuleValue:
        """A number, if it is written as one without quotes, or else text."""
        text = self.text()
        if self._is_plain and (found := _NUMBER.fullmatch(text)) and math.isfinite(float(text)):
            return float(text) if found[1] else int(text)
        return text

    def flag(self) -> bool:
        if (flag := _FLAGS.get(self.text().lower())) is None:
            raise self.error(f"{self.name} is neither true nor false", "Write one of them.")
        return flag

    def whole_number(self, allowed: range) -> int:
        if not isinstance(value := self.value(), int) or value not in allowed:
            raise self.error(f"{self.name} is {self.text()[:40]}", f"Give {allowed[0]} to {allowed[-1]}.")
        return value

    @property
    def _is_plain(self) -> bool:
        return isinstance(self._node, yaml.ScalarNode) and not self._node.style


class _Loader(yaml.BaseLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        # A few aliases can spell billions of values, and an unquoted `*salary*` is the likelier meaning.
        if self.check_event(yaml.AliasEvent):
            mark = self.peek_event().start_mark  # type: ignore[no-untyped-call]
            raise yaml.MarkedYAMLError(problem="aliases are not read", problem_mark=mark)
        return super().compose_node(parent, index)


def read_entries(path: Path) -> Entry | None:
    """The whole file as one entry, or None if it holds only comments."""
    text = read_text(path, max_bytes=MAX_BYTES)
    try:
        node = yaml.compose(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        began = error.context_mark
        since = (
            f", in what starts on line {began.line + 1}" if began and mark and began.line < mark.line else ""
        )
        raise VakraError(f"{path}{place}: broken YAML ({error.problem}{since}).", _QUOTE_IT) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise VakraError(f"{path}, line {line}: a control character.", "Remove it.") from error
    except (ValueError, OverflowError) as error:
        raise VakraError(
            f"{path}: broken YAML ({error}).", "Mend the escape that starts with \\U."
        ) from error
    except RecursionError:
        raise VakraError(f"{path}: the YAML is nested too deeply.", "Flatten it.") from None
    return Entry(node, path, "the file") if node else None
