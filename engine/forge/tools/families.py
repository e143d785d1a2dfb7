"""Spells each step of a chain in one of the two tool families."""

from typing import Any

from vakra_engine.data.records import Call, Family
from vakra_engine.forge.rejection import Rejected

Reference = str  # `$label$`, which stands for an earlier result


class Steps:
    """Collects calls. A step that was already taken gives its earlier result."""

    def __init__(self, family: Family) -> None:
        self.calls: list[Call] = []
        self._slots = family == "slot_filling"

    def filter(self, data: Reference, key: str, condition: str, value: Any) -> Reference:
        if self._slots:
            return self._call(
                "FILTERED", "filter_data", data=data, key_name=key, value=value, condition=condition
            )
        return self._call("FILTERED", f"select_data_{condition}", data=data, key_name=key, value=value)

    def union(self, first: Reference, second: Reference) -> Reference:
        return self._call("COMBINED", "concatenate_data", data_label_1=first, data_label_2=second)

    def sort(self, data: Reference, key: str, *, ascending: bool) -> Reference:
        if self._slots:
            return self._call("SORTED", "sort_data", data=data, key_name=key, ascending=ascending)
        return self._call(
            "SORTED", f"sort_data_{'a' if ascending else 'de'}scending", data=data, key_name=key
        )

    def year_month_or_day(self, data: Reference, key: str, pattern: str) -> Reference:
        if self._slots:
            return self._transform(data, key, "datetime", {"pattern": pattern})
        tool = "transform_data_to_datetime_part"
        return self._call("TRANSFORMED", tool, data=data, key_name=key, datetime_pattern=pattern)

    def substring(self, data: Reference, key: str, start: int, end: int) -> Reference:
        bounds = {"start_index": start, "end_index": end}
        if self._slots:
            return self._transform(data, key, "substring", bounds)
        return self._call("TRANSFORMED", "transform_data_to_substring", data=data, key_name=key, **bounds)

    def aggregate(
        self, data: Reference, operation: str, key: str | None = None, *, distinct: bool = False
    ) -> Reference:
        options = ({"key_name": key} if key else {}) | ({"distinct": True} if distinct else {})
        if self._slots:
            return self._call(
                "AGGREGATE", "aggregate_data", data=data, aggregation_operation=operation, **options
            )
        return self._call("AGGREGATE", f"compute_data_{operation}", data=data, **options)

    def column(
        self, data: Reference, key: str, *, distinct: bool = False, limit: int | None = None
    ) -> Reference:
        if self._slots:
            options = {"distinct": distinct, "limit": -1 if limit is None else limit}
            return self._call("COLUMN", "retrieve_data", data=data, key_name=key, **options)
        values = self._call("COLUMN", f"get_{key}s", data=data)
        if distinct:
            values = self._call("DISTINCT", "select_unique_values", unique_array=values)
        return values if limit is None else self._call("FIRST", "truncate", truncate_array=values, n=limit)

    def calculate(self, operation: str, first: Reference | float, second: Reference | float) -> Reference:
        if not isinstance(first, str) and not isinstance(second, str):
            raise Rejected("not_translatable")
        return self._call("RESULT", "Calculator", input_1=first, input_2=second, operation=operation)

    def _transform(self, data: Reference, key: str, kind: str, options: dict[str, Any]) -> Reference:
        arguments = {"data": data, "key_name": key, "operation_type": kind, "operation_args": options}
        return self._call("TRANSFORMED", "transform_data", **arguments)

    def _call(self, kind: str, name: str, /, **arguments: Any) -> Reference:
        call = next((call for call in self.calls if (call.name, call.arguments) == (name, arguments)), None)
        if call is None:
            self.calls.append(call := Call(name, arguments, f"{kind}_{len(self.calls)}"))
        return f"${call.label}$"
