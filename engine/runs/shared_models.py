"""What the runs of one command share: the memory of the local model server, and the trial of their judge."""

import logging

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.models import ModelSettings, open_model

_log = logging.getLogger(__name__)


class SharedModels:
    def __init__(self) -> None:
        self._loaded: ModelSettings | None = None

    async def make_room_for(self, model: ModelSettings) -> None:
        """Unload the local model that was used last, if `model` is another one."""
        if model.is_local:
            if self._loaded and self._loaded.label != model.label:
                await self.unload()
            self._loaded = model

    async def unload(self) -> None:
        settings, self._loaded = self._loaded, None
        if settings is None:
            return
        try:
            async with open_model(settings) as model:
                await model.unload()
        except VakraError as error:
            _log.warning("Could not unload %s: %s", settings.label, error.problem)
