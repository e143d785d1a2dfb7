"""`query_<collection>` tools: a domain's documents, beside distractor collections."""

import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from anyio import to_thread

from vakra_engine.data.catalog.records import Parameter
from vakra_engine.data.documents import FOLDER, SETTINGS_FILE, read_retriever_settings
from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.records import StartingTable
from vakra_engine.data.rules import CORRECTED, Rules
from vakra_engine.data.suite import Suite
from vakra_engine.retrieval.batching import Batcher
from vakra_engine.retrieval.documents import Collections, Hit, Progress
from vakra_engine.tool_runtime.endpoints.arguments import schema_violation
from vakra_engine.tool_runtime.endpoints.replies import failure, http_failure
from vakra_engine.tool_runtime.protocol import Reply, Tool, refusal

if TYPE_CHECKING:
    from vakra_engine.data.upstream import Upstream

DEFAULT_RESULTS = 10
MAX_RESULTS = 10_000
PROGRESS_INTERVAL_S = 10.0

_PARAMETERS = (Parameter("question"), Parameter("n_results", "integer", default=DEFAULT_RESULTS))
_SCHEMA = {
    "type": "object",
    "properties": {
        "question": {"type": "string", "title": "Question"},
        "n_results": {"type": "integer", "title": "N Results", "default": DEFAULT_RESULTS},
    },
    "required": ["question"],
}
_log = logging.getLogger(__name__)


class _Retriever:
    def __init__(self, collection: str, description: str, documents: Collections) -> None:
        self.collection = collection
        self.tool = Tool(f"query_{collection}", description, _SCHEMA, "retriever")
        self._documents = documents
        self.batcher = Batcher(self.answer_all)

    def answer_all(self, calls: Sequence[Mapping[str, Any]]) -> list[Reply]:
        requests = [(call["question"], int(call.get("n_results", DEFAULT_RESULTS))) for call in calls]
        collection = self._documents.open(self.collection, _progress_lines(_log.warning, at_start=False))
        return [_reply(hits) for hits in collection.search(requests)]


class RetrieverSession:
    """Calls a domain's retrievers by name. They keep no state, so all its trajectories share one session.

    A fault of the set-up, such as a missing embedder, raises `VakraError`: it is not the agent's.
    """

    def __init__(self, retrievers: Sequence[_Retriever]) -> None:
        self._retrievers = {retriever.tool.name: retriever for retriever in retrievers}
        self.tools = tuple(retriever.tool for retriever in retrievers)

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        return self._rejection(name, arguments) or self._retrievers[name].answer_all([arguments])[0]

    async def acall(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        return self._rejection(name, arguments) or await self._retrievers[name].batcher.ask(arguments)

    def _rejection(self, name: str, arguments: Mapping[str, Any]) -> Reply | None:
        if name not in self._retrievers:
            return refusal(f"Tool '{name}' not found")
        if violation := schema_violation(_PARAMETERS, arguments):
            return refusal(f"Input validation error: {violation}")
        count = arguments.get("n_results", DEFAULT_RESULTS)
        if count < 1:
            return http_failure(500, f"http://localhost:8001/{self._retrievers[name].collection}/query")
        if count > MAX_RESULTS:
            return failure(f"n_results is limited to {MAX_RESULTS}")
        return None


class RetrieverTools:
    """The `ToolSource` of retrievers. The suite's `documents/retrievers.json` comes before upstream's."""

    def __init__(self, suite: Suite, rules: Rules, upstream: "Upstream | None" = None) -> None:
        self._root = suite.root
        self._upstream = upstream
        self._settings = read_retriever_settings(suite.root)
        self._documents = Collections(suite.root, self._settings.embedder)
        self._sessions: dict[str, RetrieverSession] = {}
        self._check_settings()

    def session(self, domain: str, start: StartingTable | None = None) -> RetrieverSession:
        if domain not in self._sessions:
            names = self._collections(domain)
            retrievers = [_Retriever(name, self._description(name), self._documents) for name in names]
            self._sessions.setdefault(domain, RetrieverSession(retrievers))
        return self._sessions[domain]

    def is_loaded(self, domain: str, start: StartingTable | None = None) -> bool:
        return domain in self._sessions

    def prepare(self, domain: str, on_progress: Progress | None = None) -> bool:
        """Build every index that the domain sees. False if it has no documents."""
        collections = self._collections(domain)
        for name in collections:
            self._documents.open(name, on_progress)
        if collections and (absent := sorted(set(self._distractors(domain)) - set(collections))):
            _log.warning("Domain %r runs without its distractor collections %s.", domain, ", ".join(absent))
        return bool(collections)

    def close(self) -> None:
        self._documents.close()

    def _collections(self, domain: str) -> list[str]:
        names = self._documents.names
        if domain.casefold() not in map(str.casefold, names):
            return []
        seen = {name.casefold() for name in (domain, *self._distractors(domain))}
        return [name for name in names if name.casefold() in seen]

    def _distractors(self, domain: str) -> Sequence[str]:
        if domain in self._settings.distractors:
            return self._settings.distractors[domain]
        return self._upstream.distractors.get(domain, ()) if self._upstream else ()

    def _description(self, collection: str) -> str:
        return (
            self._settings.descriptions.get(collection)
            or (self._upstream and self._upstream.retriever_descriptions.get(collection))
            or f"Searches the {collection} documents, and returns the passages nearest to a question."
        )

    def _check_settings(self) -> None:
        distractors, known = self._settings.distractors, self._documents.names
        named = {*self._settings.descriptions, *distractors}.union(*distractors.values())
        if unknown := sorted(named.difference(known)):
            raise VakraError(
                f"{self._root / FOLDER / SETTINGS_FILE} names {unknown[0]!r}, which has no documents.",
                suggest(unknown[0], known),
            )


async def index_documents(suite: Suite, domains: Iterable[str], say: Callable[[str], None]) -> list[str]:
    """Build the domains' indexes ahead of their tasks, and return the domains without documents.

    `say` is given lines of progress, on another thread. Cancelling stops the work.
    """
    progress = _progress_lines(say, at_start=True)
    with closing(await to_thread.run_sync(RetrieverTools, suite, CORRECTED, suite.upstream)) as tools:
        return await to_thread.run_sync(
            lambda: [domain for domain in domains if not tools.prepare(domain, progress)],
            abandon_on_cancel=True,
        )


def _progress_lines(say: Callable[[str], None], *, at_start: bool) -> Progress:
    said_at = 0.0

    def report(collection: str, done: int, total: int) -> None:
        nonlocal said_at
        due = done > 0 and time.monotonic() - said_at >= PROGRESS_INTERVAL_S
        if due or not done:
            said_at = time.monotonic()
        if due or (at_start and not done):
            say(f"Indexing the documents of {collection}, once for all runs: {done:,}/{total:,}")

    return report


def _reply(hits: Sequence[Hit]) -> Reply:
    results = [
        {"id": passage.id, "text": passage.text, "distance": distance, "metadata": passage.metadata}
        for passage, distance in hits
    ]
    value = {"results": results}
    return Reply(json.dumps(value, indent=2), value=value)
