"""Finds tool calls that a model wrote in its text, where the server should have parsed them.

Every model family has its own markup. So besides the commonest forms, which are read whatever tool they name,
a call is found by what all markups share: an offered tool's name, then only markup, then arguments.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from vakra_engine.models.protocol import wire
from vakra_engine.models.protocol.tool_block import ToolBlock

WrittenCall = tuple[str, Any]  # a tool's name and its unparsed arguments
# These limits keep the search fast in a reply that starts thousands of calls and finishes none.
_MAX_SEARCHED = 100_000
_MAX_CANDIDATES = 64
_CALL_START = re.compile(
    r"<function=(?P<tagged>[^\s<>]{1,200})>"  # Llama, Qwen
    r"|\[TOOL_CALLS\]\s?(?P<mistral>[\w.-]{1,200})(?:\[ARGS\])?(?=\{)"
    r"|to=functions\.(?P<harmony>[\w.-]{1,200})[^{]{0,100}(?=\{)"
    r"|\{(?=\s{0,100}\")"
)
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_CALL_WORD = r"(?:(?:tool|function)[_▁ -]?(?:call|use|code|request)|python_tag|invoke|start_action)"
_CALL_TAG = re.compile(rf"<[^<>\s]{{0,40}}{_CALL_WORD}[^<>]{{0,200}}>|\[{_CALL_WORD}s?\]", re.IGNORECASE)
_WORD = re.compile(r"[\w-]+")
# What may stand before a name that is being called, and not just spoken of.
_LEAD_IN = re.compile(
    r"""(?:^|[\n<>\]=\[{(,]|<\w+:|```\w*|\b(?:call|name|tool|function|action|command|recipient)\w*["'*]*:\**)"""
    r"""\s*["'`]?(?:(?:functions|tools?|default_api|api)\.)?\Z""",
    re.IGNORECASE,
)
_NAME_OF_ARGUMENTS = (
    r"(?:(?:tool|function|action)[ _]?)?(?:arguments?|args|parameters|params|inputs?|json|kwargs|commentary)"
)
# One piece of the markup between a name and its arguments.
_GLUE = re.compile(
    rf"""</?[^<>\n]{{1,80}}>|\[/?[A-Z_]{{1,30}}\](?:\w{{9}}(?=\[))?|:\d+|{_NAME_OF_ARGUMENTS}\b|[\s"'`*:=,>|\]]+""",
    re.IGNORECASE,
)
_MAX_GLUE = 16
_TAGGED_ARGUMENT = re.compile(
    r"""<[^<>\s/]{0,40}(?:key|name)>(?P<key>[^<>]{1,200})</[^<>]{1,40}>\s*<(?P<pair>[^<>\s/]{1,40})>"""
    r"""|<(?P<tag>[^<>\s=/]{1,64})"""
    r"""(?:(?:=|[^<>]{0,100}?\s(?:name|key)=)["']?(?P<name>[^<>"'\s]{1,200})["']?)?(?P<attributes>[^<>]{0,200})>"""
)
_ATTRIBUTE = re.compile(r"""\s+([\w-]{1,64})=(?:"([^"]*)"|'([^']*)')""")
_LINE = re.compile(r"""[ \t-]*["']?([\w-]{1,64})["']?[ \t]*[:=][ \t]*([^\n]+)\n?""")
# In an object that is not quite JSON: a string in Gemma's or Python's quotes, a bare word, or a bracket.
_LOOSE_TOKEN = re.compile(
    r"""(?P<mark><\|"\|>|<escape>)(?P<marked>.*?)(?P=mark)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[(){}\[\]]""",
    re.DOTALL,
)
_CONSTANTS = {"true": True, "false": False, "null": None}
_decoder = json.JSONDecoder(strict=False)


class _Found(NamedTuple):
    start: int
    end: int
    name: str
    arguments: Any


def has_call_tag(text: str) -> bool:
    """Whether the text has a tag that starts a call, even if no call can be read after it."""
    return ("<" in text or "[" in text) and bool(_CALL_TAG.search(text, 0, _MAX_SEARCHED))


def written_calls(text: str) -> Iterator[WrittenCall]:
    """Find the calls in the commonest forms, whatever tool they name."""
    return ((found.name, found.arguments) for found in _in_common_forms(text[:_MAX_SEARCHED]))


def calls_to_offered_tools(text: str, block: ToolBlock) -> list[WrittenCall]:
    """Find the calls to offered tools, in any markup."""
    text = text[:_MAX_SEARCHED]
    common = list(_in_common_forms(text, block))
    found = [each for each in common if each.name in block.by_alias]
    position = candidates = 0
    for word in _WORD.finditer(text):
        if word[0] not in block.by_alias or word.start() < position:
            continue
        if (candidates := candidates + 1) > _MAX_CANDIDATES:
            break
        if any(each.start <= word.start() < each.end for each in common):
            continue
        if call := _call_at(text, word, _properties(block, word[0])):
            found.append(call)
            position = call.end
    return [(each.name, each.arguments) for each in sorted(found, key=lambda each: each.start)]


def _properties(block: ToolBlock | None, name: str) -> dict[str, Any]:
    offered = block.by_alias.get(name) if block else None
    return wire.mapping(offered.tool.input_schema.get("properties")) if offered else {}


def _in_common_forms(text: str, block: ToolBlock | None = None) -> Iterator[_Found]:
    position = 0
    for _ in range(_MAX_CANDIDATES):
        if not (match := _CALL_START.search(text, position)):
            return
        position = match.end()
        if name := match["tagged"]:
            body = text[position:].partition("</function>")[0]
            position += len(body)
            arguments, _end = _tagged_arguments(body, 0, _properties(block, name))
            yield _Found(match.start(), position, name, arguments or body.strip())
            continue
        name = match["mistral"] or match["harmony"]
        try:
            value, end = _decoder.raw_decode(text, position if name else match.start())
            value = wire.tidy(value)
        except (ValueError, RecursionError):
            continue
        # An object that is not a call may contain calls, so the search goes on inside it.
        if call := (name, value) if name else _as_call(value) or _as_call_to_offered_tool(value, block):
            position = end
            yield _Found(match.start(), end, *call)


def _as_call(value: dict[str, Any]) -> WrittenCall | None:
    name = value.get("name") or value.get("tool") or value.get("function")
    if isinstance(name, str):
        return next(((name, value[key]) for key in _ARGUMENT_KEYS if key in value), None)
    return None


def _as_call_to_offered_tool(value: dict[str, Any], block: ToolBlock | None) -> WrittenCall | None:
    """Read an object that has a tool's name under any key, and its arguments under another or beside it."""
    name = next(
        (each for each in value.values() if isinstance(each, str) and block and each in block.by_alias), None
    )
    if name is None:
        return None
    if beside := {
        key: each for key, each in value.items() if key in _properties(block, name) and each != name
    }:
        return name, beside
    nested = [each for each in value.values() if isinstance(each, dict)]
    return (name, nested[0]) if len(nested) == 1 else None


def _call_at(text: str, name: re.Match[str], properties: dict[str, Any]) -> _Found | None:
    """Read the arguments that follow a tool's name, if only markup stands before and between them."""
    start, position = name.span()
    before = text[max(0, start - 200) : start]
    if not _LEAD_IN.search(before[-40:]):
        return None
    if before.rfind("<") > before.rfind(
        ">"
    ):  # the name is inside a tag, whose attributes may be the arguments
        attributes = {}
        position += text.startswith(('"', "'"), position)
        while attribute := _ATTRIBUTE.match(text, position):
            attributes[attribute[1]], position = attribute[2] or attribute[3] or "", attribute.end()
        if given := {
            key: _typed(value, properties[key]) for key, value in attributes.items() if key in properties
        }:
            return _Found(start, position, name[0], given)
    for _ in range(_MAX_GLUE):
        if text.startswith("{", position) or (position == name.end() and text.startswith("(", position)):
            arguments, end = _bracketed_arguments(text, position, properties)
            return None if arguments is None else _Found(start, end, name[0], arguments)
        arguments, end = _tagged_arguments(text, position, properties)
        if not arguments and "\n" in text[name.end() : position]:
            arguments, end = _arguments_in_lines(text, position, properties)
        if arguments:
            return _Found(start, end, name[0], arguments)
        if not (glue := _GLUE.match(text, position)) or (
            glue[0].startswith("</") and _CALL_TAG.match(glue[0])
        ):
            break
        position = glue.end()
    # Without arguments, only a tag around the name shows that it is called.
    is_tagged = (
        _CALL_TAG.search(text, max(0, start - 60), position) and "<" in text[name.end() : position + 1]
    )
    return _Found(start, position, name[0], {}) if is_tagged else None


def _tagged_arguments(text: str, position: int, properties: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """Read a run of tags that each hold one argument, named by the tag, an attribute or a tag before it."""
    arguments: dict[str, Any] = {}
    while (start := text.find("<", position)) >= 0 and not text[position:start].strip():
        if not (tag := _TAGGED_ARGUMENT.match(text, start)):
            break
        element = tag["pair"] or tag["tag"]
        name = tag["key"] or tag["name"] or element
        is_named = tag["key"] or (tag["name"] and re.search("param|arg", element, re.IGNORECASE))
        if not (
            is_named
            or name in properties
            or (arguments and not tag["name"] and element.isidentifier() and not _CALL_TAG.match(tag[0]))
        ):
            break
        # A model may leave a value open until the next one starts.
        closing = re.compile(rf"</{re.escape(element)}>|(?=<{re.escape(element)}[= ])|\Z").search(
            text, tag.end()
        )
        assert closing
        value = text[tag.end() : closing.start()].strip("\n").removeprefix("<![CDATA[").removesuffix("]]>")
        is_text = 'string="true"' in (tag["attributes"] or "")
        arguments[name.strip()], position = (
            value if is_text else _typed(value, properties.get(name)),
            closing.end(),
        )
    return arguments, position


def _arguments_in_lines(text: str, position: int, properties: dict[str, Any]) -> tuple[dict[str, Any], int]:
    arguments = {}
    while (line := _LINE.match(text, position)) and line[1] in properties:
        arguments[line[1]], position = _typed(line[2].strip().strip("\"'"), properties[line[1]]), line.end()
    return arguments, position


def _typed(value: str, schema: Any) -> Any:
    if wire.mapping(schema).get("type") == "string":
        return value
    try:
        return wire.decode(value)
    except ValueError:
        return value


def _bracketed_arguments(text: str, start: int, properties: dict[str, Any]) -> tuple[Any, int]:
    """Read `{...}` or `(...)`, in JSON, Python or a mix of them. The text is only parsed, never run."""
    source, position, depth = [], start, 0
    for token in _LOOSE_TOKEN.finditer(text, start):
        is_text = len(token[0]) > 1
        shown = repr(token["marked"]) if token["mark"] else token[0].replace("\n", "\\n")
        source += [text[position : token.start()], shown]
        position = token.end()
        depth += 0 if is_text else 1 if token[0] in "({[" else -1
        if not 0 < depth <= wire.MAX_NESTING:
            break
    try:
        if text[start] == "{":
            try:
                return wire.decode(text[start:position]), position
            except ValueError:
                pass
        with warnings.catch_warnings(action="ignore"):  # Python warns of an odd escape in a string
            tree = ast.parse(("f" if text[start] == "(" else "") + "".join(source), mode="eval").body
        value = _call_arguments(tree, properties) if isinstance(tree, ast.Call) else _literal(tree)
        return wire.tidy(value), position
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None, position


def _call_arguments(call: ast.Call, properties: dict[str, Any]) -> Any:
    if len(call.args) == 1 and isinstance(call.args[0], ast.Dict) and not call.keywords:
        return _literal(call.args[0])
    if any(isinstance(each, ast.Name) for each in call.args):
        raise ValueError("a signature, not a call")
    in_order = zip(list(properties)[: len(call.args)], map(_literal, call.args), strict=True)
    return dict(in_order) | {each.arg: _literal(each.value) for each in call.keywords if each.arg}


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=word):
            return _CONSTANTS.get(word, word)
        case ast.Dict(keys=keys, values=values):
            return {
                str(_literal(key)): _literal(value) for key, value in zip(keys, values, strict=True) if key
            }
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
    return ast.literal_eval(node)
