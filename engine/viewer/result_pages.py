"""The page that shows one result whole: by rows or as raw text, a page at a time, or as a download."""

import json
from typing import NamedTuple

from vakra_engine._core.table import Table
from vakra_engine.agents.shortening import MAX_RESULT_CHARS, shorten
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.scoring.gold import prepare_gold
from vakra_engine.scoring.observed_values import rows_in_response
from vakra_engine.store.records import Step
from vakra_engine.tool_runtime.protocol import Reply
from vakra_engine.viewer.chains import gives_again, locate
from vakra_engine.viewer.query import NotFound, UrlQuery, choice, number, pages, url
from vakra_engine.viewer.rendering import render
from vakra_engine.viewer.results import MAX_PARSED, ROWS_ON_A_PAGE, kept_text, rows_of_table, rows_of_text
from vakra_engine.viewer.site import Site
from vakra_engine.viewer.trajectory_pages import read_trajectory

CHARACTERS_ON_A_PAGE = 50_000
MAX_DOWNLOAD_CHARACTERS = 1_000_000_000
MAX_DOWNLOAD_CELLS = 20_000_000


class WholeResult(NamedTuple):
    name: str  # of the tool
    reply: Reply
    seen: str | None  # the response as an agent has it; None for gold's
    notice: str = ""

    @property
    def table(self) -> Table | None:
        """The rows behind a handle, or those of a reply that is too long to parse."""
        if self.reply.handle:
            return self.reply.value if isinstance(self.reply.value, Table) else None
        return self.reply.columns() if self.reply.length() > MAX_PARSED else None


def result(site: Site, query: UrlQuery) -> str:
    found = _find(site, query)
    reply, table, length = found.reply, found.table, found.reply.length()
    start = (max(1, number(query, "page", 1)) - 1) * ROWS_ON_A_PAGE
    shown = None
    if choice(query, "view", ("rows", "raw")) == "rows" and not reply.failed:
        shown = (
            rows_of_text(reply.head(MAX_PARSED + 1), start) if table is None else rows_of_table(table, start)
        )
    paged = pages(query, ROWS_ON_A_PAGE, shown.size) if shown else pages(query, CHARACTERS_ON_A_PAGE, length)
    start, seen, text = paged.rows.start, None, ""
    if found.seen is not None and shown:
        rows = rows_in_response(reply, found.seen) if reply.value is not None else None
        seen = shown.size if rows is None else min(rows, shown.size)
    elif found.seen is not None:
        seen = len(kept_text(found.seen)[0])
    if not shown:
        text = reply.head(paged.rows.stop)[start:]
    path = "/trajectory" if query.get("side") else "/explorer"
    return render(
        "result",
        query=query,
        found=found,
        shown=shown,
        text=text,
        start=start,
        seen=seen,
        pages=paged,
        back=url(path, query, step=None, side=None, view=None, page=None),
    )


def download(site: Site, query: UrlQuery) -> str:
    """A reply's whole text, or the rows behind a handle as JSON."""
    found = _find(site, query)
    table = found.table if found.reply.handle else None
    if table is None and found.reply.length() <= MAX_DOWNLOAD_CHARACTERS:
        return found.reply.head(MAX_DOWNLOAD_CHARACTERS)
    if table is None or len(table) * len(table.names) > MAX_DOWNLOAD_CELLS:
        raise VakraError("This result is too large to download.", "Filter it in the explorer first.")
    rows = zip(*(column.to_list() for column in table.columns), strict=True)
    return json.dumps([dict(zip(table.names, row, strict=True)) for row in rows], default=repr)


def _find(site: Site, query: UrlQuery) -> WholeResult:
    """The result that an address names: of the explorer's chain, or of a run's agent or gold."""
    at = number(query, "step")
    if not query.get("side"):
        return _of_chain(site, query, at)
    is_gold = choice(query, "side", ("agent", "gold")) == "gold"
    run = site.runs.run(query.get("run", ""))
    view = read_trajectory(run, query)
    steps = view.gold_steps if is_gold else view.trajectory.steps
    if not 0 < at <= len(steps):
        raise NotFound("This trajectory has no such step.", "Open the trajectory, and choose one.")
    step = steps[at - 1]
    stored = WholeResult(
        step.name, Reply(step.response, failed=step.failed), None if is_gold else step.response
    )
    if not is_gold and not _has_more(step):
        return stored
    try:
        if problem := site.change_since(run.info, view.trajectory.key):
            raise VakraError(problem)
        reply = _of_gold(site, query, at) if is_gold else _of_chain(site, query, at).reply
        if not gives_again(reply, step):
            raise VakraError("Its call no longer gives the same result.")
    except VakraError as error:
        return stored._replace(notice=f"This is only what the run stored of the result. {error}")
    return stored._replace(reply=reply)


def _has_more(step: Step) -> bool:
    return kept_text(step.response)[1] or step.response.startswith('{"handle": ')


def _of_chain(site: Site, query: UrlQuery, at: int) -> WholeResult:
    """Step 0 is the starting table."""
    place = locate(site, query)
    opened, calls = place.open(), place.calls(query)
    reply = place.replay(opened, calls[:at])[-1] if 0 < at <= len(calls) else None if at else opened.opening
    if reply is None:
        raise NotFound("This chain has no such step.", "Go back to the explorer, and choose one.")
    seen = shorten(reply.head(MAX_RESULT_CHARS + 1), MAX_RESULT_CHARS, reply.length())
    return WholeResult(calls[at - 1].name if at else "get_data", reply, seen)


def _of_gold(site: Site, query: UrlQuery, at: int) -> Reply:
    place = locate(site, query)
    gold = place.toolbox.suite.gold(place.task.key) if place.task else None
    if place.task is None or gold is None:
        raise VakraError("The suite has no gold for this task.")
    opened = place.toolbox.open_task(place.task)
    replies = prepare_gold(place.toolbox, place.task, gold.last, opened).run(opened.session.call).replies
    if at > len(replies):
        raise VakraError("Gold has changed.")
    return replies[at - 1]
