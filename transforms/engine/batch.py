"""A few pages of one file on their way through the stages, and the view that a stage has."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.pages import Texts, page_hashes, text_hashes
from edusieve.transforms.state.entries import Entry

# A column whose name starts so is saved between the phases, and goes into no shard.
INTERNAL = "edusieve:"
NOT_DROPPED = 255
BLOCKED = "blocked_site"  # No text of a page that is dropped for this reason is saved anywhere.


@dataclass
class Batch:
    entry: Entry
    start: int  # the first page's row in its file
    table: pa.Table  # the input's columns that were read, and those that stages added
    texts: Texts  # None for a page that has none, or whose text was not needed

    def __post_init__(self) -> None:
        self.reasons = np.full(len(self.texts), "", object)  # empty for a page that is still kept
        self.dropped_by = np.full(len(self.texts), NOT_DROPPED, np.uint8)  # which stage, from 0

    @property
    def kept(self) -> np.ndarray:
        return self.reasons == ""

    @cached_property
    def text_hash(self) -> np.ndarray:
        return text_hashes(self.texts)

    @cached_property
    def page_hash(self) -> np.ndarray:
        return page_hashes(self.table, self.texts, self.text_hash)

    def drop(self, reasons: np.ndarray) -> None:
        """One for each page, or an empty string. A page keeps the first reason that it is given."""
        self.reasons = np.where(self.kept, reasons.astype(object), self.reasons)

    def put(self, name: str, values: pa.Array | pa.ChunkedArray) -> None:
        """Add a column, or replace the one of that name."""
        if (index := self.table.schema.get_field_index(name)) < 0:
            self.table = self.table.append_column(name, values)
        else:
            self.table = self.table.set_column(index, name, values)

    def put_nulls(self, columns: Mapping[str, pa.DataType]) -> None:
        for name, kind in columns.items():
            self.put(name, pa.nulls(len(self.texts), kind))


class Pages:
    """The pages of a batch that no earlier stage has dropped. Every list has an item for each."""

    def __init__(self, batch: Batch, columns: Mapping[str, pa.DataType]) -> None:
        self.batch = batch
        self.rows = np.flatnonzero(batch.kept)
        self._columns = columns

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def texts(self) -> list[str]:
        return [self.batch.texts[row] or "" for row in self.rows.tolist()]

    @property
    def lots(self) -> np.ndarray:
        """A 64-bit number for each page, which looks random and is the same in every run."""
        rows = (self.batch.start + self.rows).astype(np.uint64)
        return self.batch.page_hash[self.rows] + rows * np.uint64(0x9E3779B97F4A7C15)

    def column(self, name: str) -> list[Any]:
        """The values of a column. They are None where the file lacks it."""
        if name == "text":
            return self.texts
        if name in self._columns and self.has(f"input_{name}"):
            raise ValueError(f"`{name}` is a column of its own, and the input's is `input_{name}`")
        return self.select(name.__eq__)[0].to_pylist() if self.has(name) else [None] * len(self)

    def has(self, name: str) -> bool:
        return name in self.batch.table.column_names

    def select(self, wanted: Callable[[str], object]) -> pa.Table:
        """The columns whose names pass a test, as an Arrow table."""
        table = self.batch.table.select(list(filter(wanted, self.batch.table.column_names)))
        if len(self) == len(table) or not table.num_columns:
            return table if table.num_columns else pa.table({"": pa.nulls(len(self))}).select([])
        return schemas.conform(table, list(schemas.plain(table.schema))).take(self.rows)

    def drop(self, reasons: Iterable[str | None]) -> None:
        """Give each page a reason to drop it, or None to keep it."""
        given = np.full(len(self.batch.texts), "", object)
        given[self.rows] = self._one_each([reason or "" for reason in reasons])
        self.batch.drop(given)

    def set(self, name: str, values: Any) -> None:
        """Fill one of the stage's `columns`, or replace the `text`."""
        if name == "text":
            for row, text in zip(self.rows.tolist(), self._one_each(list(values)), strict=True):
                self.batch.texts[row] = text
            return
        if name not in self._columns:
            raise ValueError(f"`{name}` is not among its `columns`")
        values = list(values) if isinstance(values, Iterator) else values
        own = pa.array(self._one_each(values), self._columns[name])
        places = np.full(len(self.batch.texts), -1)
        places[self.rows] = np.arange(len(self))
        self.batch.put(name, own.take(pa.array(places, mask=places < 0)))

    def _one_each(self, values: Any) -> Any:
        if len(values) != len(self):
            raise ValueError(f"it gave {len(values)} values for {len(self)} pages")
        return values
