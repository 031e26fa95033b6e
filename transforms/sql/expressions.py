"""Users' SQL over a page's columns.

A rule sees each file's values in that file's own types, so no other file can change its verdict.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import islice, product
from typing import Literal, Self

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edusieve.models.errors import EdusieveError, RuleError, first_line
from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.datatypes import notes, widening
from edusieve.transforms.sql import trees

Kind = Literal["BOOLEAN", "DOUBLE", "VARCHAR"]
_TEXT_MAY_HOLD = [pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")]
_MOST_TRIES = 256


class UnknownColumnError(EdusieveError):
    pass


@dataclass(frozen=True)
class Expression:
    option: str
    sql: str
    kind: Kind
    columns: pa.Schema  # those that it reads, spelled as it does, in the types seen at launch

    @classmethod
    def checked(cls, option: str, text: str, kind: Kind, schema: pa.Schema) -> Self:
        try:
            columns = _columns(option, text, schema)
            result = _project(text, columns.empty_table()).limit(0).to_arrow_table().schema.types[0]
        except duckdb.BinderException as error:
            raise UnknownColumnError(
                f"{option} cannot be used: {_cause(error)}. The columns are: {_listed(schema)}."
            ) from None
        except duckdb.Error as error:
            raise EdusieveError(f"{option} is not valid SQL: {_cause(error)}.") from None
        numbers = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        if kind == "BOOLEAN" and not pa.types.is_boolean(result):
            raise EdusieveError(f"{option} gives {result}. Make it a condition, such as `x > 0.5`.")
        if kind == "DOUBLE" and not any(is_number(result) for is_number in numbers):
            raise EdusieveError(f"{option} gives {result}, and must give a number.")
        return cls(option, text, kind, columns)

    def reads(self, column: str) -> bool:
        return column.casefold() in map(str.casefold, self.columns.names)

    def __call__(self, table: pa.Table) -> pa.ChunkedArray:
        readings = [list(_readings(table, field)) for field in self.columns]
        errors = []
        for columns in islice(product(*readings), _MOST_TRIES):
            try:
                rows = _project(self.sql, pa.table(list(columns), self.columns.names), len(table))
                return rows.project(f"value::{self.kind}").to_arrow_table()[0]
            except (duckdb.Error, pa.ArrowException, ValueError) as error:
                errors.append(error)
        raise RuleError(
            f"makes {self.option} fail: {_cause(errors[0])}. Mend the file, or pass --forget."
        )

    def holds(self, table: pa.Table) -> np.ndarray:
        return np.asarray(self(table).fill_null(False))


def _readings(table: pa.Table, usual: pa.Field) -> Iterator[pa.Array]:
    """A column in its own type, and then in those to try if the rule does not suit that.

    A number may be stored as text in one file, and an `id` that is text elsewhere as a number.
    """
    own = _own_values(table, usual.name)
    if own.null_count == len(own):
        yield pa.nulls(len(own), usual.type)
        return
    yield _without_nan(own)
    kinds = _TEXT_MAY_HOLD if own.type == pa.string() else [pa.string()]
    if notes.children(usual.type):  # This file may lack a field that the rule names.
        kinds = [widening.wider(usual.with_type(own.type), usual).type, usual.type]
    for kind in kinds:
        with suppress(pa.ArrowException, ValueError, AttributeError):
            yield _without_nan(widening.convert(own, kind))


def _own_values(table: pa.Table, name: str) -> pa.Array:
    """SQL ignores letter case. A page with several spellings gives the rule's own, if not null."""
    spellings = sorted(one for one in table.column_names if one.casefold() == name.casefold())
    spellings.sort(key=lambda one: one != name)
    if not spellings:
        return pa.nulls(len(table))
    kind = reduce(widening.wider, schemas.plain(table.select(spellings).schema)).type
    columns = [widening.convert(table[one].combine_chunks(), kind) for one in spellings]
    return pc.coalesce(*columns) if columns[1:] else columns[0]


def _without_nan(values: pa.Array) -> pa.Array:
    """NaN is how pandas writes a missing number, and DuckDB takes it for the greatest."""
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_nan(values), None, values)
    if not notes.children(values.type):
        return values
    children = [_without_nan(child) for child in notes.child_values(values)]
    return widening.nest(values, children, values.type)


def _project(text: str, table: pa.Table, rows: int = 0) -> duckdb.DuckDBPyRelation:
    value = duckdb.SQLExpression(text)
    pages = trees.cursor().from_arrow(
        table if table.num_columns else pa.table({"": pa.nulls(rows)})
    )
    pages.filter(value.isnull())  # Refuses sums and windows, which would see only one batch.
    return pages.project(value.alias("value"))


def _columns(option: str, text: str, schema: pa.Schema) -> pa.Schema:
    """Those that an expression names. It must give each page the same value every time."""
    nodes = list(trees.walk(trees.parse(text)))
    named = {name.casefold(): name for node in nodes for name in node.get("column_names", [])}
    # In `date.age()`, the parser takes the column for a schema.
    named |= {node["schema"].casefold(): node["schema"] for node in nodes if node.get("schema")}
    fields = {field.name.casefold(): field for field in schema}
    if any(map(trees.may_change, nodes)) or (named.keys() - fields.keys()) & trees.CLOCK_WORDS:
        raise EdusieveError(
            f"{option} may use only a page's own named columns, so that every run gives the "
            "same rows: no subquery, *, clock or random(). For a sample, use hash(id) % 10 = 0."
        )
    fields |= {key: schema.field(name) for key, name in named.items() if name in schema.names}
    return pa.schema(fields[key].with_name(name) for key, name in named.items() if key in fields)


def _cause(error: Exception) -> str:
    return first_line(error).split("Error: ", 1)[-1].replace(" in FROM clause!", "")


def _listed(schema: pa.Schema) -> str:
    return ", ".join(schema.empty_table().flatten().column_names)
