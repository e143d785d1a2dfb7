"""Made-up collections about other subjects, whose retrievers are offered beside the right one."""

from itertools import product
from random import Random
from typing import NamedTuple

from vakra_engine.data.documents import Document


class Topic(NamedTuple):
    name: str
    about: str


class Distractor(NamedTuple):
    collection: str
    topic: Topic
    title: str
    text: str

    def documents(self) -> list[Document]:
        rng = Random(self.collection)
        titles = [self.title.format(start + end) for start, end in rng.sample(_PLACES, _PASSAGES)]
        documents = []
        for number, title in enumerate(titles, start=1):
            year, size, place = rng.randint(1820, 1990), rng.randint(8, 95), "".join(rng.choice(_PLACES))
            text = self.text.format(name=title, year=year, size=size, place=place)
            documents.append(Document(f"{self.collection}#{number}", f"{title}\n{text}"))
        return documents


_PASSAGES = 12
_PLACES = list(
    product(("Ard", "Brack", "Corri", "Dun", "Esk", "Fal", "Glim", "Hask"), ("avon", "ery", "ithe", "oway"))
)

DISTRACTORS = (
    Distractor(
        "beacon_registry",
        Topic("Coastal Beacons", "lighthouses, their towers and their lamps"),
        "{} Light",
        "{name} was built in {year} on the rocks off {place}. The height of its tower is {size} metres.",
    ),
    Distractor(
        "canal_archive",
        Topic("Inland Waterways", "canals, locks and towpaths"),
        "{} Navigation",
        "{name} was opened in {year} and ends at {place} basin. The number of locks along it is {size}.",
    ),
    Distractor(
        "comet_survey",
        Topic("Comet Watching", "comets, their orbits and their discovery"),
        "Comet {}",
        "{name} was first seen in {year} from the observatory at {place}. Its period is {size} years.",
    ),
    Distractor(
        "orchard_trials",
        Topic("Fruit Growing", "apple varieties, orchards and harvests"),
        "{} Pippin",
        "{name} was raised in {year} at the {place} orchard. A grown tree yields about {size} kg of fruit.",
    ),
)
