"""Trains a model with TRL's GRPO, on rewards from the environment: python train.py SUITE MODEL OUTPUT

The model must write its calls as JSON between <tool_call> tags, as Granite and Qwen do.
"""

import json
import os
import re
import sys

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # or TRL reports each use

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from vakra_engine import open_environment

CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


def play(episode, model, tokenizer, room):
    """Sample an episode of at most `room` tokens. `env_mask` keeps the tools' tokens out of the loss."""
    messages = [{"role": each.role, "content": each.content} for each in episode.prompt]
    functions = [
        {"name": t.name, "description": t.description, "parameters": t.input_schema} for t in episode.tools
    ]
    tools = [{"type": "function", "function": function} for function in functions]

    def render(ask):
        return tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=ask, tokenize=False)

    prompt, tokens, mask = tokenizer.encode(render(True), add_special_tokens=False), [], []
    while len(tokens) < room and not episode.done:
        given = torch.tensor([prompt + tokens], device=model.device)
        sampling = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "use_cache": True}
        said = model.generate(given, max_new_tokens=room - len(tokens), **sampling)[
            0, given.shape[1] :
        ].tolist()
        tokens, mask = tokens + said, mask + [1] * len(said)
        text = tokenizer.decode(said).removesuffix(tokenizer.eos_token)
        if not (calls := CALL.findall(text)):
            break
        messages.append({"role": "assistant", "content": text})
        turn_end = render(False).rindex(tokenizer.eos_token) + len(tokenizer.eos_token)
        messages += [{"role": "tool", "content": run_call(episode, call)} for call in calls]
        results = tokenizer.encode(render(True)[turn_end:], add_special_tokens=False)[: room - len(tokens)]
        tokens, mask, text = tokens + results, mask + [0] * len(results), ""
    reward = episode.finish(text).reward
    return {"prompt_ids": prompt, "completion_ids": tokens, "env_mask": mask, "earned": reward}


def run_call(episode, written):
    try:
        call = json.loads(written)
        name, arguments = call["name"], call["arguments"]
    except (ValueError, KeyError, TypeError):
        name, arguments = "unreadable", written  # the episode records a malformed call
    return episode.call(name, arguments).response


def make_trainer(environment, model, config):
    def rollout(prompts, trainer):
        episodes = [environment.open(environment.tasks[int(prompt)]) for prompt in prompts]
        trainer.model.eval()
        played = [
            play(e, trainer.model, trainer.processing_class, config.max_completion_length) for e in episodes
        ]
        trainer.model.train()
        return {"logprobs": None, **{name: [each[name] for each in played] for name in played[0]}}

    def vakra(earned, **_):
        return earned

    # Each task has tools of its own, so a row only names its task, and `play` writes the prompt.
    tasks = Dataset.from_dict({"prompt": [str(place) for place in range(len(environment.tasks))]})
    return GRPOTrainer(model, reward_funcs=vakra, args=config, train_dataset=tasks, rollout_func=rollout)


if __name__ == "__main__":
    suite, model, output = sys.argv[1:]
    with open_environment(suite, top_k_tools=8, max_iterations=10) as environment:
        config = GRPOConfig(
            output, max_completion_length=1024, bf16=torch.cuda.is_available(), report_to="none"
        )
        trainer = make_trainer(environment, model, config)
        trainer.train()
        trainer.save_model()
