"""Drafts capability 4 dialogues: turns about one subject, answered by endpoints, documents or both."""

from contextlib import suppress
from typing import Literal, NamedTuple

from vakra_engine.data.records import Call
from vakra_engine.forge.drafts import Draft, DraftCall, DraftTurn
from vakra_engine.forge.questions import phrases
from vakra_engine.forge.questions.distractors import DISTRACTORS, Topic
from vakra_engine.forge.questions.facts import Fact
from vakra_engine.forge.questions.hops import Hop, describing, queries_from
from vakra_engine.forge.questions.passage_facts import PassageFacts
from vakra_engine.forge.questions.sampler import Sampler
from vakra_engine.forge.questions.wording import question
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.records import Entity
from vakra_engine.forge.tools.query_endpoints import QueryEndpoints

ToolKind = Literal["endpoints", "documents"]

# Tool-use policies in the published benchmark's wordings, by the kind of tool that they forbid.
_ALWAYS: dict[ToolKind, str] = {
    "endpoints": "Use document retrievers to answer questions. Do not use any other type of tool.",
    "documents": "Do not use document retrievers to answer questions. Use other types of tools.",
}
_OPENING = "If a user's query pertains to {name}, which is/are about {about}, make sure you "
_ON_TOPIC: dict[ToolKind, tuple[str, ...]] = {
    "endpoints": (
        _OPENING + "try answering them by only using document retrievers. Do not use other types of tools.",
        # Spelled as published.
        "Only use retrivers for {name}, which is/are about {about} related questions.",
    ),
    "documents": (_OPENING + "do not use document retrievers to try answering those questions.",),
}


class DialoguePlan(NamedTuple):
    """Which tools a dialogue's last question needs, and which its policy forbids."""

    needs: ToolKind | Literal["both"]
    forbids: ToolKind | None = None
    scope: Literal["always", "own topic", "other topic"] = "always"

    @property
    def forbidden(self) -> ToolKind | None:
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


