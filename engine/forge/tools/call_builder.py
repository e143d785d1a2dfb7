"""Writes each step of a chain as a call in one of the two tool families."""

from typing import Any

from vakra_engine.data.records import Call, Family
from vakra_engine.forge.rejection import Rejected

LabelRef = str  # `$label$`, which stands for an earlier result


class CallBuilder:
    """Collects a chain's calls. A repeated step adds no call, and refers to the earlier result."""

    def __init__(self, family: Family) -> None:
        self.calls: list[Call] = []
        self._is_slot_filling = family == "slot_filling"

    def filter(self, data: LabelRef, key: str, condition: str, value: Any) -> LabelRef:
        arguments = {"data": data, "key_name": key, "value": value}
        if self._is_slot_filling:
            return self._call("FILTERED", "filter_data", **arguments, condition=condition)
        return self._call("FILTERED", f"select_data_{condition}", **arguments)

    def union(self, first: LabelRef, second: LabelRef) -> LabelRef:
        return self._call("COMBINED", "concatenate_data", data_label_1=first, data_label_2=second)

    def sort(self, data: LabelRef, key: str, *, ascending: bool) -> LabelRef:
        if self._is_slot_filling:
            return self._call("SORTED", "sort_data", data=data, key_name=key, ascending=ascending)
        tool = "sort_data_ascending" if ascending else "sort_data_descending"
        return self._call("SORTED", tool, data=data, key_name=key)

    def year_month_or_day(self, data: LabelRef, key: str, pattern: str) -> LabelRef:
        if self._is_slot_filling:
            return self._transform(data, key, "datetime", {"pattern": pattern})
        tool = "transform_data_to_datetime_part"
        return self._call("TRANSFORMED", tool, data=data, key_name=key, datetime_pattern=pattern)

    def substring(self, data: LabelRef, key: str, start: int, end: int) -> LabelRef:
        bounds = {"start_index": start, "end_index": end}
        if self._is_slot_filling:
            return self._transform(data, key, "substring", bounds)
        return self._call("TRANSFORMED", "transform_data_to_substring", data=data, key_name=key, **bounds)

    def aggregate(
        self, data: LabelRef, operation: str, key: str | None = None, *, distinct: bool = False
    ) -> LabelRef:
        options = ({"key_name": key} if key else {}) | ({"distinct": True} if distinct else {})
        if self._is_slot_filling:
            return self._call(
                "AGGREGATE", "aggregate_data", data=data, aggregation_operation=operation, **options
            )
        return self._call("AGGREGATE", f"compute_data_{operation}", data=data, **options)

    def column(
        self, data: LabelRef, key: str, *, distinct: bool = False, limit: int | None = None
    ) -> LabelRef:
        if self._is_slot_filling:
            options = {"distinct": distinct, "limit": -1 if limit is None else limit}
            return self._call("COLUMN", "retrieve_data", data=data, key_name=key, **options)
        values = self._call("COLUMN", f"get_{key}s", data=data)
        if distinct:
            values = self._call("DISTINCT", "select_unique_values", unique_array=values)
        return values if limit is None else self._call("FIRST", "truncate", truncate_array=values, n=limit)

    def calculate(self, operation: str, first: LabelRef | float, second: LabelRef | float) -> LabelRef:
        if not isinstance(first, str) and not isinstance(second, str):
            raise Rejected("not_translatable")
        return self._call("RESULT", "Calculator", input_1=first, input_2=second, operation=operation)

    def _transform(self, data: LabelRef, key: str, kind: str, options: dict[str, Any]) -> LabelRef:
        arguments = {"data": data, "key_name": key, "operation_type": kind, "operation_args": options}
        return self._call("TRANSFORMED", "transform_data", **arguments)

    def _call(self, kind: str, name: str, /, **arguments: Any) -> LabelRef:
        call = next((call for call in self.calls if (call.name, call.arguments) == (name, arguments)), None)
        if call is None:
            self.calls.append(call := Call(name, arguments, f"{kind}_{len(self.calls)}"))
        return f"${call.label}$"
