"""SQL endpoints as data: a statement, its parameters and the shape of its reply."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from vakra_engine.data.catalog.shapes import Object, Shape

CATALOG_VERSION = 1
# Stands for as many placeholders as the endpoint's one `Split` binding has items.
PLACEHOLDER_LIST = "?..."

ParameterType = Literal["string", "integer", "number", "boolean"]
Scalar = str | int | float | bool | None


class _Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Parameter(_Record, frozen=True):
    name: str
    type: ParameterType = "string"
    description: str = ""
    default: Scalar | UnsetType = UNSET

    @property
    def required(self) -> bool:
        return self.default is UNSET


class Pattern(_Record, frozen=True, tag_field="kind", tag="pattern"):
    """Binds text with arguments set into it, as `LIKE` needs: `%{title}%`."""

    template: str


class Split(_Record, frozen=True, tag_field="kind", tag="split"):
    """Binds each piece of a text argument to its own placeholder."""

    parameter: str
    separator: str = ","
    integers: bool = False


class Fixed(_Record, frozen=True, tag_field="kind", tag="fixed"):
    value: Scalar


Binding = str | Pattern | Split | Fixed  # a string names a parameter, bound as given


class Endpoint(_Record, frozen=True, kw_only=True):
    name: str
    description: str
    sql: str
    parameters: tuple[Parameter, ...] = ()
    bindings: tuple[Binding, ...] | None = None  # one for each `?`; by default the parameters, in order
    reply: Object
    empty: dict[str, Any] | None = None  # the reply to no rows; by default each key of `reply` with `[]`
    path: str = ""  # the HTTP route it came from, which old tool names and error texts spell out

    @property
    def bound(self) -> tuple[Binding, ...]:
        if self.bindings is not None:
            return self.bindings
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def empty_reply(self) -> dict[str, Any]:
        return self.empty if self.empty is not None else empty_lists(self.reply.fields)

    @property
    def input_schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {p.name: {"type": p.type, "description": p.description} for p in self.parameters},
            "required": [p.name for p in self.parameters if p.required],
        }


class Catalog(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The endpoints of one domain's database."""

    version: int = CATALOG_VERSION
    endpoints: tuple[Endpoint, ...]


def empty_lists(fields: dict[str, Shape]) -> dict[str, Any]:
    return {key: [] for key in fields}
