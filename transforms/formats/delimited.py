"""CSV and TSV, for labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import csv

from transforms.formats.base import BATCH_BYTES, InputFile, open_stream


def tables(
    file: InputFile, start: int, columns: Sequence[str] | None
) -> Iterator[tuple[int, pa.Table]]:
    """Every column is text: a type guessed from the first rows may not fit the later ones."""
    reading = csv.ReadOptions(block_size=BATCH_BYTES, use_threads=False)
    delimiter = "\t" if ".tsv" in file.name.lower() else ","
    parsing = csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    converting = csv.ConvertOptions(default_column_type=pa.string())
    row = 0
    with open_stream(file) as stream:
        for batch in csv.open_csv(stream, reading, parsing, converting):
            yield row, pa.Table.from_batches([batch])
            row += len(batch)
