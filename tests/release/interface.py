"""Lists what programs can depend on, a fact to a line. Run it to add new facts to `interface.txt`."""

import collections.abc
import inspect
import typing
from pathlib import Path

import msgspec

import vakra_engine
from vakra_engine.cli.main import COMMANDS, load_command
from vakra_engine.viewer.app import ROUTES

RECORD = Path(__file__).with_name("interface.txt")


def recorded():
    return set(RECORD.read_text(encoding="utf-8").splitlines())


def current():
    return {*python_facts(), *command_facts(), *(f"GET {path}" for path in ROUTES)}


def python_facts():
    met = set()
    for name in vakra_engine.__all__:
        yield f"vakra_engine.{name}"
        exported = getattr(vakra_engine, name)
        if inspect.isfunction(exported):
            yield from parameter_facts(name, exported)
            yield from member_facts(returned_by(exported), met)
        elif inspect.isclass(exported):
            if issubclass(exported, msgspec.Struct | tuple):
                yield from parameter_facts(name, exported)
            yield from member_facts(exported, met)


def parameter_facts(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    yield f"{name}() needs {[each.name for each in parameters if each.default is each.empty]}"
    for place, each in enumerate(parameters):
        plain = isinstance(each.default, int | float | str | None)
        yield f"{name}({each.name}={repr(each.default) if plain else '...'})"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{name}({each.name}) at {place}"


def member_facts(hint, met):
    """The attributes of a result, and of the records within it. Each class is listed once."""
    if typing.get_origin(hint) is not collections.abc.Callable:
        for argument in typing.get_args(hint):
            yield from member_facts(argument, met)
    if not (inspect.isclass(hint) and hint.__module__.startswith("vakra_engine")) or hint in met:
        return
    met.add(hint)
    members = dict(typing.get_type_hints(hint))
    for name, member in inspect.getmembers(hint):
        if isinstance(member, property):
            members[name] = returned_by(member.fget)
        elif inspect.isfunction(member) and not name.startswith("_") and is_protocol(hint):
            members[name] = returned_by(member)
            yield from parameter_facts(f"{hint.__name__}.{name}", member)
    for name, kind in members.items():
        if not name.startswith("_"):
            yield f"{hint.__name__}.{name}"
            yield from member_facts(kind, met)


def is_protocol(kind):
    return typing.Protocol in kind.__bases__


def returned_by(function):
    hint = inspect.signature(function).return_annotation
    if not isinstance(hint, str):
        return hint
    public = {name: getattr(vakra_engine, name) for name in vakra_engine.__all__}
    return typing.get_type_hints(function, localns=public).get("return")


def command_facts():
    for name in COMMANDS:
        parameters = load_command(name).params
        yield f"vakra {name} needs {[each.opts[0] for each in parameters if each.required]}"
        arguments = [each for each in parameters if each.param_type_name == "argument"]
        for place, each in enumerate(arguments):
            yield f"vakra {name} takes {'arguments from' if each.nargs == -1 else 'an argument at'} {place}"
        for each in parameters:
            for flag in () if each in arguments else (*each.opts, *each.secondary_opts):
                yield f"vakra {name} {flag.replace('_', '-')}{'' if each.is_flag else ' VALUE'}"


if __name__ == "__main__":
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(recorded() | current())), encoding="utf-8")
