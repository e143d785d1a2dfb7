"""Finds `vakra` commands in text, and reads them as the command line would without running them."""

import itertools
import re
import shlex

from vakra_engine.cli.main import load_command
from vakra_engine.cli.spelling import respell


def commands_in(text):
    for line in re.findall(
        r"^\s*(?:\$ )?(?:\.venv/bin/)?vakra ([a-z].*)$", text.replace("\\\n", " "), re.MULTILINE
    ):
        words = shlex.split(re.sub(r"\[(--.*?)\]", r"\1", line), comments=True)
        yield list(itertools.takewhile(lambda word: word not in ("|", ">", "&&"), words))


def parse(words):
    """Raises on an unknown command or flag, or a flag without its value."""
    command = load_command(words[0])
    context = command.context_class(command)
    _, left_over, _ = command.make_parser(context).parse_args(respell(words[1:], command.params))
    assert left_over == [], words
