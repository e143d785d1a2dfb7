"""Chooses the size of context that Ollama loads a model with, and says when that has spilled from the GPU."""

import math

from msgspec import structs

from vakra_engine.models.providers import provider_named
from vakra_engine.models.settings import ModelSettings
from vakra_engine.store.records import ModelInfo

_SMALLEST = 8_192
_STEP = 4_096
_HEADROOM = 1.25  # the need is estimated, and an agent makes more calls than gold does
_ROOM_FOR_A_REPLY = 2_048


def fits_context(settings: ModelSettings) -> bool:
    """Whether the size of the model's context is the engine's to choose."""
    usual = provider_named(settings.provider).context_size
    return settings.is_local and "context_size" in settings._defaulted and settings.context_size == usual


def fit_context(settings: ModelSettings, needed: int) -> ModelSettings:
    """Have Ollama load the model with a context for `needed` tokens, unless a size was given.

    The context grows if a conversation outgrows it, so no result depends on `needed` being right.
    """
    return structs.replace(settings, _context_needed=needed) if fits_context(settings) else settings


def planned_context(settings: ModelSettings) -> int | None:
    """Return the context that the model is first loaded with, unless its own maximum is lower."""
    if settings._context_needed is None or settings.context_size is None or not fits_context(settings):
        return settings.context_size
    wanted = settings._context_needed * _HEADROOM + (settings.max_output_tokens or _ROOM_FOR_A_REPLY)
    return min(max(_SMALLEST, math.ceil(wanted / _STEP) * _STEP), settings.context_size)


class ContextSize:
    """The `num_ctx` of one open model. It grows from the planned size up to that of the settings.

    Ollama loads a model again whenever `num_ctx` changes. So where one model is open twice, as agent and as
    judge, a size that the engine chooses follows the other.
    """

    _open: list["ContextSize"] = []  # noqa: RUF012

    def __init__(self, settings: ModelSettings) -> None:
        self._model = (settings.urls, settings.model.lower().removesuffix(":latest"))
        self._ceiling = settings.context_size or 0
        self._planned = planned_context(settings) or 0
        self._is_fixed = self._planned == self._ceiling
        self._grown = 0
        self.trained: int | None = None  # the model's own maximum, to which Ollama lowers any more
        self._open.append(self)

    @property
    def tokens(self) -> int:
        if self._is_fixed:
            return self._ceiling
        same = [each for each in self._open if each._model == self._model]
        start = max([each._ceiling for each in same if each._is_fixed] or [each._planned for each in same])
        return min(max(start, *(each._grown for each in same)), self._ceiling)

    def grow(self, outgrown: int, needed: int) -> bool:
        """Make room after a request of about `needed` tokens filled `outgrown`. False if there is none."""
        if outgrown >= min(self._ceiling, self.trained or self._ceiling):
            return False
        if self.tokens <= outgrown:
            self._grown = max(2 * outgrown, math.ceil(needed / _STEP) * _STEP)
        return True

    def fix_at_ceiling(self) -> None:
        """Use the whole size from the start, on a server that would not say when it is outgrown."""
        self._is_fixed = True

    def close(self) -> None:
        self._open.remove(self)


def gpu_spill(info: ModelInfo) -> str | None:
    """Return a warning if only part of the loaded model is on the GPU. None too where there is no GPU."""
    if not (info.memory_bytes and info.gpu_bytes and info.gpu_bytes < info.memory_bytes):
        return None
    context = f" with a context of {info.context_size:,} tokens" if info.context_size else ""
    return (
        f"The model has spilled from the GPU: only {100 * info.gpu_bytes // info.memory_bytes}% of its "
        f"{info.memory_bytes / 2**30:.1f} GiB{context} is there, so it runs far slower. "
        "Lower --context-size or OLLAMA_NUM_PARALLEL, or choose a smaller model."
    )
