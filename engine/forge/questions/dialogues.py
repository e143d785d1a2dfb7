"""Draws capability 4 dialogues: turns about one subject, answered by endpoints, documents or both."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from vakra_engine.data.records import Call
from vakra_engine.forge.drafts import Draft, DraftCall, DraftTurn
from vakra_engine.forge.questions import phrases
from vakra_engine.forge.questions.distractors import DISTRACTORS, Topic
from vakra_engine.forge.questions.facts import Fact
from vakra_engine.forge.questions.hops import Hop, describing, queries_from
from vakra_engine.forge.questions.passage_facts import PassageFacts
from vakra_engine.forge.questions.policies import Source, policy
from vakra_engine.forge.questions.query import Query
from vakra_engine.forge.questions.sampler import Sampler
from vakra_engine.forge.questions.wording import question
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.records import Entity


class DialoguePlan(NamedTuple):
    needs: Source | Literal["both"]
    forbids: Source | None = None
    scope: Literal["always", "own topic", "other topic"] = "always"

    @property
    def forbidden(self) -> Source | None:
        return None if self.scope == "other topic" else self.forbids


# In this order, even a few dialogues cover every form of policy, obeyed and refused.
PLANS = (
    DialoguePlan("both"),
    DialoguePlan("documents", "endpoints"),
    DialoguePlan("documents", "documents"),
    DialoguePlan("endpoints", "documents", "own topic"),
    DialoguePlan("both", "endpoints", "other topic"),
    DialoguePlan("endpoints", "endpoints", "own topic"),
    DialoguePlan("documents"),
    DialoguePlan("endpoints", "documents"),
    DialoguePlan("both"),
    DialoguePlan("endpoints"),
    DialoguePlan("both", "documents", "own topic"),
    DialoguePlan("documents", "documents", "other topic"),
    DialoguePlan("both"),
    DialoguePlan("endpoints", "endpoints"),
    DialoguePlan("documents", "endpoints", "own topic"),
    DialoguePlan("endpoints", "endpoints", "other topic"),
)


class _Subject(NamedTuple):
    name: str
    entity: Entity | None

    @property
    def named(self) -> str:
        if self.entity and self.entity.label:
            return phrases.named(self.entity.noun, self.entity.label, self.name)
        return f'"{self.name}"'


class Dialogues:
    """`call` gives the endpoint call for a query."""

    def __init__(
        self,
        sampler: Sampler,
        library: PassageFacts,
        call: Callable[[Query], Call],
        domain: str,
        topic: Topic,
    ) -> None:
        self._sampler = sampler
        self._rng = sampler.rng
        self._library = library
        self._call = call
        self._retriever = f"query_{domain}"
        self._topic = topic

    def draw(self, plan: DialoguePlan) -> Draft:
        if plan.needs == "endpoints":
            turns = self._endpoint_last(plan)
        elif self._rng.random() < min(0.3 if self._library.found else 0.6, len(self._library.clues) / 10):
            turns = self._from_clue(plan)
        elif plan.needs == "documents":
            turns = self._document_last(plan)
        elif self._library.leading_on and self._rng.random() < 0.4:
            turns = self._document_then_endpoint(plan)
        else:
            turns = self._endpoint_then_document(plan)
        refused = plan.forbidden is not None and plan.needs in ("both", plan.forbidden)
        return Draft(4, tuple(turns), policy=self._policy(plan), refused=refused)

    def _policy(self, plan: DialoguePlan) -> str:
        others = [other.topic for other in DISTRACTORS if other.topic.name != self._topic.name]
        topics = {"always": None, "own topic": self._topic, "other topic": self._rng.choice(others)}
        return policy(plan.forbids, topics[plan.scope], self._rng) if plan.forbids else ""

    def _any_subject(self) -> _Subject:
        if self._rng.random() < 0.7 and (self._library.found or self._library.written):
            fact = self._library.draw_fact()
            if fact.entity:
                return _Subject(fact.subject, fact.entity)
        named = [e for e in self._sampler.schema.entities.values() if e.label and e.label.kind == "name"]
        if not named:
            raise Rejected("empty")
        entity = self._rng.choice(named)
        return _Subject(str(self._sampler.naming(entity).values[0]), entity)

    def _lead_in(
        self, subject: _Subject, plan: DialoguePlan, saved: Fact | None = None, *, hop: bool = True
    ) -> tuple[list[DraftTurn], str]:
        """Up to three earlier turns that keep to the policy, and how the next turn refers to the subject."""
        turns: list[DraftTurn] = []
        entity, phrase = subject.entity, subject.named
        if hop and entity and plan.forbidden != "endpoints" and self._rng.random() < 0.6:
            with suppress(Rejected):
                found = self._library.hop_to(entity, subject.name)
                turns.append(DraftTurn(question(found.query, self._rng), found.rows, (self._move(found),)))
                phrase = f"that {found.noun}"
        # After an answer that names another ferry, "that ferry" would no longer be clear.
        facts = [
            f for f in self._library.facts_about(*subject) if f != saved and f not in self._library.leading_on
        ]
        for source in self._rng.sample(("documents", "endpoints"), self._rng.choice((0, 1, 1, 2, 2, 2))):
            if source == plan.forbidden or not (facts if source == "documents" else entity):
                continue
            with suppress(Rejected):
                if source == "documents":
                    turns.append(self._fact_turn(self._rng.choice(facts), phrase))
                else:
                    turns.append(self._endpoint_turn(subject, phrase, lookup=True))
                if entity and phrase == subject.named:
                    phrase = f"that {entity.noun}"
        return turns, phrase

    def _move(self, hop: Hop) -> DraftCall:
        self._library.check_only_in_endpoints(hop.query, hop.rows)
        return DraftCall(self._call(hop.query), hop.rows)

    def _search(self, fact: Fact) -> DraftCall:
        self._library.check_only_in_documents(fact)
        asked = fact.wording.replace("{}", _Subject(fact.subject, fact.entity).named)
        return DraftCall(Call(self._retriever, {"question": asked}), [[fact.value]], fact.passage)

    def _fact_turn(self, fact: Fact, phrase: str) -> DraftTurn:
        return DraftTurn(fact.wording.replace("{}", phrase), [[fact.value]], (self._search(fact),))

    def _endpoint_turn(self, subject: _Subject, phrase: str, *, lookup: bool) -> DraftTurn:
        """A question about the subject. Unless it must be a `lookup`, it may be about things linked to it."""
        entity = subject.entity
        assert entity is not None and entity.label is not None
        queries = queries_from(self._sampler, entity.label, entity.noun, subject.name, final=True)
        if lookup:
            queries = [
                q
                for q in queries
                if q.ask == "value" and self._sampler.schema.named_by(q.subject) is not entity
            ]
        if not queries:
            raise Rejected("empty")
        query = self._rng.choice(queries)
        hop = Hop(query, self._sampler.answer(query))
        asked = query if phrase == subject.named else describing(query, phrase)
        return DraftTurn(question(asked, self._rng), hop.rows, (self._move(hop),))

    def _endpoint_last(self, plan: DialoguePlan) -> list[DraftTurn]:
        subject = self._any_subject()
        turns, phrase = self._lead_in(subject, plan)
        # Under another name, as "that manager" for an employee, a subject fits only a lookup.
        is_renamed = subject.entity is not None and phrase not in (
            subject.named,
            f"that {subject.entity.noun}",
        )
        return [*turns, self._endpoint_turn(subject, phrase, lookup=is_renamed)]

    def _document_last(self, plan: DialoguePlan) -> list[DraftTurn]:
        fact = self._library.draw_fact()
        turns, phrase = self._lead_in(_Subject(fact.subject, fact.entity), plan, fact)
        return [*turns, self._fact_turn(fact, phrase)]

    def _from_clue(self, plan: DialoguePlan) -> list[DraftTurn]:
        clue = self._rng.choice(self._library.clues)
        self._library.check_clue(clue)
        search = DraftCall(Call(self._retriever, {"question": clue.question}), [[clue.subject]], clue.passage)
        if plan.needs == "documents":
            return [DraftTurn(clue.question, search.rows, (search,))]
        noun = clue.entity.noun
        last = self._endpoint_turn(_Subject(clue.subject, clue.entity), f"that {noun}", lookup=False)
        return [
            DraftTurn(
                f"Take the {noun} that {clue.clause}. {last.question}", last.rows, (search, *last.moves)
            )
        ]

    def _endpoint_then_document(self, plan: DialoguePlan) -> list[DraftTurn]:
        fact = self._library.draw_fact()
        if fact.entity is None:
            raise Rejected("empty")
        hop = self._library.hop_to(fact.entity, fact.subject)
        turns, query = list[DraftTurn](), hop.query
        if query.ask == "value" and query.entity.label and query.entity.label.kind == "name":
            start = _Subject(str(query.conditions[0].values[0]), query.entity)
            turns, phrase = self._lead_in(start, plan, hop=False)
            query = describing(query, phrase)
        phrase = phrases.description(query)
        asked = fact.wording.replace("{}", phrase)
        if query.ask != "value" and not phrases.superlative(query):
            asked = f"Take {phrase}. {fact.wording.replace('{}', f'that {hop.noun}')}"
        return [*turns, DraftTurn(asked, [[fact.value]], (self._move(hop), self._search(fact)))]

    def _document_then_endpoint(self, plan: DialoguePlan) -> list[DraftTurn]:
        fact = self._rng.choice(self._library.leading_on)
        entity, name = self._library.names[str(fact.value).lower()]
        turns, phrase = self._lead_in(_Subject(fact.subject, fact.entity), plan, fact)
        last = self._endpoint_turn(_Subject(name, entity), f"the {fact.noun} of {phrase}", lookup=True)
        return [*turns, DraftTurn(last.question, last.rows, (self._search(fact), *last.moves))]
