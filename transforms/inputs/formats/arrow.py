"""Arrow's own files and streams, as `datasets.save_to_disk` and Feather write them."""

import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from edusieve.transforms.inputs.datatypes import notes
from edusieve.transforms.inputs.formats.base import InputFile, Wanted, batch_rows, open_file

ENDING = r"\.(arrows?|feather|ipc)"
_FILE_START = b"ARROW1"
_STREAM_END = b"\xff\xff\xff\xff\0\0\0\0"


def tables(file: InputFile, wanted: Wanted) -> Iterator[pa.Table]:
    start = wanted.start
    with open_file(file, sequential=True) as source:
        for batch in _batches(source):
            if start < len(batch):
                notes.check_limits(batch.schema)
                batch.validate(full=True)  # Nothing else does, and a bad offset would crash.
                size = batch_rows(len(batch), batch.nbytes, sum(map(longest, batch.columns)))
                for row in range(start, len(batch), size):
                    yield pa.Table.from_batches([batch.slice(row, size)])
            start = max(0, start - len(batch))


def longest(values: pa.Array) -> int:
    """The bytes of the longest string, counting all of a dictionary's whether used or not."""
    if pa.types.is_dictionary(values.type) or pa.types.is_run_end_encoded(values.type):
        return longest(values.dictionary if pa.types.is_dictionary(values.type) else values.values)
    if isinstance(values, pa.ExtensionArray):
        return longest(values.storage)
    if notes.children(values.type):
        return sum(map(longest, notes.child_values(values)))
    if values.type in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return pc.max(pc.binary_length(values)).as_py() or 0
    if values.type in (pa.string_view(), pa.binary_view()):
        return max((len(value.as_buffer() or b"") for value in values), default=0)
    return 0


def _batches(source: Any) -> Iterator[pa.RecordBatch]:
    has_footer = source.read(len(_FILE_START)) == _FILE_START
    source.seek(0)
    if has_footer:
        reader = pa.ipc.open_file(source)
        yield from map(reader.get_batch, range(reader.num_record_batches))
        return
    yield from pa.ipc.open_stream(source)
    # Arrow takes a stream that was cut between batches for a shorter one, and stops at an end mark.
    if source.read(1):
        raise ValueError("it goes on after its stream's end")
    source.seek(-len(_STREAM_END), os.SEEK_END)
    if source.read() != _STREAM_END:
        raise ValueError("it is cut short")
