"""Makes endpoints for generated queries, and near-misses: similar endpoints that no task needs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from random import Random

from msgspec.structs import replace

from vakra_engine.data.catalog import Endpoint, Parameter, column_list
from vakra_engine.data.catalog.records import ParameterType
from vakra_engine.data.records import Call
from vakra_engine.forge.questions.phrases import joined
from vakra_engine.forge.questions.query import Ask, Condition, Query, Test, lookup, to_sql
from vakra_engine.forge.questions.single_queries import ENDPOINT_ASKS, possible_fields
from vakra_engine.forge.schema.records import Attribute, Entity, Schema
from vakra_engine.forge.schema.words import identifier_of, plain_words, plural
from vakra_engine.forge.tools.catalog import CatalogBuilder, free_name, shortened

# For each ask: the start of the tool's name, and of its description.
_TITLES: dict[Ask, tuple[str, str]] = {
    "value": ("get_{thing}_{field}", "Look up the {field} recorded for one {thing}"),
    "names": ("list_{things}", "List the {labels} of {things}"),
    "count": ("get_{thing}_count", "Count {things}"),
    "total": ("get_{thing}_{field}_sum", "Add up the {field} of {things}"),
    "average": ("get_{thing}_{field}_mean", "Calculate the mean {field} of {things}"),
    "highest": ("get_{thing}_{field}_max", "Get the maximum value of {field} over {things}"),
    "lowest": ("get_{thing}_{field}_min", "Get the minimum value of {field} over {things}"),
    "most": (
        "find_{thing}_with_max_{field}",
        "Get the {label} of the {thing} with maximum {field}, out of {things}",
    ),
    "least": (
        "find_{thing}_with_min_{field}",
        "Get the {label} of the {thing} with minimum {field}, out of {things}",
    ),
    "variety": ("count_distinct_{thing}_{fields}", "Count the distinct {fields} of {things}"),
    "commonest": ("find_most_frequent_{thing}_{field}", "Get the {field} that occurs most often in {things}"),
    "share": ("get_{thing}_share", "Calculate the percentage that match a given {last}, out of {things}"),
    "gap": (
        "compare_{thing}_{figure}",
        "Subtract the {figure} for a second {last} from that for a first, over {things}",
    ),
}
# For each test: what ends each parameter's name, and how the parameter is described.
_PARAMETERS: dict[Test, tuple[tuple[str, str], ...]] = {
    "is": (("", "The exact {}"),),
    "above": (("_above", "Keep only those whose {} is greater than this"),),
    "below": (("_below", "Keep only those whose {} is less than this"),),
    "between": (("_from", "The lowest {} to include"), ("_to", "The highest {} to include")),
    "either": (("_1", "The first {}"), ("_2", "The second {}")),
}
_FILTERS: dict[Test, tuple[str, str]] = {
    "is": ("{}", "a given {}"),
    "above": ("{}_above", "{} above a threshold"),
    "below": ("{}_below", "{} below a threshold"),
    "between": ("{}_range", "{} within a range"),
    "either": ("{}_pair", "either of two values of {}"),
}


class QueryEndpoints:
    def __init__(self, catalog: CatalogBuilder, schema: Schema) -> None:
        self.catalog = catalog
        self._schema = schema
        self._queries: dict[Hashable, Query] = {}
        self._by_target: dict[Hashable, list[Query]] = defaultdict(list)

    def call(self, query: Query) -> Call:
        """The call that answers a query. Its endpoint is added if it is new."""
        if query.shape not in self._queries:
            self._queries[query.shape] = query
            self._by_target[query.target].append(query)
        endpoint = self.catalog.get(query.shape) or self.catalog.add(query.shape, self._endpoint(query))
        values = (value for condition in query.conditions for value in condition.values)
        arguments = {p.name: value for p, value in zip(endpoint.parameters, values, strict=True)}
        return Call(endpoint.name, arguments)

    def by_name(self) -> dict[str, Query]:
        """An example query for each endpoint."""
        endpoints = ((self.catalog.get(shape), query) for shape, query in self._queries.items())
        return {endpoint.name: query for endpoint, query in endpoints if endpoint}

    def with_same_target(self, query: Query) -> list[Query]:
        """An example query for each endpoint that computes the same thing, under any conditions."""
        return self._by_target[query.target]

    def add_near_misses(self, size: int, rng: Random) -> None:
        """Grow the catalog to `size` with endpoints that differ in one respect from those in use."""
        seen = 0
        while seen < len(self._queries):
            neighbours = [list(_neighbours(query)) for query in list(self._queries.values())[seen:]]
            seen = len(self._queries)
            while neighbours := [options for options in neighbours if options]:
                for options in rng.sample(neighbours, len(neighbours)):
                    if len(self.catalog) >= size:
                        return
                    self.call(options.pop(rng.randrange(len(options))))

    def _endpoint(self, query: Query) -> Endpoint:
        parameters: dict[tuple[Attribute, int], Parameter] = {}
        for condition in query.conditions:
            for position, (ending, text) in enumerate(_PARAMETERS[condition.test]):
                noun = _compared_noun(query.entity, condition.field)
                name = free_name(identifier_of(noun, "value") + ending, [p.name for p in parameters.values()])
                # Listing other values would let an agent skip the hop that finds one.
                choices = self._schema.column_of(condition.field).choices if noun in ("gender", "sex") else ""
                parameters[condition.field, position] = Parameter(
                    name, self._type(condition.field), text.format(noun) + choices
                )
        bindings: list[str] = []

        def bind(condition: Condition, position: int) -> str:
            bindings.append(parameters[condition.field, position].name)
            return "?"

        sql = to_sql(query, bind)
        name, description = _title(query)
        result = query.result.noun if query.result else query.ask
        return Endpoint(
            name=name,
            description=description,
            sql=sql,
            parameters=tuple(parameters.values()),
            bindings=tuple(bindings) if len(bindings) > len(parameters) else None,
            reply=column_list(identifier_of(result, "value")),
        )

    def _type(self, field: Attribute) -> ParameterType:
        if field.kind == "measure":
            return "number"
        return "integer" if field.ordered or self._schema.column_of(field).storage == "integer" else "string"


def query_named(name: str, schema: Schema) -> Query | None:
    """Finds the query, with blank values, whose endpoint would have this name."""
    for entity in schema.entities.values():
        for ask in ENDPOINT_ASKS:
            for field in possible_fields(entity, ask):
                is_lookup = ask == "value" and entity.label and field
                start = lookup(entity, field, "") if is_lookup and field else Query(entity, ask, field)
                if found := _extended_to(name, start):
                    return found
    return None


def _extended_to(name: str, query: Query) -> Query | None:
    title, conditions = _title(query)[0], query.conditions
    tests = [condition.test for condition in conditions]
    is_whole = {"share": bool(tests), "gap": tests[-1:] == ["either"]}.get(query.ask, True)
    if is_whole and shortened(title) == name:
        return query
    if not name.startswith(f"{title}_") or (query.ask == "value" and query.entity.label):
        return None
    for field in query.entity.fields:
        usable: tuple[Test, ...] = ("is", "above", "below", "between") if field.ordered else ("is", "either")
        for test in usable if field.ordered or field.groups else ():
            if all(field != condition.field for condition in conditions):
                added = Condition(field, test, (0,) * len(_PARAMETERS[test]))
                if found := _extended_to(name, replace(query, conditions=(*conditions, added))):
                    return found
    return None


def _compared_noun(entity: Entity, field: Attribute) -> str:
    if field == entity.label:
        return field.noun if field.noun == entity.noun else f"{entity.noun} {field.noun}"
    if field.kind == "date":
        return field.noun.replace("date", "year") if "date" in field.noun else f"{field.noun} year"
    return field.noun


def _title(query: Query) -> tuple[str, str]:
    entity, conditions = query.entity, query.conditions
    thing = entity.noun or f"{' '.join(plain_words(entity.table))} record"
    field, label = query.field.noun if query.field else "", entity.label.noun if entity.label else ""
    nouns = [_compared_noun(entity, condition.field) for condition in conditions]
    words = {
        "thing": thing, "things": plural(thing), "field": field, "fields": field and plural(field),
        "label": label, "labels": label and plural(label), "last": "".join(nouns[-1:]),
        "figure": f"mean {field}" if field else "count",
    }  # fmt: skip
    name, description = (template.format(**words) for template in _TITLES[query.ask])
    filters = [
        (_FILTERS[c.test][0].format(n), _FILTERS[c.test][1].format(n))
        for c, n in zip(conditions, nouns, strict=True)
    ]
    if query.ask == "value" and entity.label:
        return identifier_of(name, "get"), f"{description}, given its {label}."
    if filters:
        name += "_by_" + "_and_".join(short for short, _ in filters)
    if narrowing := filters[:-1] if query.ask in ("share", "gap") else filters:
        description += " with " + joined([text for _, text in narrowing])
    return identifier_of(name, "get"), f"{description}."


def _neighbours(query: Query) -> Iterator[Query]:
    entity, conditions = query.entity, query.conditions
    tested = {condition.field for condition in conditions}
    is_lookup = query.ask == "value"
    summaries = [ask for ask in ENDPOINT_ASKS if ask not in ("value", "share", "gap")]
    for ask in [query.ask] if is_lookup else summaries:
        for field in possible_fields(entity, ask):
            if field not in tested and (ask == query.ask or field in (query.field, None)):
                yield replace(query, ask=ask, field=field)
    if is_lookup or not conditions:
        return
    first, rest = conditions[0], conditions[1:]
    if rest:
        yield replace(query, conditions=rest)
    if first.test in ("above", "below"):
        opposite = replace(first, test="below" if first.test == "above" else "above")
        yield replace(query, conditions=(opposite, *rest))
    for field in entity.fields:
        if field.groups and first.field.groups and field not in (*tested, query.field):
            yield replace(query, conditions=(replace(first, field=field), *rest))
