"""The pages that show the leaderboard, a run's charts and its list of tasks."""

from statistics import fmean
from typing import NamedTuple

from msgspec import to_builtins

from vakra_engine.data.helpers.cache import content_key
from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.records import CAPABILITIES
from vakra_engine.reports.faults import is_fault_free_version
from vakra_engine.reports.plot import trade_offs
from vakra_engine.reports.ranking import boards
from vakra_engine.store import queries
from vakra_engine.store.info import flattened
from vakra_engine.store.reader import RunReader
from vakra_engine.viewer import run_cache
from vakra_engine.viewer.query import UrlQuery, choice, number, pages
from vakra_engine.viewer.rendering import render
from vakra_engine.viewer.results import as_text
from vakra_engine.viewer.site import Site

TASKS_ON_A_PAGE = 50
MAX_SEARCH_CHARACTERS = 200


class PublishedScore(NamedTuple):
    model: str
    agent: str
    score: float
    by_capability: dict[int, float]


def leaderboard(site: Site, query: UrlQuery) -> str:
    entries, problems = site.runs.each(lambda run: (run, run_cache.standing(run)))
    runs = {standing.run: found for found, standing in entries}
    published = []
    if query.get("published"):
        try:
            published = _published(site)
        except VakraError as error:
            problems.append(error)
    return render(
        "leaderboard",
        query=query,
        revision=content_key(repr((problems, entries))),
        roots=site.runs.roots,
        runs=runs,
        boards=[(board, trade_offs(board.runs)) for board in boards(standing for _, standing in entries)],
        problems=problems,
        published=published,
    )


def run(site: Site, query: UrlQuery) -> str:
    chosen = site.runs.run(query.get("run", ""))
    faults = None
    if query.get("faults"):
        others, _ = site.runs.each(lambda other: other)
        faults = run_cache.faults(
            chosen, tuple(other for other in others if is_fault_free_version(chosen.info, other.info))
        )
    settings = {"created": chosen.info.created, "suite": chosen.info.suite, **chosen.info.versions}
    for record in (chosen.info.details, chosen.info.settings):
        given = flattened(to_builtins(record)).items()
        settings |= {name: as_text(value) for name, value in given if value not in (None, [])}
    return render("run", run=chosen, report=run_cache.report(chosen), faults=faults, settings=settings)


def tasks(site: Site, query: UrlQuery) -> str:
    chosen = site.runs.run(query.get("run", ""))
    filters = {name: query[name] for name in queries.FILTERS if query.get(name)}
    text = query.get("q", "")[:MAX_SEARCH_CHARACTERS]
    order = choice(query, "order", queries.ORDERS)
    with RunReader(chosen.folder) as reader:
        listing = queries.list_results(
            reader, filters, text=text, order=order, page=number(query, "page", 1), size=TASKS_ON_A_PAGE
        )
        domains = queries.domains(reader)
    return render(
        "tasks",
        run=chosen,
        query=query,
        filters=filters,
        is_scored=run_cache.standing(chosen).scored,
        text=text,
        order=order,
        orders=queries.ORDERS,
        rows=listing.rows,
        pages=pages(query, TASKS_ON_A_PAGE, listing.total),
        capabilities=sorted({capability_id for capability_id, _ in domains}),
        domains=sorted({domain for _, domain in domains}),
    )


def _published(site: Site) -> list[PublishedScore]:
    entries = []
    for entry in site.upstream().leaderboard:
        scores = {
            number: (entry.scores.get(kind.leaderboard_key) or 0) / 100
            for number, kind in CAPABILITIES.items()
        }
        entries.append(PublishedScore(entry.model, entry.agent, fmean(scores.values()), scores))
    return sorted(entries, key=lambda entry: -entry.score)
