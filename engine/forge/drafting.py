"""Drafts one domain's candidate tasks, and with them its catalog and its documents."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import cycle, pairwise, product
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from vakra_engine.data.documents import Document
from vakra_engine.data.records import Call
from vakra_engine.forge.direct_sql import Column, DirectSql, same_rows
from vakra_engine.forge.drafts import Draft, DraftCall, DraftTurn, check_wording
from vakra_engine.forge.own.drafting import OwnDrafter
from vakra_engine.forge.own.file import TasksFile
from vakra_engine.forge.questions.dialogues import PLANS, DialogueDrafter, DialoguePlan
from vakra_engine.forge.questions.distractors import DISTRACTORS, Topic
from vakra_engine.forge.questions.hops import Hop, draw_walk, nested_sql, walk_question
from vakra_engine.forge.questions.passage_facts import PassageFacts
from vakra_engine.forge.questions.phrases import joined
from vakra_engine.forge.questions.query import Ask, Condition, to_sql
from vakra_engine.forge.questions.sampler import Sampler
from vakra_engine.forge.questions.single_queries import CHAIN_ASKS, ENDPOINT_ASKS, LONG_CHAIN_ASKS, draw_query
from vakra_engine.forge.questions.withheld import Withheld, choose_withheld, fields_in, without_fields
from vakra_engine.forge.questions.wording import question
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.report import DomainReport, counting_rejections
from vakra_engine.forge.schema.records import Schema
from vakra_engine.forge.schema.words import plain_words, plural
from vakra_engine.forge.sources.pairs import Pair
from vakra_engine.forge.sources.passages import SourcePassage
from vakra_engine.forge.sql_tasks import SqlDrafter, chains
from vakra_engine.forge.tools import statements
from vakra_engine.forge.tools.catalog import CatalogBuilder
from vakra_engine.forge.tools.query_endpoints import QueryEndpoints
from vakra_engine.scoring.policy_rules import ColumnValues
from vakra_engine.tool_runtime.protocol import PREVIEW_ROWS

if TYPE_CHECKING:
    from vakra_engine.models import ModelSettings

CATALOG_SIZE = 130  # the mean of the published domains
# Nine in ten of the published multi-hop questions have two hops.
_WALK_LENGTHS = (*[2] * 7, 3, *[2] * 9, 4, 2, 2)
_PASSAGES_FOR_A_TASK = 3  # that a model is asked about, since many of its questions fail the checks
_TRIES = 8
_MAX_FAILURES_IN_A_ROW = 24  # of draft makers, after which the data counts as used up

DraftMaker = Callable[[], tuple[Draft, object]]  # gives a draft, and what it means apart from its wording


class Databases(NamedTuple):
    indexed: DirectSql  # for the thousands of queries of drafting
    unchanged: DirectSql  # for SQL that a person wrote, whose results an added index could change
    values: ColumnValues


class Drafter:
    """Collects a domain's drafts, with the endpoints and documents that they need."""

    def __init__(
        self,
        report: DomainReport,
        schema: Schema,
        databases: Databases,
        tasks_file: TasksFile,
        to_sqlite: Callable[[str], str],
        seed: int,
    ) -> None:
        self.report = report
        self.catalog = CatalogBuilder()
        self.drafts: list[Draft] = []
        self.documents: list[Document] = []
        self.topic = _topic(report.domain, schema)
        self._schema = schema
        self._database = databases.indexed
        self._seed = seed
        self._endpoints = QueryEndpoints(self.catalog, schema)
        self._meanings: set[object] = set()
        self._to_sqlite = to_sqlite
        self._read_by_pairs: set[Column] = set()
        self._sql = SqlDrafter(schema, databases.unchanged, self.catalog, self._rng("pairs"))
        self._retrievers = [f"query_{name}" for name in (report.domain, *(d.collection for d in DISTRACTORS))]
        self._own = OwnDrafter(
            tasks_file, schema, self._database, databases.values, self._endpoints, self._retrievers, to_sqlite
        )

    def draft_pairs(self, pairs: Sequence[Pair]) -> None:
        for number, pair in enumerate(pairs if self.report.from_pairs else (), start=1):
            try:
                sql = self._to_sqlite(pair.sql)
                self._read_by_pairs |= self._database.reads(sql)
                tree, rows = self._sql.run(sql)
            except Rejected as rejected:
                for capability in self.report.from_pairs:
                    self.report.reject_pair(number, capability, pair.question, rejected)
                continue
            for capability in self.report.from_pairs:
                try:
                    draft = self._sql.draft(pair.question, capability, tree, rows)
                    self._keep(replace(draft, origin="pair", pair_number=number), (capability, pair.question))
                except Rejected as rejected:
                    self.report.reject_pair(number, capability, pair.question, rejected)

    def generate(self, wanted: Mapping[int, int], passages: Sequence[SourcePassage]) -> None:
        self.documents = [passage.document for passage in passages]
        needed = self._own.needed_columns() | self._read_by_pairs
        withheld = choose_withheld(self._schema, needed, self._rng("withheld")) if wanted[4] else {}
        served = without_fields(self._schema, withheld)
        served = without_fields(served, fields_in(served, self._own.replaced_columns()))
        self._own.add_endpoints(served)
        samplers = {
            c: Sampler(served if c > 1 else self._schema, self._database, self._rng(c)) for c in wanted
        }
        usual = partial(self._chain_draft, samplers[1], CHAIN_ASKS, (0, 1, 1, 1, 2, 2, 2, 3, 3))
        long = partial(self._chain_draft, samplers[1], LONG_CHAIN_ASKS, (4,))
        self._fill(1, wanted[1], [usual, long, *[usual] * 6])
        self._fill(2, wanted[2], [partial(self._endpoint_draft, samplers[2])])
        self._fill(3, wanted[3], [partial(self._walk_draft, samplers[3], len(self.drafts))])
        if wanted[4]:
            self._generate_dialogues(wanted[4], samplers[4], passages, withheld)
        size = max(CATALOG_SIZE, len(self.catalog) * 5 // 4)
        self._endpoints.add_near_misses(size, self._rng("near-misses"))

        # The catalog has grown since the walks were drafted, and may now hold shortcuts.
        drafted, self.drafts = self.drafts, []
        for draft in drafted:
            with counting_rejections(self.report.generated[3]):
                self._check_hops(draft.hops)
                self.drafts.append(draft)

    def draft_from_passages(
        self, passages: Sequence[SourcePassage], wanted: int, model: "ModelSettings"
    ) -> None:
        from vakra_engine.forge.questions.model_questions import write_questions

        tally, count, rng = self.report.from_passages, _PASSAGES_FOR_A_TASK * wanted, self._rng("passages")
        for asked, answer, passage in write_questions(
            passages, count, model, self._schema, self._database, tally, rng
        ):
            search = DraftCall(Call(self._retrievers[0], {"question": asked}), [[answer]], (passage,))
            with counting_rejections(tally):
                self._keep(
                    Draft(4, (DraftTurn(asked, search.rows, (search,)),), origin="passage"), asked.casefold()
                )

    def draft_own(self, capabilities: Collection[int]) -> None:
        """Drafts the team's tasks and its policies'. This comes last, as rules need the whole catalog."""
        sampler = Sampler(self._schema, self._database, self._rng("policies"))
        self.drafts += self._own.drafts(self._sql, sampler, self.documents, capabilities)

    def _generate_dialogues(
        self, wanted: int, sampler: Sampler, passages: Sequence[SourcePassage], withheld: Withheld
    ) -> None:
        facts = PassageFacts(sampler, passages, withheld)
        self.documents, self.report.facts = facts.documents, len(facts.found) + len(facts.descriptions)
        self.report.withheld = [f"{table}: {field.noun}" for table in withheld for field in withheld[table]]
        if self.documents:
            dialogues = DialogueDrafter(sampler, facts, self._endpoints, self.report.domain, self.topic)
            self._fill(4, wanted, [partial(self._dialogue_draft, dialogues, plan) for plan in PLANS])

    def _check_hops(self, hops: Sequence[Hop]) -> None:
        """Rejects a walk if some endpoint gives a hop's answer without the answer before it."""
        known = [condition for hop in hops[:1] for condition in hop.query.conditions]
        for before, hop in pairwise(hops):
            for other in self._endpoints.with_same_target(hop.query):
                choices = [_filled_from(known, condition) for condition in other.conditions]
                for conditions in product(*choices):
                    shortcut = replace(other, conditions=conditions)
                    if same_rows(self._database.rows(to_sql(shortcut)), hop.rows):
                        raise Rejected("skippable_hop")
            if before.query.result:
                known.append(Condition(before.query.result, "is", (before.value,)))

    def _rng(self, purpose: object) -> Random:
        return Random(f"{self._seed}/{self.report.domain}/{purpose}")

    def _keep(self, draft: Draft, meaning: object) -> None:
        check_wording(draft)
        self._own.check_allowed(draft)
        if meaning in self._meanings:
            raise Rejected("duplicate")
        self._meanings.add(meaning)
        self.drafts.append(draft)

    def _fill(self, capability: int, wanted: int, makers: Sequence[DraftMaker]) -> None:
        """Drafts `wanted` tasks with each maker in turn, and a few more, since the proof rejects some."""
        missing, failures, turns = wanted and wanted + wanted // 5 + 2, 0, cycle(makers)
        while missing and failures < _MAX_FAILURES_IN_A_ROW:
            make = next(turns)
            if any(self._attempt(capability, make) for _ in range(_TRIES)):
                missing, failures = missing - 1, 0
            else:
                failures += 1

    def _attempt(self, capability: int, make: DraftMaker) -> bool:
        with counting_rejections(self.report.generated[capability]):
            self._keep(*make())
            return True
        return False

    def _chain_draft(
        self, sampler: Sampler, asks: Mapping[Ask, int], sizes: Sequence[int]
    ) -> tuple[Draft, object]:
        query = draw_query(sampler, asks, sizes)
        sampler.answer(query)
        sql = to_sql(query, split_names=True)
        rows = self._database.answer(sql)
        if len(rows[0]) > 1 and len(rows) > PREVIEW_ROWS:
            raise Rejected("too_many_rows")
        ways = chains(statements.parse(sql, self._schema.tables), rows, self._schema, sampler.rng)
        return Draft(1, (DraftTurn(question(query, sampler.rng), rows),), ways, sql=sql), (1, sql)

    def _endpoint_draft(self, sampler: Sampler) -> tuple[Draft, object]:
        query = draw_query(sampler, ENDPOINT_ASKS, (0, 1, 1, 1, 1, 2, 2, 2, 2))
        rows = sampler.answer(query)
        turn = DraftTurn(question(query, sampler.rng), rows, (DraftCall(self._endpoints.call(query), rows),))
        return Draft(2, (turn,)), (2, to_sql(query))

    def _walk_draft(self, sampler: Sampler, drafted_before: int) -> tuple[Draft, object]:
        # The length follows the walks that were kept, so that long ones never make up for short ones.
        length = _WALK_LENGTHS[(len(self.drafts) - drafted_before) % len(_WALK_LENGTHS)]
        hops = draw_walk(sampler, length if sampler.rng.random() < 0.8 else 2)
        sql = nested_sql(hops)
        calls = tuple(DraftCall(self._endpoints.call(hop.query), hop.rows) for hop in hops)
        turn = DraftTurn(walk_question(hops, sampler.rng), self._database.answer(sql), calls)
        self._check_hops(hops)
        return Draft(3, (turn,), hops=tuple(hops)), sql

    def _dialogue_draft(self, dialogues: DialogueDrafter, plan: DialoguePlan) -> tuple[Draft, object]:
        draft = dialogues.draw(plan)
        return draft, (repr([step.call for step in draft.last.calls]), draft.refused)


def _filled_from(known: Sequence[Condition], wanted: Condition) -> list[Condition]:
    """`wanted`, with the values of each known condition that tests the same column in the same way."""
    alike = (c for c in known if (c.field.source, c.test) == (wanted.field.source, wanted.test))
    return [replace(wanted, values=condition.values) for condition in alike]


def _topic(domain: str, schema: Schema) -> Topic:
    entities = sorted((e for e in schema.entities.values() if e.noun), key=lambda entity: -len(entity.fields))
    nouns = list(dict.fromkeys(plural(entity.noun) for entity in entities))
    name = " ".join(plain_words(domain)).title()[:80]
    return Topic(name, joined(nouns[:8])[:900] or f"the {name} database")
