"""Drafts one domain's candidate tasks, and with them its catalog and its documents."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle, pairwise, product
from random import Random

from sqlglot import exp

from vakra_engine.data.documents import Document
from vakra_engine.data.records import Family
from vakra_engine.forge.direct_sql import DirectSql, Rows, is_volatile, same_rows
from vakra_engine.forge.drafts import Draft, DraftCall, DraftTurn, check_wording
from vakra_engine.forge.questions.dialogues import PLANS, DialoguePlan, Dialogues
from vakra_engine.forge.questions.distractors import Topic
from vakra_engine.forge.questions.hops import Hop, draw_walk, nested_sql, walk_question
from vakra_engine.forge.questions.passage_facts import PassageFacts
from vakra_engine.forge.questions.phrases import joined
from vakra_engine.forge.questions.query import Ask, Condition, Query, to_sql
from vakra_engine.forge.questions.sampler import Sampler
from vakra_engine.forge.questions.single import CHAIN_ASKS, ENDPOINT_ASKS, LONG_CHAIN_ASKS, draw_query
from vakra_engine.forge.questions.withheld import choose_withheld, without
from vakra_engine.forge.questions.wording import question
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.records import Schema
from vakra_engine.forge.schema.words import plain_words, plural
from vakra_engine.forge.settings import DomainReport, Tally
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
_PATIENCE = 24  # recipes that may fail in a row before the data counts as used up

Recipe = Callable[[], tuple[Draft, object]]  # gives a draft, and what it means apart from its wording


@contextmanager
def counting(tally: Tally) -> Iterator[None]:
    """Counts a rejection, and carries on after the block."""
    try:
        yield
    except Rejected as rejected:
        tally.reject(rejected.reason)


class Drafter:
    def __init__(self, report: DomainReport, schema: Schema, reference: DirectSql, seed: int) -> None:
        self.report = report
        self.catalog = CatalogBuilder()
        self.drafts: list[Draft] = []
        self.documents: list[Document] = []
        self.topic = _topic(report.domain, schema)
        self._schema = schema
        self._reference = reference
        self._seed = seed
        self._endpoints = QueryEndpoints(self.catalog, schema)
        self._meanings: set[object] = set()

    def draft_pairs(self, pairs: Sequence[Pair], reference: DirectSql) -> None:
        """`reference` has no added indexes, since they could change what a pair's SQL returns."""
        rng = self._rng("pairs")
        for pair in pairs if self.report.from_pairs else ():
            try:
                tree, rows = self._solve(pair, reference)
            except Rejected as rejected:
                for tally in self.report.from_pairs.values():
                    tally.reject(rejected.reason)
                continue
            for capability, tally in self.report.from_pairs.items():
                with counting(tally):
                    self._keep(
                        self._from_pair(pair, capability, tree, rows, rng), (capability, pair.question)
                    )

    def generate(
        self, wanted: Mapping[int, int], pairs: Sequence[Pair], passages: Sequence[SourcePassage]
    ) -> None:
        withheld = (
            choose_withheld(self._schema, [pair.sql for pair in pairs], self._rng("withheld"))
            if wanted[4]
            else {}
        )
        served = without(self._schema, withheld)
        samplers = {
            c: Sampler(served if c > 1 else self._schema, self._reference, self._rng(c)) for c in wanted
        }
        usual = partial(self._chain_draft, samplers[1], CHAIN_ASKS, (0, 1, 1, 1, 2, 2, 2, 3, 3))
        long = partial(self._chain_draft, samplers[1], LONG_CHAIN_ASKS, (4,))
        self._fill(1, wanted[1], [usual, long, *[usual] * 6])
        self._fill(2, wanted[2], [partial(self._endpoint_draft, samplers[2])])
        self._fill(3, wanted[3], [partial(self._walk_draft, samplers[3], length) for length in _WALK_LENGTHS])
        if wanted[4]:
            library = PassageFacts(samplers[4], passages, withheld)
            self.documents, self.report.facts = library.documents, len(library.found) + len(library.clues)
            self.report.withheld = [
                f"{table}: {field.noun}" for table in withheld for field in withheld[table]
            ]
            dialogues = Dialogues(samplers[4], library, self._endpoints.call, self.report.domain, self.topic)
            self._fill(
                4,
                wanted[4] if self.documents else 0,
                [partial(self._dialogue_draft, dialogues, plan) for plan in PLANS],
            )
        self._endpoints.add_near_misses(
            max(CATALOG_SIZE, len(self.catalog) * 5 // 4), self._rng("near-misses")
        )

        # The catalog has grown since the walks were drafted, and may now hold shortcuts.
        drafted, self.drafts = self.drafts, []
        for draft in drafted:
            with counting(self.report.generated[3]):
                self._check_hops(draft.hops)
                self.drafts.append(draft)

    def _check_hops(self, hops: Sequence[Hop]) -> None:
        """Rejects a walk if some endpoint gives a hop's answer without the answer before it."""
        known = [(c.field, c.test, c.values) for hop in hops[:1] for c in hop.query.conditions]
        for before, hop in pairwise(hops):
            for rival in self._endpoints.rivals(hop.query):
                choices = [
                    [
                        Condition(c.field, test, values)
                        for f, test, values in known
                        if (f.table, f.columns, test) == (c.field.table, c.field.columns, c.test)
                    ]
                    for c in rival.conditions
                ]
                for conditions in product(*choices):
                    shortcut = Query(rival.entity, rival.ask, rival.field, conditions)
                    if same_rows(self._reference.rows(to_sql(shortcut)), hop.rows):
                        raise Rejected("skippable_hop")
            if before.query.result:
                known.append((before.query.result, "is", (before.value,)))

    def _rng(self, purpose: object) -> Random:
        return Random(f"{self._seed}/{self.report.domain}/{purpose}")

    def _keep(self, draft: Draft, meaning: object) -> None:
        check_wording(draft)
        if meaning in self._meanings:
            raise Rejected("duplicate")
        self._meanings.add(meaning)
        self.drafts.append(draft)

    def _fill(self, capability: int, wanted: int, recipes: Sequence[Recipe]) -> None:
        """Takes the recipes in turn. It drafts a few too many, since the proof rejects some."""
        missing, fruitless, turns = wanted and wanted + wanted // 5 + 2, 0, cycle(recipes)
        while missing and fruitless < _PATIENCE:
            recipe = next(turns)
            if any(self._attempt(capability, recipe) for _ in range(_TRIES)):
                missing, fruitless = missing - 1, 0
            else:
                fruitless += 1

    def _attempt(self, capability: int, recipe: Recipe) -> bool:
        with counting(self.report.generated[capability]):
            self._keep(*recipe())
            return True
        return False

    def _chain_draft(
        self, sampler: Sampler, asks: Mapping[Ask, int], sizes: Sequence[int]
    ) -> tuple[Draft, object]:
        query = draw_query(sampler, asks, sizes)
        sampler.answer(query)
        sql = to_sql(query, split_names=True)
        rows = self._reference.answer(sql)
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
        moves = tuple(DraftCall(self._endpoints.call(hop.query), hop.rows) for hop in hops)
        turn = DraftTurn(walk_question(hops, sampler.rng), self._reference.answer(sql), moves)
        self._check_hops(hops)
        return Draft(3, (turn,), hops=tuple(hops)), sql

    def _dialogue_draft(self, dialogues: Dialogues, plan: DialoguePlan) -> tuple[Draft, object]:
        draft = dialogues.draw(plan)
        return draft, (repr([move.call for move in draft.last.moves]), draft.refused)

    def _solve(self, pair: Pair, reference: DirectSql) -> tuple[exp.Query, Rows]:
        rows = reference.answer(pair.sql)
        if is_volatile(pair.sql):
            raise Rejected("not_repeatable")
        tree = statements.parse(pair.sql, self._schema.tables)
        statements.check_untied(tree, rows, reference)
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


def _topic(domain: str, schema: Schema) -> Topic:
    entities = sorted((e for e in schema.entities.values() if e.noun), key=lambda entity: -len(entity.fields))
    nouns = list(dict.fromkeys(plural(entity.noun) for entity in entities))
    name = " ".join(plain_words(domain)).title()[:80]
    return Topic(name, joined(nouns[:8])[:900] or f"the {name} database")
