"""Common Crawl's WET files: one page for each `conversion` record."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from edusieve.transforms.inputs.formats import base, warc
from edusieve.transforms.inputs.formats.base import MAX_PAGE_BYTES, InputFile, Row, Wanted

ENDING = r"(\.warc)?\.wet" + base.COMPRESSED
_HEADERS = {"content_language": "WARC-Identified-Content-Language", "refers_to": "WARC-Refers-To"}
_SCHEMA = pa.schema(dict.fromkeys(["text", *warc.RECORD_COLUMNS, *_HEADERS], pa.string()))
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


def tables(file: InputFile, wanted: Wanted) -> Iterator[pa.Table]:
    return base.as_tables(wanted.rows(_rows(file)), partial(pa.Table.from_pylist, schema=_SCHEMA))


def _rows(file: InputFile) -> Iterator[Row]:
    """A damaged record is a page with no text."""
    for number, record in enumerate(warc.records(file, MAX_PAGE_BYTES + 1), 1):
        kind = record.headers["WARC-Type"]
        content = b"" if record.damaged else record.content
        if len(content) > MAX_PAGE_BYTES:
            raise ValueError(f"record {number} passes the limit of {MAX_PAGE_BYTES >> 20} MB")
        if kind == "conversion" or record.damaged:
            text = content.decode(errors="replace")
            repairs = text.count(_REPLACEMENT) - content.count(_REPLACEMENT.encode())
            own = {column: record.headers[header] for column, header in _HEADERS.items()}
            yield Row({"text": text, **record.columns, **own}, len(content), repairs)
        elif kind not in ("warcinfo", "metadata"):
            raise ValueError(f"record {number} is a `{kind}`, so this is not WET")
