"""What every command has in common."""

import os
import pty
import re
import subprocess

import pytest

from tests.release.commands import commands_in, parse
from tests.support.command import VAKRA, vakra
from vakra_engine.cli.main import COMMANDS, load_command

COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:3[0-8]|4[0-8]|9[0-7])(?:;\d+)*m")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_a_working_example_and_explains_each_option(name):
    command = load_command(name)
    text = command.get_help(command.context_class(command, info_name=name))
    shown = [words for words in commands_in(text) if words[0] == name]
    assert shown
    for words in shown:
        parse(words)
    options = [each for each in command.params if each.param_type_name == "option" and not each.hidden]
    assert [each.name for each in options if not each.help] == []


def test_a_misspelled_command_gets_the_nearest():
    assert "Did you mean 'report'?" in vakra("reprot", expect=2).stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("vakra sw", "sweep"), ("vakra run --tri", "--trials"), ("vakra run --rules of", "official")],
)
def test_bash_completion(typed, offered):
    variables = {"_VAKRA_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert vakra(env=variables).stdout.split() == [offered]


def on_a_terminal(*arguments, **variables):
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    reader, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    environment = inherited | {"TERM": "xterm-256color"} | variables
    with subprocess.Popen([*VAKRA, *map(str, arguments)], env=environment, **streams) as process:
        os.close(terminal)
        shown = b""
        try:
            while more := os.read(reader, 65536):
                shown += more
        except OSError:  # how Linux says that the other side has closed
            pass
    os.close(reader)
    assert process.returncode == 0, shown
    return shown.decode()


def test_colour_only_on_a_terminal_and_never_with_no_color(stored_suite, tmp_path):
    def arguments(name):
        return (
            "run",
            "--suite",
            stored_suite,
            "--capability_id",
            1,
            "--agent",
            "lexical",
            "--output",
            tmp_path / name,
        )

    assert COLOUR.search(on_a_terminal(*arguments("colour")))
    assert not COLOUR.search(on_a_terminal(*arguments("plain"), NO_COLOR="1"))
    piped = vakra(*arguments("piped"))
    assert "\x1b" not in piped.stdout + piped.stderr


def test_a_reader_that_stops_early_causes_no_error_text(stored_suite):
    command = [*VAKRA, "tools", "--suite", stored_suite, "--capability_id", "2", "--domain", "ferries"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
