"""The published dataset's largest answer, largest file, longest history and slowest calls."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from vakra_engine.data.catalog import shapes
from vakra_engine.data.catalog.records import Endpoint, Parameter

HISTORY_DOMAIN = "authors"
HISTORY_CHARACTERS = 9_700_000
HISTORY_FILE_BYTES = 426_000_000

_BATCH_ROWS = 50_000


class ExtremeCall(NamedTuple):
    uuid: str
    route: str  # upstream's name for it
    arguments: dict[str, int]
    sql: str  # gives the route's rows, where it can by a quicker way

    @property
    def stand_in(self) -> Endpoint:
        """The route, for a rehearsal without upstream."""
        parameters = tuple(Parameter(name, "integer") for name in self.arguments)
        reply = shapes.row_arrays("rows")
        return Endpoint(
            name=self.route, description=self.uuid, sql=self.sql, parameters=parameters, reply=reply
        )


EXTREME_CALLS = {
    "movie_platform": ExtremeCall(
        "extreme-largest-answer",
        "get_user_avatar_image_urls_by_rating_score",
        {"rating_score": 4},
        """SELECT user_avatar_image_url FROM ratings CROSS JOIN lists_users USING (user_id)
           WHERE rating_score = ?""",
    ),
    # Upstream's route sorts every pair of a trip and a day's weather in its zip code: 120 million rows.
    "bike_share_1": ExtremeCall(
        "extreme-slowest-call",
        "get_date_highest_trips_avg_min_temp",
        {},
        """WITH zips AS (SELECT zip_code, COUNT(*) AS trips, COUNT(start_date) AS dated FROM trip GROUP BY 1)
           SELECT date, 1.0 * SUM(min_temperature_f * trips) / SUM(trips * (min_temperature_f IS NOT NULL))
           FROM weather JOIN zips USING (zip_code) GROUP BY date ORDER BY SUM(dated) DESC LIMIT 1""",
    ),
    "sales_in_weather": ExtremeCall(
        "extreme-snowfall",
        "get_items_by_highest_snowfall_station",
        {},
        """SELECT item_nbr FROM sales_in_weather WHERE store_nbr IN (
               SELECT store_nbr FROM relation
               WHERE station_nbr = (SELECT station_nbr FROM weather ORDER BY snowfall DESC LIMIT 1))""",
    ),
}


def answer_chunks(connection: sqlite3.Connection, call: ExtremeCall) -> Iterator[bytes]:
    """The call's rows as JSON, a piece at a time."""
    cursor = connection.execute(call.sql, list(call.arguments.values()))
    yield b"["
    separator = b""
    while rows := cursor.fetchmany(_BATCH_ROWS):
        yield separator + msgspec.json.encode(rows)[1:-1]
        separator = b","
    yield b"]"


def long_history(connection: sqlite3.Connection, characters: int) -> bytes:
    """An earlier turn's answer, as JSON of at least that length: the titles of papers."""
    rows: list[Any] = []
    for row in connection.execute("SELECT Title FROM Paper WHERE Title IS NOT NULL"):
        rows.append(row)
        characters -= len(row[0]) + len('[""],')
        if characters <= 0:
            break
    return msgspec.json.encode(rows)


def fill_in(path: Path, contents: Mapping[str, Iterable[bytes]]) -> None:
    """Replace strings of a JSON file with other JSON, which is never held in memory whole."""
    text = path.read_bytes()
    with path.open("wb") as file:
        for placeholder, chunks in contents.items():
            before, _, text = text.partition(msgspec.json.encode(placeholder))
            file.write(before)
            file.writelines(chunks)
        file.write(text)
