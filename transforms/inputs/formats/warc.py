"""Raw crawls, which only `prepare` reads: a row for each record that stands for a page."""

import io
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from warcio.bufferedreaders import ChunkedDataReader

from edusieve.transforms.inputs.formats import base, implied, warc_records
from edusieve.transforms.inputs.formats.base import InputFile, Row, Wanted
from edusieve.transforms.inputs.formats.warc_records import HEADER_PARSER, MAX_HEADER_BYTES, Record
from edusieve.transforms.opt_out import is_opt_out

ENDING = r"\.warc" + base.COMPRESSED
# Common Crawl cuts pages at 5 MB.
MAX_BYTES = 8 << 20
# A row has either HTML or a fault, which says why not.
COLUMNS = {
    "warc_html": pa.binary(),
    "warc_content_type": pa.string(),
    "warc_fault": pa.string(),
    "warc_opted_out": pa.bool_(),
}
# Stands for the text, which is not known yet, in telling which file is which.
DIGEST = "warc_digest"
PARTS = (*COLUMNS, DIGEST)  # These go into no shard.
FAULTS = {
    (NOT_RESPONSE := "not_response"): "Neither an HTTP response nor a resource",
    (HTTP_STATUS := "http_status"): "A status other than 200",
    (NOT_HTML := "not_html"): "Not HTML",
    (MALFORMED := "malformed"): "A damaged record, or broken HTTP headers or compression",
    (TOO_LARGE := "too_large"): f"Over {MAX_BYTES >> 20} MB",
}

_SCHEMA = pa.schema(dict.fromkeys([*warc_records.COLUMNS, DIGEST], pa.string()) | COLUMNS)
_ABOUT_OTHERS = ("warcinfo", "request", "metadata")
_HTML = ("text/html", "application/xhtml+xml")
# Arrow's gzip also reads zlib's format, which HTTP calls deflate.
_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "gzip", "br": "brotli", "zstd": "zstd"}


def tables(file: InputFile, wanted: Wanted) -> Iterator[pa.Table]:
    with_html = wanted.columns is None or any(name in COLUMNS for name in wanted.columns)
    rows = wanted.rows(_rows(file, with_html))
    return base.as_tables(rows, partial(pa.Table.from_pylist, schema=_SCHEMA))


def page_columns(file: InputFile) -> pa.Schema:
    """Those that its pages keep, which are known without reading it."""
    return pa.schema(dict.fromkeys([*warc_records.COLUMNS, *implied.partitions(file)], pa.string()))


def _rows(file: InputFile, with_html: bool) -> Iterator[Row]:
    for record in warc_records.records(file, MAX_BYTES + 1):
        if record.damaged or record.headers["WARC-Type"] not in _ABOUT_OTHERS:
            row = {**record.columns, DIGEST: f"{len(record.content)} {zlib.crc32(record.content)}"}
            page = _page(record) if with_html else {}
            yield Row(row | page, len(page.get("warc_html", b"")))


def _page(record: Record) -> dict[str, Any]:
    headers, content, damaged, columns = record
    if damaged:
        return {"warc_fault": MALFORMED}
    if headers["WARC-Type"] == "resource":  # It has no HTTP headers, and states its own type.
        return _body(record, 0, headers)
    if headers["WARC-Type"] != "response" or not (columns["url"] or "").lower().startswith("http"):
        return {"warc_fault": NOT_RESPONSE}
    if not content.startswith(b"HTTP/"):
        return {"warc_fault": MALFORMED}
    head = io.BytesIO(content[:MAX_HEADER_BYTES])
    http = HEADER_PARSER.parse(head)
    if head.tell() == MAX_HEADER_BYTES:
        return {"warc_fault": MALFORMED}
    if http.get_statuscode() != "200":
        return {"warc_fault": HTTP_STATUS}
    return _body(record, head.tell(), http)


def _body(record: Record, start: int, http: Any) -> dict[str, Any]:
    # What the crawler found in the bytes outranks what the server claimed.
    kind = record.headers["WARC-Identified-Payload-Type"] or http["Content-Type"]
    if kind and not kind.strip().lower().startswith(_HTML):
        return {"warc_fault": NOT_HTML}
    if len(record.content) > MAX_BYTES:
        return {"warc_fault": TOO_LARGE}
    html = _unpack(record.content[start:], http)
    if html is None:
        return {"warc_fault": MALFORMED}
    if len(html) > MAX_BYTES:
        return {"warc_fault": TOO_LARGE}
    if not kind and not _looks_like_html(html):
        return {"warc_fault": NOT_HTML}
    return {
        "warc_html": html,
        "warc_content_type": http["Content-Type"],
        "warc_opted_out": any(is_opt_out(name, value) for name, value in http.headers),
    }


def _unpack(body: bytes, http: Any) -> bytes | None:
    if "chunked" in http.get_header("Transfer-Encoding", "").lower():
        body = ChunkedDataReader(io.BytesIO(body)).read()
    encoding = http.get_header("Content-Encoding", "").lower()
    if not (codec := _CODECS.get(encoding)):
        return body
    try:
        if encoding == "deflate" and body and body[0] & 0xF != zlib.DEFLATED:
            # Many servers leave out zlib's header, and browsers accept that.
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, MAX_BYTES + 1)
        return pa.input_stream(pa.py_buffer(body), compression=codec).read(MAX_BYTES + 1)
    except (OSError, zlib.error):
        # Some crawlers store the body unpacked, and leave the header as it was.
        return body if _looks_like_html(body) else None


def _looks_like_html(body: bytes) -> bool:
    start = body[:2048].lower()
    return b"<html" in start or b"<!doctype html" in start
