"""Split a WARC or WET file into records. After a damaged one, reading goes on at the next."""

import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from warcio.statusandheaders import StatusAndHeadersParser

from edusieve.transforms.inputs.formats import implied
from edusieve.transforms.inputs.formats.base import InputFile, codec_of, open_stream

# The columns that every record has.
COLUMNS = ("id", "dump", "url", "date", "file_path")
MAX_HEADER_BYTES = 64 << 10
HEADER_PARSER = StatusAndHeadersParser([], verify=False)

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


class _Splitter:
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
                content, self._closing = self._take(length), self._take(closing.end() - length)
                yield headers, content, False
                continue
            self._fill(size := min(length or 0, most))
            content = bytes(self._ahead[:size])
            found = self._skip_to_record(length or 0)
            yield headers, content[:found], length is None or not 0 <= found - length <= 4

    def _header(self) -> tuple[Any, int | None]:
        """A record's headers, and the length that they state."""
        self._fill(MAX_HEADER_BYTES)
        blank = _BLANK_LINE.search(self._ahead, 0, MAX_HEADER_BYTES)
        end = blank.end() if blank else self._ahead.rfind(b"\n", 0, MAX_HEADER_BYTES)
        if following := _START.search(self._ahead, 1, end):
            blank, end = None, following.start()
        headers = HEADER_PARSER.parse(io.BytesIO(self._take(end)))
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
                skipped += len(tail := self._take(_MARGIN))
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


def records(file: InputFile, most: int) -> Iterator[Record]:
    """Each holds its first `most` bytes. A longer one is taken to end at the next WARC header."""
    dump = folders_dump = file.crawl or implied.partitions(file).get("dump")
    with open_stream(file) as stream:
        for headers, content, damaged in _Splitter(stream, bool(codec_of(file))).split(most):
            if headers["WARC-Type"] == "warcinfo":
                lines = content.decode(errors="replace").splitlines()
                fields = dict(line.partition(":")[::2] for line in lines)
                dump = fields.get("isPartOf", "").strip() or folders_dump
            if url := headers["WARC-Target-URI"]:  # Some releases of Wget put it in angle brackets.
                url = url.removeprefix("<").removesuffix(">").replace(" ", "%20")
            values = headers["WARC-Record-ID"], dump, url, headers["WARC-Date"], file.relative
            yield Record(headers, content, damaged, dict(zip(COLUMNS, values, strict=True)))
