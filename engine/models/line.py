"""When each request left a server's queue, as far as the order of its replies shows."""

from collections import OrderedDict


class Place:
    began: float | None = None  # a time by which the server was working on it


class Line:
    """The requests at a server that starts them in order, in a number of slots that it does not tell.

    A request has begun once all those before it have ended, or once a later one has been answered.
    """

    def __init__(self) -> None:
        self._waiting: OrderedDict[Place, None] = OrderedDict()
        self._begun = 0

    def join(self, now: float) -> Place:
        place = Place()
        self._waiting[place] = None
        if not self._begun:
            self._begin_next(now)
        return place

    def leave(self, place: Place, now: float, *, answered: bool) -> None:
        while answered and place.began is None:
            self._begin_next(now)
        if place.began is None:
            del self._waiting[place]
        else:
            self._begun -= 1
        if self._waiting and not self._begun:
            self._begin_next(now)

    def _begin_next(self, now: float) -> None:
        place, _ = self._waiting.popitem(last=False)
        place.began = now
        self._begun += 1
