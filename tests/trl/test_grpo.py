"""The GRPO example, on real TRL."""

import json
import runpy
from pathlib import Path

import pytest

from tests.support.suites import gold_record, input_record, write_database, write_endpoints, write_records
from vakra_engine import open_environment

pytestmark = pytest.mark.trl

EXAMPLE = Path(__file__).parents[2] / "examples/grpo/train.py"
CALL = {"name": "get_names_by_rig", "arguments": {"rig": "ketch"}}
TEMPLATE = (
    "{% for tool in tools %}{{ tool.function.name }}\n{% endfor %}"
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def write_suite(root):
    write_database(root)
    write_endpoints(root)
    write_records(root, 2, "input", [input_record("t", "Which boats are rigged as 'ketch'?")])
    write_records(root, 2, "output", [gold_record("t", [CALL], [["Fulmar"]], [[["Fulmar"]]])])
    return root


def write_model(folder, episode):
    """A tiny model that makes the right call and then answers rightly half of the time.

    A random one would never be rewarded, and GRPO learns nothing from equal rewards.
    """
    import tokenizers
    import torch
    import transformers

    opening = [{"role": each.role, "content": each.content} for each in episode.prompt]
    opening.append({"role": "assistant", "content": f"<tool_call>{json.dumps(CALL)}</tool_call>"})
    opening.append({"role": "tool", "content": episode.call(CALL["name"], CALL["arguments"]).response})
    chats = [[*opening, {"role": "assistant", "content": f'ANSWER: "{boat}"'}] for boat in ("Fulmar", "Tern")]
    pieces = tokenizers.ByteLevelBPETokenizer()
    contents = [message["content"] for chat in chats for message in chat]
    special = ["<end>", "<pad>"]
    pieces.train_from_iterator(contents, min_frequency=1, special_tokens=special, show_progress=False)
    pieces.add_tokens([f"<{role}>" for role in ("system", "user", "assistant", "tool")])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(pieces.to_str()),
        eos_token="<end>",
        pad_token="<pad>",
        chat_template=TEMPLATE,
    )
    tools = [{"function": {"name": tool.name}} for tool in episode.tools]
    batch = tokenizer.apply_chat_template(chats, tools=tools, padding=True, return_tensors="pt")["input_ids"]
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes, **ends)
    )
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(250):
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_grpo_takes_a_step_on_the_environments_rewards(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    import torch
    from trl import GRPOConfig

    torch.set_num_threads(1)
    with open_environment(write_suite(tmp_path / "suite")) as environment:
        model = write_model(tmp_path / "model", environment.open(environment.tasks[0]))
        config = GRPOConfig(
            str(tmp_path / "output"),
            max_steps=1,
            num_generations=12,
            per_device_train_batch_size=12,
            max_completion_length=100,
            learning_rate=1e-3,
            logging_steps=1,
            use_cpu=True,
            bf16=False,
            report_to="none",
            save_strategy="no",
        )
        example = runpy.run_path(str(EXAMPLE))
        trainer = example["make_trainer"](environment, model, config)
        before = trainer.model.lm_head.weight.clone()
        trainer.train()
        tokenizer = trainer.processing_class
        played = [
            example["play"](environment.open(environment.tasks[0]), trainer.model, tokenizer, 100)
            for _ in range(8)
        ]
    step = trainer.state.log_history[0]
    assert 0 < step["reward"] < 1 and step["grad_norm"] > 0
    assert not torch.equal(before, trainer.model.lm_head.weight)
    rewarded = next(each for each in played if each["earned"])
    own = tokenizer.decode(
        [t for t, kept in zip(rewarded["completion_ids"], rewarded["env_mask"], strict=True) if kept]
    )
    assert own == f'<tool_call>{json.dumps(CALL)}</tool_call><end>ANSWER: "Fulmar"<end>'
