"""Raw crawls: a row for each record that stands for a page. WET files hold such records too."""

import io
import re
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from warcio.bufferedreaders import ChunkedDataReader
from warcio.statusandheaders import StatusAndHeadersParser

from edusieve.transforms.inputs.formats import base, implied
from edusieve.transforms.inputs.formats.base import InputFile, Row, Wanted
from edusieve.transforms.opt_out import is_opt_out

ENDING = r"\.warc" + base.COMPRESSED
# Common Crawl cuts pages at 5 MB.
MAX_BYTES = 8 << 20
RECORD_COLUMNS = ("id", "dump", "url", "date", "file_path")  # Every record has these.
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
TOO_LARGE = "too_large"  # Extraction gives this reason too.
FAULTS = {
    "not_response": "Neither an HTTP response nor a resource",
    "http_status": "A status other than 200",
    "not_html": "Not HTML",
    "malformed": "A damaged record, or broken HTTP headers or compression",
    TOO_LARGE: f"Over {MAX_BYTES >> 20} MB",
}

_SCHEMA = pa.schema(dict.fromkeys([*RECORD_COLUMNS, DIGEST], pa.string()) | COLUMNS)
_ABOUT_OTHERS = ("warcinfo", "request", "metadata")
_HTML = ("text/html", "application/xhtml+xml")
# Arrow's gzip also reads zlib's format, which HTTP calls deflate.
_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "gzip", "br": "brotli", "zstd": "zstd"}
_MAX_HEADER_BYTES = 64 << 10
_HEADER_PARSER = StatusAndHeadersParser([], verify=False)
_BLOCK_BYTES = 1 << 18
_MARGIN = 256  # Enough for a record's closing lines and the start of the next.
_START = re.compile(rb"WARC/[01]\.\d\d?[ \r]{0,9}\n[\w-]{1,60}:")
_CLOSING = re.compile(rb"[\s\0]*+")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_ENDINGS = (b"\n\r\n", b"\n\n", b"\0" * 8)  # Some tools pad a file with zeros.


class Record(NamedTuple):
    headers: Any
    content: bytes
    damaged: bool  # Its header has no end, or its length is wrong.
    columns: dict[str, str | None]


def records(file: InputFile, most: int) -> Iterator[Record]:
    """Each holds its first `most` bytes. A longer one is taken to end at the next WARC header."""
    dump = folders_dump = file.crawl or implied.partitions(file).get("dump")
    with base.open_stream(file) as stream:
        for headers, content, damaged in _Splitter(stream, bool(base.codec_of(file))).split(most):
            if headers["WARC-Type"] == "warcinfo":
                lines = content.decode(errors="replace").splitlines()
                fields = dict(line.partition(":")[::2] for line in lines)
                dump = fields.get("isPartOf", "").strip() or folders_dump
            if url := headers["WARC-Target-URI"]:  # Some releases of Wget put it in angle brackets.
                url = url.removeprefix("<").removesuffix(">").replace(" ", "%20")
            values = headers["WARC-Record-ID"], dump, url, headers["WARC-Date"], file.relative
            yield Record(headers, content, damaged, dict(zip(RECORD_COLUMNS, values, strict=True)))


def tables(file: InputFile, wanted: Wanted) -> Iterator[pa.Table]:
    with_html = wanted.columns is None or any(name in COLUMNS for name in wanted.columns)
    rows = wanted.rows(_rows(file, with_html))
    return base.as_tables(rows, partial(pa.Table.from_pylist, schema=_SCHEMA))


def page_columns(file: InputFile) -> pa.Schema:
    """Those that its pages keep, which are known without reading it."""
    return pa.schema(dict.fromkeys([*RECORD_COLUMNS, *implied.partitions(file)], pa.string()))


def _rows(file: InputFile, with_html: bool) -> Iterator[Row]:
    for record in records(file, MAX_BYTES + 1):
        if record.damaged or record.headers["WARC-Type"] not in _ABOUT_OTHERS:
            row = {**record.columns, DIGEST: f"{len(record.content)} {zlib.crc32(record.content)}"}
            page = _page(record) if with_html else {}
            yield Row(row | page, len(page.get("warc_html", b"")))


