"""A tool session for a user's own program."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vakra_engine.data.errors import VakraError, suggest
from vakra_engine.data.rules import RULES, RulesName
from vakra_engine.data.suite import Suite
from vakra_engine.tool_runtime.protocol import ToolSession
from vakra_engine.tool_runtime.toolbox import Toolbox


@contextmanager
def open_tools(
    capability_id: int,
    domain: str,
    *,
    suite: Path | str | None = None,
    upstream: Path | str | None = None,
    split: str = "train",
    rules: RulesName = "corrected",
) -> Iterator[ToolSession]:
    """A fresh session of a domain's tools, as `vakra tools` lists them and `vakra replay` calls them."""
    if rules not in RULES:
        raise VakraError(f"Unknown rules {rules!r}.", suggest(rules, RULES))
    with Toolbox(Suite(suite, split, upstream), RULES[rules]) as toolbox:
        yield toolbox.session(capability_id, domain)
