"""The client for model servers. aiohttp and LiteLLM are imported only when a model is opened."""

from vakra_engine.data.helpers.deadline import Deadline
from vakra_engine.models.conversation import Conversation
from vakra_engine.models.credentials import load_environment
from vakra_engine.models.failures import ModelFailure, ModelUnavailable
from vakra_engine.models.model import Model, open_model
from vakra_engine.models.prices import Price, price_of
from vakra_engine.models.protocol.replies import ModelReply, ToolCall
from vakra_engine.models.protocol.tool_block import estimate_tokens
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import ModelInfo

__all__ = [
    "Conversation",
    "Deadline",
    "Model",
    "ModelFailure",
    "ModelInfo",
    "ModelReply",
    "ModelSettings",
    "ModelUnavailable",
    "Price",
    "ToolCall",
    "estimate_tokens",
    "load_environment",
    "open_model",
    "price_of",
]
