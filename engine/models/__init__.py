"""The client for model servers. aiohttp and LiteLLM are imported only when a model is opened."""

from vakra_engine.data.helpers.deadline import Deadline
from vakra_engine.models.context import fit_context, fits_context, gpu_spill, planned_context
from vakra_engine.models.conversation import Conversation
from vakra_engine.models.credentials import load_environment
from vakra_engine.models.failures import ModelFailure, ModelUnavailable, SettingRefused
from vakra_engine.models.model import Model, open_model
from vakra_engine.models.prices import Price, price_of
from vakra_engine.models.protocol.replies import ModelReply, ToolCall
from vakra_engine.models.protocol.tool_block import estimate_tokens
from vakra_engine.models.settings import ModelSettings, public_fields, with_upstream_defaults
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
    "SettingRefused",
    "ToolCall",
    "estimate_tokens",
    "fit_context",
    "fits_context",
    "gpu_spill",
    "load_environment",
    "open_model",
    "planned_context",
    "price_of",
    "public_fields",
    "with_upstream_defaults",
]
