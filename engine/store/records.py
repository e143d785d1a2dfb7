"""What a run stores for each task: its trajectory and its verdict."""

from typing import Any, Literal

from msgspec import Struct

from vakra_engine.data.records import Call, TaskKey

Ending = Literal[
    "answered",
    "step_limit",
    "malformed_call",  # the server could not parse its model's call
    "incomplete_reply",  # cut at the token limit, or a reasoning tag never closed
    "dropped_call",  # the server dropped its model's call: the reply has tokens, but no text and no call
    "context_overflow",
    "timeout",
    "server_error",
    "agent_error",  # a user's agent raised, or an imported prediction has status `error`
    "missing",  # there is no prediction for this task
    "not_run",  # its tools are not available, as with `bpo` when no server is attached
    "too_large",  # the task is past a limit of size or memory, which is never the agent's fault
]
Outcome = Literal["pass", "fail", "undecided", "error"]
Cause = Literal[
    "policy",
    "should_refuse",
    "wrongly_refused",
    "malformed_call",
    "tool_hallucination",
    "tool_selection",
    "call_order",
    "argument_omission",
    "argument_value",
    "stopped_early",
    "final_response",
    "step_limit",
    "tool_not_offered",
    "context_overflow",
    "timeout",
    "server_error",
    "judge_error",
    "missing",
    "broken_gold",
    "too_large",  # the task is past a limit of size or memory
    "tool_timeout",  # a call of gold's is past the query budget, or ran out of memory
    "agent_error",  # the user's agent crashed
    "incomplete_reply",  # the model's reply was cut off
    "dropped_call",
    "unrecovered_fault",  # an injected fault spoiled a needed call, and the agent did not get past it
]
AnswerForm = Literal["typed", "broken", "prose"]  # `broken`: its `ANSWER:` line could not be read


class Usage(Struct, frozen=True, omit_defaults=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # US dollars; None where the price is not known
    requests: int = 0
    # The rest are the server's own figures, and 0 where it gives none.
    cached_tokens: int = 0  # of `input_tokens`
    reasoning_tokens: int = 0  # of `output_tokens`
    prompt_s: float = 0.0
    generation_s: float = 0.0
    load_s: float = 0.0  # loading the model

    def __add__(self, other: "Usage") -> "Usage":
        unpriced = self.cost is None and other.cost is None
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if unpriced else (self.cost or 0.0) + (other.cost or 0.0),
            self.requests + other.requests,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.prompt_s + other.prompt_s,
            self.generation_s + other.generation_s,
            self.load_s + other.load_s,
        )


class ModelInfo(Struct, frozen=True, omit_defaults=True):
    """What the server says about the model. Whatever it does not say is None."""

    digest: str | None = None
    quantisation: str | None = None
    parameter_size: str | None = None
    context_size: int | None = None
    server_version: str | None = None
    supports_tools: bool | None = None
    memory_bytes: int | None = None
    gpu_bytes: int | None = None  # of `memory_bytes`


class PromptMessage(Struct, frozen=True):
    role: Literal["system", "user", "assistant"]
    content: str


class Step(Struct, frozen=True, omit_defaults=True):
    """One tool call and what came back."""

    name: str
    arguments: dict[str, Any]
    response: str = ""
    failed: bool = False
    turn: int = 0  # the model turn that asked for it
    malformed: str | None = None  # the raw arguments, where they could not be read
    fault: str | None = None
    over_budget: bool = False  # the call was stopped at its budget of steps or memory


class ModelTurn(Struct, frozen=True, omit_defaults=True):
    """One reply of the model."""

    content: str = ""
    reasoning: str = ""
    raw: str = ""
    repairs: tuple[str, ...] = ()
    usage: Usage = Usage()
    latency_s: float = 0.0
    cached: bool = False


class Trajectory(Struct, frozen=True, omit_defaults=True):
    key: TaskKey
    trial: int
    query: str
    ending: Ending
    answer: str = ""
    steps: tuple[Step, ...] = ()  # without the `get_data` that opens a capability 1 task
    turn_id: int = 0
    turns: tuple[ModelTurn, ...] = ()
    offered: tuple[str, ...] | None = None  # None where it is not known, as for imported predictions
    notes: tuple[str, ...] = ()  # what the harness did, such as shortening a history
    error: str = ""
    usage: Usage = Usage()
    duration_s: float = 0.0


class Traits(Struct, frozen=True, omit_defaults=True):
    """The kind of task, read from its gold, for breaking accuracy down."""

    hops: int | None = None  # capabilities 2 to 4
    chain_length: int | None = None  # capability 1
    family: str | None = None
    source_mix: Literal["api", "documents", "both", "none"] = "api"
    policy_form: str | None = None
    should_refuse: bool = False
    turns: int = 1


class Evidence(Struct, frozen=True, omit_defaults=True):
    """The first point of failure."""

    summary: str
    step: int | None = None  # index into the trajectory's steps
    gold_step: int | None = None  # index into the verdict's gold steps
    expected: Call | None = None
    actual: Call | None = None
    nearest_tool: str | None = None
    tag: Literal["entity_disambiguation", "cross_source_grounding"] | None = None


class Check(Struct, frozen=True, omit_defaults=True):
    """One step of the scoring waterfall."""

    name: Literal["policy", "refusal", "match", "answer", "grounding"]
    outcome: Outcome
    detail: str = ""
    judged: bool = False  # decided by the judge model
    repeats: tuple["Check", ...] = ()  # the further judgments that `--k` asks for


class Verdict(Struct, frozen=True, omit_defaults=True):
    outcome: Outcome
    matched: bool = False
    cause: Cause | None = None
    evidence: Evidence | None = None
    checks: tuple[Check, ...] = ()
    traits: Traits = Traits()
    gold_steps: tuple[Step, ...] = ()  # gold as replayed, long responses cut, so a report needs no suite
    gold_answer: str = ""  # JSON text, cut if long
    judge_usage: Usage = Usage()
    answer_form: AnswerForm | None = None  # None where no answer was read for an `ANSWER:` line
    awaits_judge: bool = False  # given without the run's judge, which works after the agent's model
