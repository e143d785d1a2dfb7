"""The things that a database describes, and what can be asked about them."""

from typing import Literal

from msgspec import Struct

from vakra_engine.forge.schema.links import ForeignKey
from vakra_engine.forge.schema.tables import ColumnProfile, TableProfile
from vakra_engine.forge.schema.vocabulary import PEOPLE

# A `name` or `number` picks out one thing, a `category` a group. A `detail` can only be looked up.
Kind = Literal["name", "number", "category", "measure", "year", "date", "detail"]


class Join(Struct, frozen=True):
    """A join from `column` of the table reached so far to `key` of `table`."""

    column: str
    table: str
    key: str


class Attribute(Struct, frozen=True):
    """A column, or a first and a last name, that a question can ask about. `path` joins to its table."""

    noun: str
    kind: Kind
    table: str
    columns: tuple[str, ...]  # two for a first and a last name
    path: tuple[Join, ...] = ()
    many: bool = False  # one thing can have several values of it
    unit: str = ""
    has_gaps: bool = False  # it has so many zeros that they probably stand for missing values
    is_party: bool = False  # it names who or what an event, such as an order, was for
    names_people: bool = False  # its values are people
    describes_people: bool = False  # it is said of people
    unit_column: str = ""  # the column that gives each row's currency or unit, where those differ

    @property
    def source(self) -> tuple[str, tuple[str, ...]]:
        """Where the values are stored, whichever joins lead there."""
        return self.table, self.columns

    @property
    def head(self) -> str:
        """The noun's main word: `head` in `head of state`, `colour` in `eye colour`."""
        return self.noun.partition(" of ")[0].partition(" in ")[0].split(" ")[-1]

    @property
    def groups(self) -> bool:
        return self.kind == "category" or (self.kind == "name" and bool(self.path))

    @property
    def ordered(self) -> bool:
        return self.kind in ("measure", "year", "date")


class Entity(Struct, frozen=True, eq=False):
    """The kind of thing that a table's rows are, with the field that names one and the other fields."""

    table: str
    noun: str  # empty where the rows are readings about other things, with no name of their own
    label: Attribute | None
    fields: tuple[Attribute, ...]

    @property
    def name_field(self) -> Attribute | None:
        """The label, if it is a name and not a number."""
        return self.label if self.label and self.label.kind == "name" else None

    @property
    def is_people(self) -> bool:
        return self.noun.split(" ")[-1] in PEOPLE or bool(self.label and len(self.label.columns) == 2)


class Schema(Struct, frozen=True):
    tables: dict[str, TableProfile]
    links: list[ForeignKey]
    entities: dict[str, Entity]

    @property
    def named_entities(self) -> list[Entity]:
        return [entity for entity in self.entities.values() if entity.name_field]

    def column_of(self, field: Attribute) -> ColumnProfile:
        return self.tables[field.table].columns[field.columns[0]]

    def named_by(self, field: Attribute) -> Entity | None:
        """The entity that a field's values are names of."""
        entity = self.entities.get(field.table)
        return entity if entity and entity.label and entity.label.columns == field.columns else None