def _page(record: Record) -> dict[str, Any]:
    headers, content, damaged, columns = record
    if damaged:
        return {"warc_fault": "malformed"}
    if headers["WARC-Type"] == "resource":  # It has no HTTP headers, and states its own type.
        return _body(record, 0, headers)
    if headers["WARC-Type"] != "response" or not (columns["url"] or "").lower().startswith("http"):
        return {"warc_fault": "not_response"}
    if not content.startswith(b"HTTP/"):
        return {"warc_fault": "malformed"}
    head = io.BytesIO(content[:_MAX_HEADER_BYTES])
    http = _HEADER_PARSER.parse(head)
    if head.tell() == _MAX_HEADER_BYTES:
        return {"warc_fault": "malformed"}
    if http.get_statuscode() != "200":
        return {"warc_fault": "http_status"}
    return _body(record, head.tell(), http)


def _body(record: Record, start: int, http: Any) -> dict[str, Any]:
    # What the crawler found in the bytes outranks what the server claimed.
    kind = record.headers["WARC-Identified-Payload-Type"] or http["Content-Type"]
    if kind and not kind.strip().lower().startswith(_HTML):
        return {"warc_fault": "not_html"}
    if len(record.content) > MAX_BYTES:
        return {"warc_fault": TOO_LARGE}
    html = _unpack(record.content[start:], http)
    if html is None:
        return {"warc_fault": "malformed"}
    if len(html) > MAX_BYTES:
        return {"warc_fault": TOO_LARGE}
    if not kind and not _looks_like_html(html):
        return {"warc_fault": "not_html"}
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


class _Splitter:
    """Splits a stream into records. After a damaged one, it goes on at the next."""

    def __init__(self, stream: io.BufferedReader, is_compressed: bool) -> None:
        """A codec shows where a file is cut. Without one, only its last record can tell."""
        self._stream, self._is_compressed = stream, is_compressed
        self._ahead = bytearray()
        self._closing: bytes | None = None  # The lines after the last sound record.
        self._fill(_MARGIN)
        self._ahead = self._ahead.lstrip()
        if self._ahead and not _START.match(self._ahead):
            raise ValueError("its first line is not that of a WARC record")

    def split(self, most: int) -> Iterator[tuple[Any, bytes, bool]]:
        while self._ahead:
            headers, length = self._header()
            if length is not None and length <= most and (closing := self._closing_at(length)):
                content = self._take(length)
                self._closing = self._take(closing.end() - length)
                yield headers, content, False
                continue
            size = min(length or 0, most)
            self._fill(size)
            content = bytes(self._ahead[:size])
            found = self._skip_to_record(length or 0)
            yield headers, content[:found], length is None or not 0 <= found - length <= 4

    def _header(self) -> tuple[Any, int | None]:
        """A record's headers, and the length that they state."""
        self._fill(_MAX_HEADER_BYTES)
        blank = _BLANK_LINE.search(self._ahead, 0, _MAX_HEADER_BYTES)
        end = blank.end() if blank else self._ahead.rfind(b"\n", 0, _MAX_HEADER_BYTES)
        if following := _START.search(self._ahead, 1, end):
            blank = None
            end = following.start()
        headers = _HEADER_PARSER.parse(io.BytesIO(self._take(end)))
        stated = headers.get_header("Content-Length", "")
        return headers, int(stated) if blank and re.fullmatch("[0-9]{1,18}", stated) else None

    def _closing_at(self, length: int) -> re.Match[bytes] | None:
        """The white space that ends a record there, if another record or the end follows it."""
        self._fill(length + _MARGIN)
        closing = _CLOSING.match(self._ahead, length, length + _MARGIN // 2)
        if closing and length <= closing.end() == len(self._ahead):
            is_whole = closing[0] == self._closing or closing[0].count(b"\n") > 1
            return closing if self._is_compressed or is_whole else None
        return closing if closing and _START.match(self._ahead, closing.end()) else None

    def _skip_to_record(self, length: int) -> int:
        """Pass over a record that should have this length, and tell how many bytes it had."""
        skipped = 0
        while not (found := _START.search(self._ahead)):
            skipped += len(self._take(max(0, len(self._ahead) - _MARGIN)))
            if not self._fill(len(self._ahead) + 1):
                tail = self._take(_MARGIN)
                skipped += len(tail)
                signs_of_an_end = tail.endswith(_ENDINGS), 0 < length < skipped - 1
                if not (any(signs_of_an_end) if self._is_compressed else all(signs_of_an_end)):
                    raise ValueError("it is cut short, in its last record")
                return skipped
        return skipped + len(self._take(found.start()))

    def _fill(self, size: int) -> bool:
        """Whether that many bytes lie ahead."""
        while len(self._ahead) < size and (block := self._stream.read(_BLOCK_BYTES)):
            self._ahead += block
        return len(self._ahead) >= size

    def _take(self, size: int) -> bytes:
        taken = bytes(memoryview(self._ahead)[:size])
        del self._ahead[:size]
        return taken
