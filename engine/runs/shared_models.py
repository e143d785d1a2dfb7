"""What the runs of one command share: the memory of the local model server, and the trial of their judge."""

import logging

import anyio

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.models import ModelSettings, open_model
from vakra_engine.runs.settings import RunSettings
from vakra_engine.scoring.settings import ScoringSettings

_log = logging.getLogger(__name__)


class SharedModels:
    def __init__(self) -> None:
        self._loaded: ModelSettings | None = None
        self._tried_judges: dict[ScoringSettings, VakraError | None] = {}
        self._trying = anyio.Lock()

    async def prepare(self, settings: RunSettings) -> None:
        """Try a run's judge, unless another run has, and make room for its model."""
        if judge := settings.scoring.judge:
            from vakra_engine.scoring.judge.model import try_judge

            async with self._trying:
                if settings.scoring not in self._tried_judges:
                    if settings._defers_judge:
                        await self.make_room_for(judge)
                    self._tried_judges[settings.scoring] = None
                    try:
                        await try_judge(settings.scoring)
                    except VakraError as error:
                        self._tried_judges[settings.scoring] = error
            if failure := self._tried_judges[settings.scoring]:
                raise failure
        if settings.model:
            await self.make_room_for(settings.model)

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