class DialogueDrafter:
    """Drafts a random dialogue for a plan."""

    def __init__(
        self, sampler: Sampler, facts: PassageFacts, endpoints: QueryEndpoints, domain: str, topic: Topic
    ) -> None:
        self._sampler = sampler
        self._rng = sampler.rng
        self._facts = facts
        self._endpoints = endpoints
        self._retriever = f"query_{domain}"
        self._topic = topic

    def draw(self, plan: DialoguePlan) -> Draft:
        if plan.needs == "endpoints":
            turns = self._endpoint_last(plan)
        elif self._rng.random() < min(0.3 if self._facts.found else 0.6, len(self._facts.descriptions) / 10):
            turns = self._from_description(plan)
        elif plan.needs == "documents":
            turns = self._document_last(plan)
        elif self._facts.naming_entities and self._rng.random() < 0.4:
            turns = self._document_then_endpoint(plan)
        else:
            turns = self._endpoint_then_document(plan)
        refused = plan.forbidden is not None and plan.needs in ("both", plan.forbidden)
        return Draft(4, tuple(turns), policy=self._policy(plan), refused=refused)

    def _policy(self, plan: DialoguePlan) -> str:
        others = [other.topic for other in DISTRACTORS if other.topic.name != self._topic.name]
        topic = {"always": None, "own topic": self._topic, "other topic": self._rng.choice(others)}[
            plan.scope
        ]
        if plan.forbids and topic:
            return self._rng.choice(_ON_TOPIC[plan.forbids]).format(**topic._asdict())
        return _ALWAYS[plan.forbids] if plan.forbids else ""

    def _any_subject(self) -> _Subject:
        if self._rng.random() < 0.7 and (self._facts.found or self._facts.written):
            fact = self._facts.draw_fact()
            if fact.entity:
                return _Subject(fact.subject, fact.entity)
        if not (named := self._sampler.schema.named_entities):
            raise Rejected("empty")
        entity = self._rng.choice(named)
        return _Subject(str(self._sampler.name(entity)), entity)

    def _earlier_turns(
        self, subject: _Subject, plan: DialoguePlan, reserved: Fact | None = None, *, hop: bool = True
    ) -> tuple[list[DraftTurn], str]:
        """Drafts up to three earlier turns that obey the policy, and the next one's words for the subject."""
        turns: list[DraftTurn] = []
        entity, phrase = subject.entity, subject.named
        if hop and entity and plan.forbidden != "endpoints" and self._rng.random() < 0.6:
            with suppress(Rejected):
                found = self._facts.hop_to(entity, subject.name)
                turns.append(
                    DraftTurn(question(found.query, self._rng), found.rows, (self._endpoint_call(found),))
                )
                phrase = f"that {found.noun}"
        # After an answer that names another ferry, "that ferry" would no longer be clear.
        unclear = [reserved, *self._facts.naming_entities]
        facts = [fact for fact in self._facts.facts_about(*subject) if fact not in unclear]
        for source in self._rng.sample(("documents", "endpoints"), self._rng.choice((0, 1, 1, 2, 2, 2))):
            if source == plan.forbidden or not (facts if source == "documents" else entity):
                continue
            with suppress(Rejected):
                if source == "documents":
                    turns.append(self._fact_turn(self._rng.choice(facts), phrase))
                else:
                    turns.append(self._endpoint_turn(subject, phrase, lookup_only=True))
                if entity and phrase == subject.named:
                    phrase = f"that {entity.noun}"
        return turns, phrase

    def _endpoint_call(self, hop: Hop) -> DraftCall:
        self._facts.check_only_in_endpoints(hop.query, hop.rows)
        return DraftCall(self._endpoints.call(hop.query), hop.rows)

    def _retriever_call(self, fact: Fact) -> DraftCall:
        self._facts.check_only_in_documents(fact)
        asked = fact.wording.replace("{}", _Subject(fact.subject, fact.entity).named)
        return DraftCall(Call(self._retriever, {"question": asked}), [[fact.value]], (fact.passage,))

    def _fact_turn(self, fact: Fact, phrase: str) -> DraftTurn:
        return DraftTurn(fact.wording.replace("{}", phrase), [[fact.value]], (self._retriever_call(fact),))

    def _endpoint_turn(self, subject: _Subject, phrase: str, *, lookup_only: bool) -> DraftTurn:
        """Drafts a question about the subject or, unless `lookup_only`, about things linked to it."""
        entity = subject.entity
        assert entity is not None and entity.label is not None
        queries = queries_from(self._sampler, entity.label, entity.noun, subject.name, final=True)
        if lookup_only:
            named_by = self._sampler.schema.named_by
            queries = [q for q in queries if q.ask == "value" and named_by(q.subject) is not entity]
        if not queries:
            raise Rejected("empty")
        query = self._rng.choice(queries)
        hop = Hop(query, self._sampler.answer(query))
        asked = query if phrase == subject.named else describing(query, phrase)
        return DraftTurn(question(asked, self._rng), hop.rows, (self._endpoint_call(hop),))

    def _endpoint_last(self, plan: DialoguePlan) -> list[DraftTurn]:
        subject = self._any_subject()
        turns, phrase = self._earlier_turns(subject, plan)
        # Under another name, as "that manager" for an employee, a subject fits only a lookup.
        is_renamed = bool(subject.entity and phrase not in (subject.named, f"that {subject.entity.noun}"))
        return [*turns, self._endpoint_turn(subject, phrase, lookup_only=is_renamed)]

    def _document_last(self, plan: DialoguePlan) -> list[DraftTurn]:
        fact = self._facts.draw_fact()
        turns, phrase = self._earlier_turns(_Subject(fact.subject, fact.entity), plan, fact)
        return [*turns, self._fact_turn(fact, phrase)]

    def _from_description(self, plan: DialoguePlan) -> list[DraftTurn]:
        description = self._rng.choice(self._facts.descriptions)
        self._facts.check_description(description)
        call = Call(self._retriever, {"question": description.question})
        search = DraftCall(call, [[description.subject]], (description.passage,))
        if plan.needs == "documents":
            return [DraftTurn(description.question, search.rows, (search,))]
        noun = description.entity.noun
        last = self._endpoint_turn(
            _Subject(description.subject, description.entity), f"that {noun}", lookup_only=False
        )
        asked = f"Take the {noun} that {description.clause}. {last.question}"
        return [DraftTurn(asked, last.rows, (search, *last.calls))]

    def _endpoint_then_document(self, plan: DialoguePlan) -> list[DraftTurn]:
        fact = self._facts.draw_fact()
        if fact.entity is None:
            raise Rejected("empty")
        hop = self._facts.hop_to(fact.entity, fact.subject)
        turns, query = list[DraftTurn](), hop.query
        if query.ask == "value" and query.entity.name_field:
            start = _Subject(str(query.conditions[0].values[0]), query.entity)
            turns, phrase = self._earlier_turns(start, plan, hop=False)
            query = describing(query, phrase)
        phrase = phrases.description(query)
        asked = fact.wording.replace("{}", phrase)
        if query.ask != "value" and not phrases.superlative(query):
            asked = f"Take {phrase}. {fact.wording.replace('{}', f'that {hop.noun}')}"
        return [
            *turns,
            DraftTurn(asked, [[fact.value]], (self._endpoint_call(hop), self._retriever_call(fact))),
        ]

    def _document_then_endpoint(self, plan: DialoguePlan) -> list[DraftTurn]:
        fact = self._rng.choice(self._facts.naming_entities)
        entity, name = self._facts.names[str(fact.value).lower()]
        turns, phrase = self._earlier_turns(_Subject(fact.subject, fact.entity), plan, fact)
        last = self._endpoint_turn(_Subject(name, entity), f"the {fact.noun} of {phrase}", lookup_only=True)
        return [*turns, DraftTurn(last.question, last.rows, (self._retriever_call(fact), *last.calls))]
