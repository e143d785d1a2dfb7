"""The agent's and the judge's prompts, read from upstream's source."""

import ast
import json
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from vakra_engine.data.catalog.files import template_holes
from vakra_engine.data.upstream.syntax import Unsupported, assigned, assignments, function, template, text


class AgentPrompts(Struct, frozen=True):
    _chaining: str
    _policy: str

    def chaining(self, preview: Mapping[str, Any]) -> str:
        """Capability 1's system prompt, from the JSON of the opening `get_data` reply."""
        columns = preview["key_details"]
        first_values = {column["name"]: column["first_3_values"] for column in columns[:5]}
        return self._chaining.format(
            handle=preview["handle"],
            rows=preview["num_records"],
            columns=[column["name"] for column in columns],
            values=json.dumps(first_values, indent=2),
        )

    def policy(self, policy: str) -> str:
        """The system message of a task with a policy."""
        return self._policy.format(policy=policy)


class JudgePrompts(Struct, frozen=True):
    """The judge's two prompts, as `str.format` templates."""

    correctness: str  # takes question, answer and prediction
    groundedness: str  # takes doc and response


def read_agent_prompts(agent: ast.Module) -> AgentPrompts:
    builder = function(agent, "_build_system_message")
    summary_holes = {
        "num_records": "{rows}",
        "col_names": "{columns}",
        "json.dumps(preview, indent=2)": "{values}",
    }
    summary = "".join(template(part, summary_holes) for part in assignments(builder, "initial_data_info"))
    ending = builder.body[-1]
    if not isinstance(ending, ast.Return) or ending.value is None:
        raise Unsupported(ending, f"{builder.name} does not end by returning its text")
    chaining = template(ending.value, {"self._initial_data_handle": "{handle}", "initial_data_info": summary})
    policy = assigned(function(agent, "_build_policy_guidance"), "content")
    return AgentPrompts(chaining, template(policy, {"additional_instructions": "{policy}"}))


def read_judge_prompts(prompts: ast.Module) -> JudgePrompts:
    return JudgePrompts(
        correctness=_format_string(prompts, "CorrectnessPrompt", {"question", "answer", "prediction"}),
        groundedness=_format_string(prompts, "GroundednessPrompt", {"doc", "response"}),
    )


def _format_string(module: ast.Module, name: str, fields: set[str]) -> str:
    node = assigned(module, name)
    prompt = text(node, "a prompt")
    if template_holes(prompt) != fields:
        raise Unsupported(node, f"{name} must have exactly the fields {', '.join(sorted(fields))}")
    return prompt
