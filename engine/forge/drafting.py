"""Drafts one domain's candidate tasks, and with them its catalog and its documents."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle, pairwise, product
from random import Random

from msgspec.structs import replace
from sqlglot import exp

from vakra_engine.data.documents import Document
from vakra_engine.data.records import Family
from vakra_engine.forge.direct_sql import DirectSql, Rows, is_volatile, same_rows
from vakra_engine.forge.drafts import Draft, DraftCall, DraftTurn, check_wording
from vakra_engine.forge.questions.dialogues import PLANS, DialogueDrafter, DialoguePlan
from vakra_engine.forge.questions.distractors import Topic
from vakra_engine.forge.questions.hops import Hop, draw_walk, nested_sql, walk_question
from vakra_engine.forge.questions.passage_facts import PassageFacts
from vakra_engine.forge.questions.phrases import joined
from vakra_engine.forge.questions.query import Ask, Condition, to_sql
from vakra_engine.forge.questions.sampler import Sampler
from vakra_engine.forge.questions.single_queries import CHAIN_ASKS, ENDPOINT_ASKS, LONG_CHAIN_ASKS, draw_query
from vakra_engine.forge.questions.withheld import Withheld, choose_withheld, without_fields
from vakra_engine.forge.questions.wording import question
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.report import DomainReport, Tally
from vakra_engine.forge.schema.records import Schema
from vakra_engine.forge.schema.words import plain_words, plural
from vakra_engine.forge.sources.pairs import Pair
from vakra_engine.forge.sources.passages import SourcePassage
from vakra_engine.forge.tools import statements
from vakra_engine.forge.tools.catalog import CatalogBuilder
from vakra_engine.forge.tools.chains import Chain, translate
from vakra_engine.forge.tools.pair_endpoints import endpoint_call
from vakra_engine.forge.tools.query_endpoints import QueryEndpoints

CATALOG_SIZE = 130  # the mean of the published domains
_PREVIEWED_VALUES = 3
_WALK_LENGTHS = (2, 3, 2, 4, 3, 5)
_TRIES = 8
_MAX_FAILURES_IN_A_ROW = 24  # of draft makers, after which the data counts as used up

DraftMaker = Callable[[], tuple[Draft, object]]  # gives a draft, and what it means apart from its wording


@contextmanager
def counting_rejections(tally: Tally) -> Iterator[None]:
    """Counts a `Rejected` that the block raises, and carries on after the block."""
    try:
        yield
    except Rejected as rejected:
        tally.reject(rejected.reason)


class Drafter:
    """Collects a domain's drafts, with the endpoints and documents that they need."""

    def __init__(self, report: DomainReport, schema: Schema, database: DirectSql, seed: int) -> None:
        self.report = report
        self.catalog = CatalogBuilder()
        self.drafts: list[Draft] = []
        self.documents: list[Document] = []
        self.topic = _topic(report.domain, schema)
        self._schema = schema
        self._database = database
        self._seed = seed
        self._endpoints = QueryEndpoints(self.catalog, schema)
        self._meanings: set[object] = set()

    def draft_pairs(self, pairs: Sequence[Pair], database: DirectSql) -> None:
        """Drafts tasks from the user's pairs. `database` has no added indexes, which could change results."""
        rng = self._rng("pairs")
        for pair in pairs if self.report.from_pairs else ():
            try:
                tree, rows = self._run_pair(pair, database)
            except Rejected as rejected:
                for tally in self.report.from_pairs.values():
                    tally.reject(rejected.reason)
                continue
            for capability, tally in self.report.from_pairs.items():
                with counting_rejections(tally):
                    draft = self._from_pair(pair, capability, tree, rows, rng)
                    self._keep(draft, (capability, pair.question))

    def generate(
        self, wanted: Mapping[int, int], pairs: Sequence[Pair], passages: Sequence[SourcePassage]
    ) -> None:
        pair_sql = [pair.sql for pair in pairs]
        withheld = choose_withheld(self._schema, pair_sql, self._rng("withheld")) if wanted[4] else {}
        served = without_fields(self._schema, withheld)
        samplers = {
            c: Sampler(served if c > 1 else self._schema, self._database, self._rng(c)) for c in wanted
        }
        usual = partial(self._chain_draft, samplers[1], CHAIN_ASKS, (0, 1, 1, 1, 2, 2, 2, 3, 3))
        long = partial(self._chain_draft, samplers[1], LONG_CHAIN_ASKS, (4,))
        self._fill(1, wanted[1], [usual, long, *[usual] * 6])
        self._fill(2, wanted[2], [partial(self._endpoint_draft, samplers[2])])
        self._fill(3, wanted[3], [partial(self._walk_draft, samplers[3], length) for length in _WALK_LENGTHS])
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
        if len(rows[0]) > 1 and len(rows) > _PREVIEWED_VALUES:
            raise Rejected("too_many_rows")
        chains = self._chains(statements.parse(sql, self._schema.tables), rows, sampler.rng)
        return Draft(1, (DraftTurn(question(query, sampler.rng), rows),), chains), (1, sql)

    def _endpoint_draft(self, sampler: Sampler) -> tuple[Draft, object]:
        query = draw_query(sampler, ENDPOINT_ASKS, (0, 1, 1, 1, 1, 2, 2, 2, 2))
        rows = sampler.answer(query)
        turn = DraftTurn(question(query, sampler.rng), rows, (DraftCall(self._endpoints.call(query), rows),))
        return Draft(2, (turn,)), (2, to_sql(query))

    def _walk_draft(self, sampler: Sampler, length: int) -> tuple[Draft, object]:
        hops = draw_walk(sampler, length)
        sql = nested_sql(hops)
        calls = tuple(DraftCall(self._endpoints.call(hop.query), hop.rows) for hop in hops)
        turn = DraftTurn(walk_question(hops, sampler.rng), self._database.answer(sql), calls)
        self._check_hops(hops)
        return Draft(3, (turn,), hops=tuple(hops)), sql

    def _dialogue_draft(self, dialogues: DialogueDrafter, plan: DialoguePlan) -> tuple[Draft, object]:
        draft = dialogues.draw(plan)
        return draft, (repr([step.call for step in draft.last.calls]), draft.refused)

    def _run_pair(self, pair: Pair, database: DirectSql) -> tuple[exp.Query, Rows]:
        rows = database.answer(pair.sql)
        if is_volatile(pair.sql):
            raise Rejected("not_repeatable")
        tree = statements.parse(pair.sql, self._schema.tables)
        statements.check_untied(tree, rows, database)
        return tree, rows

    def _from_pair(self, pair: Pair, capability: int, tree: exp.Query, rows: Rows, rng: Random) -> Draft:
        if capability == 1:
            return Draft(1, (DraftTurn(pair.question, rows),), self._chains(tree, rows, rng), from_pair=True)
        call = endpoint_call(tree, len(rows[0]), self._schema.tables, self.catalog)
        return Draft(2, (DraftTurn(pair.question, rows, (DraftCall(call, rows),)),), from_pair=True)

    def _chains(self, tree: exp.Query, rows: Rows, rng: Random) -> tuple[Chain, ...]:
        # The slot-filling tools show only three values of a result, so longer answers need the getters.
        families: list[Family] = ["selection"]
        if len(rows) <= _PREVIEWED_VALUES:
            families.insert(rng.random() < 0.3, "slot_filling")
        chains, rejected = [], Rejected("not_translatable")
        for family in families:
            try:
                chains.append(translate(tree, self._schema.tables, family))
            except Rejected as reason:
                rejected = reason
        if not chains:
            raise rejected
        return tuple(chains)


def _filled_from(known: Sequence[Condition], wanted: Condition) -> list[Condition]:
    """`wanted`, with the values of each known condition that tests the same column in the same way."""
    alike = (c for c in known if (c.field.source, c.test) == (wanted.field.source, wanted.test))
    return [replace(wanted, values=condition.values) for condition in alike]


def _topic(domain: str, schema: Schema) -> Topic:
    entities = sorted((e for e in schema.entities.values() if e.noun), key=lambda entity: -len(entity.fields))
    nouns = list(dict.fromkeys(plural(entity.noun) for entity in entities))
    name = " ".join(plain_words(domain)).title()[:80]
    return Topic(name, joined(nouns[:8])[:900] or f"the {name} database")
