"""TRL trains a tiny model on the exported files, as they are."""

import math

import pytest

from tests.release.conftest import STORED
from tests.support.command import vakra
from tests.support.model_server import ModelServer, Script, Turn, say

pytestmark = pytest.mark.trl

TOKENIZER = "ibm-granite/granite-4.0-350m"
ONE_STEP = {
    "max_steps": 1,
    "per_device_train_batch_size": 1,
    "learning_rate": 1e-2,
    "max_length": None,
    "use_cpu": True,
    "bf16": False,
    "save_strategy": "no",
    "report_to": "none",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The oracle, the lexical agent, and a model that reasons and calls a tool that does not exist."""
    folder = tmp_path_factory.mktemp("runs")
    tasks = ["--suite", STORED / "suite-1", "--capability_id", 2, 3, "--top-k-tools", 4]
    for agent in ("oracle", "lexical"):
        vakra("run", *tasks, "--agent", agent, "--output", folder / agent)
    turns = [Turn("<think>I will look.</think>", [("look", {"at": [1, "two"]})]), say("ANSWER: 0")]
    with ModelServer(Script(turns)) as server:
        model = ["--provider", "openai", "--base-url", f"{server.url}/v1", "--model", "scripted"]
        vakra("run", *tasks, *model, "--output", folder / "model")
    return folder


def exported(tmp_path, *arguments):
    from datasets import load_dataset

    vakra("export", *arguments, "--output", tmp_path / "data.jsonl")
    return load_dataset("json", data_files=str(tmp_path / "data.jsonl"), split="train", cache_dir=tmp_path)


def tiny_model(folder):
    """Saves random weights beside Granite's tokenizer and chat template."""
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    size = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **size)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def take_a_step(trainer):
    before = trainer.model.lm_head.weight.detach().clone()
    loss = trainer.train().training_loss
    assert math.isfinite(loss) and loss > 0
    assert not trainer.model.lm_head.weight.equal(before)


@pytest.mark.parametrize("flags", [[], ["--object-arguments"]], ids=["text", "objects"])
def test_an_sft_step_on_the_chat_export(runs, tmp_path, flags):
    from trl import SFTConfig, SFTTrainer

    data = exported(tmp_path, runs / "oracle", runs / "model", "--format", "chat", *flags)
    trainer = SFTTrainer(tiny_model(tmp_path / "model"), SFTConfig(tmp_path, **ONE_STEP), train_dataset=data)
    for line, row in zip(data, trainer.train_dataset, strict=True):
        text = trainer.processing_class.decode(row["input_ids"])
        assert line["tools"][0]["function"]["name"] in text and line["messages"][-1]["content"] in text
        # A reader that gave every tool or call the keys of all the others would fill them with null.
        assert "<tool_call>" in text and "<tool_response>" in text and "null" not in text
    take_a_step(trainer)


def test_a_dpo_step_on_the_preference_export(runs, tmp_path):
    from trl import DPOConfig, DPOTrainer

    data = exported(tmp_path, runs / "oracle", runs / "lexical", "--format", "preference")
    trainer = DPOTrainer(
        tiny_model(tmp_path / "model"), args=DPOConfig(tmp_path, **ONE_STEP), train_dataset=data
    )
    line, row, decode = data[0], trainer.train_dataset[0], trainer.processing_class.decode
    assert line["tools"][0]["function"]["name"] in decode(row["prompt_ids"])
    assert "<tool_call>" in decode(row["chosen_ids"]) and row["chosen_ids"] != row["rejected_ids"]
    take_a_step(trainer)
