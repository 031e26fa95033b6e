"""The one reader for every command: `inspect` a file, then `read` its rows as Arrow tables."""

import re
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from types import ModuleType

import pyarrow as pa

from edusieve.transforms.inputs import remote, schemas, storage
from edusieve.transforms.inputs.datatypes import notes
from edusieve.transforms.inputs.formats import arrow, delimited, implied, jsonl, parquet, warc, wet
from edusieve.transforms.inputs.formats.base import (
    MAX_DUMPS,
    InputError,
    InputFile,
    Layout,
    MissingColumnError,
    Wanted,
    dumps_in,
    repairs_in,
)

# A format is a module with `ENDING`, a pattern for its names, and `tables(file, wanted)`.
_FORMATS = (parquet, jsonl, arrow, wet, warc, delimited)


def names(labels: bool = False, raw: bool = False) -> str:
    """The formats that a command reads, for a message."""
    known = "Parquet (.parquet), Arrow (.arrow), JSON (.jsonl, .json; also .gz, .zst, .bz2 or .xz)"
    if labels:
        known += ", CSV"
    if raw:
        known += ", WARC (.warc.gz)"
    return f"{known} or WET (.wet.gz)"


def is_readable(file: InputFile, labels: bool = False) -> bool:
    reader, _ = _split_name(file)
    return reader is not None and (labels or reader is not delimited)


def is_raw(file: InputFile) -> bool:
    """Whether it holds HTML, which only `prepare` can turn into text."""
    return _split_name(file)[0] is warc


def is_wet(file: InputFile) -> bool:
    return _split_name(file)[0] is wet


def is_indexed(file: InputFile) -> bool:
    """Whether a footer tells its rows, and reading can start in the middle."""
    return _split_name(file)[0] is parquet


def stem(file: InputFile) -> str:
    """The file's name without its format's ending."""
    return _split_name(file)[1]


def fetched(file: InputFile) -> AbstractContextManager[None]:
    """Meanwhile, what is read of a remote file with no index is kept on disk, and fetched once."""
    needs_no_copy = storage.is_local(file.url) or is_indexed(file)
    return nullcontext() if needs_no_copy else remote.copied(file.url, file.stamp)


def inspect(file: InputFile, limit: int | None = None, text_column: str = "text") -> Layout:
    """Parquet answers from its footer. Other formats are read through, or just past `limit`."""
    with _blaming(file):
        layout = parquet.inspect(file, limit) if is_indexed(file) else _scan(file, limit)
        _refuse_repeated_names(layout.schema)
        if len(layout.dumps) > MAX_DUMPS:
            raise ValueError(f"its `dump` column has over {MAX_DUMPS} values, each a folder")
        schema = layout.schema
        for index, field in enumerate(schema):  # Impala and old Hive store text as bytes.
            if field.name in (text_column, "dump") and field.type == pa.binary():
                schema = schema.set(index, field.with_type(pa.string()))
        return replace(layout, schema=schema)


def glance(file: InputFile, text_column: str) -> Layout:
    """The layout of a file's start: a thousand rows only if its first two have no such column."""
    layout = inspect(file, 1, text_column)
    return layout if text_column in layout.schema.names else inspect(file, 1000, text_column)


def read(
    file: InputFile,
    *,
    start: int = 0,
    stop: int | None = None,
    columns: Sequence[str] | None = None,
    types: pa.Schema | None = None,
) -> Generator[pa.Table]:
    """Rows `start` to `stop` in small tables, whose columns may vary: see `schemas.conform`.

    JSON has no types of its own. It takes `types`, if they hold it, whichever rows are read.
    """
    reader, _ = _split_name(file)
    assert reader is not None
    if stop is not None and stop <= start:
        return
    if reader is warc and columns is not None:
        columns = [*columns, warc.DIGEST]
    wanted = Wanted(start, stop, columns, pa.schema([]) if types is None else types)
    folders = implied.partitions(file)
    row = start
    with _blaming(file):
        for table in reader.tables(file, wanted):
            table = implied.add_to_table(table, folders)
            if columns is not None:
                table = _select(table, columns)
            if stop is not None and row + len(table) >= stop:
                yield table.slice(0, stop - row)
                return
            yield table
            row += len(table)


def texts(file: InputFile, table: pa.Table, column: str) -> list[str | None]:
    """A table's texts, with None for those that are null, empty or only white space."""
    column = warc.DIGEST if is_raw(file) else column
    if column not in table.column_names:
        return [None] * len(table)
    with _blaming(file):
        values = table[column]
        if schemas.plain(table.select([column]).schema)[0].type == pa.binary():
            values = values.cast(pa.large_binary()).cast(pa.large_string())  # Fails unless UTF-8.
        found = schemas.as_text(values).to_pylist()
    return [text if text and not text.isspace() else None for text in found]


def require_column(file: InputFile, layout: Layout, column: str, option: str) -> None:
    if layout.rows and column not in layout.schema.names:
        raise MissingColumnError(
            f"{file.url} has no column `{column}`. Its columns are: "
            f"{', '.join(layout.schema.names)}. Name the right one with {option}, "
            "or leave the file out with --exclude."
        )


def require_text(file: InputFile, layout: Layout, column: str) -> None:
    if is_raw(file):
        return  # Its text is still to be extracted.
    require_column(file, layout, column, "--text-column")
    if layout.rows and not schemas.is_text(field := layout.schema.field(column)):
        raise MissingColumnError(
            f"Column `{column}` of {file.url} holds {field.type}, not text. "
            "Name the right one with --text-column."
        )


def _scan(file: InputFile, limit: int | None) -> Layout:
    schema = pa.schema([])
    rows = 0
    repaired = 0
    dumps = set[str | None]()
    dump_types = set()
    stop = None if limit is None else limit + 1
    # HTML goes into no shard, so here it need not be unpacked.
    columns = warc.page_columns(file).names if is_raw(file) else None
    for table in read(file, stop=stop, columns=columns):
        _refuse_repeated_names(table.schema)
        schema = schemas.widen(schema, schemas.of_table(table))
        notes.check_limits(schema)
        rows += len(table)
        repaired += repairs_in(table)
        dumps |= dumps_in(table)
        dump_types |= {field.type for field in table.schema if field.name == "dump"}
        if len(dumps) > MAX_DUMPS:
            break
    if len(dump_types - {pa.null()}) > 1:  # How a dump is spelled depends on its final type.
        tables = read(file, stop=rows, columns=["dump"], types=schema)
        dumps = {dump for table in tables for dump in dumps_in(table)}
    return Layout(schema, rows, frozenset(dumps), repaired=repaired)


def _refuse_repeated_names(schema: pa.Schema) -> None:
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise ValueError(f"it has two columns named `{name}`")


def _select(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    for name in columns:
        if name not in table.column_names:
            table = table.append_column(name, pa.nulls(len(table)))
    return table.select(list(dict.fromkeys(columns)))


def _split_name(file: InputFile) -> tuple[ModuleType | None, str]:
    for reader in _FORMATS:
        if match := re.search(f"{reader.ENDING}$", file.name, re.IGNORECASE):
            return reader, file.name[: match.start()] or file.name
    return None, file.name


def _blaming(file: InputFile) -> AbstractContextManager[None]:
    advice = "Mend or replace the file, or leave it out with --exclude."
    return storage.explained(f"Cannot read {file.url}", advice, InputError)
