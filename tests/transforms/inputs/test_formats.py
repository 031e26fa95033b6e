import bz2
import datetime as dt
import gzip
import io
import json
import lzma

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from warcio.warcwriter import WARCWriter

from edusieve.transforms.engine import tasks
from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.formats import base, jsonl
from edusieve.transforms.inputs.listing import list_inputs
from tests.support import save
from tests.transforms.inputs.files import fill, lines, parquet, rows_of, together, write

ROWS = [{"text": f"café\u2028{i}", "id": i} for i in range(600)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS).encode()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def long_zstd(data):
    packer = base.zstd.ZstdCompressor(options={base.zstd.CompressionParameter.window_log: 31})
    return packer.compress(data) + packer.flush()


def arrow(table, new=pa.ipc.new_stream):
    with new(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 300)
    return sink.getvalue()


def wet(pages):
    writer = WARCWriter(buffer := io.BytesIO())
    writer.write_record(writer.create_warcinfo_record("a.wet.gz", {"isPartOf": "CC-MAIN-2024-22"}))
    for i, page in enumerate(pages):
        headers = {"WARC-Date": "2024-05-18T01:58:10Z", "WARC-Record-ID": f"<urn:{i}>"}
        headers |= {"WARC-Refers-To": f"<urn:r{i}>", "WARC-Identified-Content-Language": "fra,eng"}
        data = page.encode(errors="surrogateescape")
        body = {"payload": io.BytesIO(data), "length": len(data)}
        url = f"https://example.org/{i}"
        record = writer.create_warc_record(url, "conversion", warc_headers_dict=headers, **body)
        writer.write_record(record)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", LINES),
        ("a.ndjson", b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n").strip()),
        ("a.json.gz", gzip.compress(LINES[:999]) + gzip.compress(LINES[999:])),
        ("A.JSONL.ZST", zstd(LINES[:999]) + zstd(LINES[999:])),
        ("a.jl.zstd", long_zstd(LINES)),
        ("a.json.bz2", bz2.compress(LINES[:999]) + bz2.compress(LINES[999:])),
        ("a.jsonl.xz", lzma.compress(LINES[:999]) + lzma.compress(LINES[999:])),
        ("a.jsonl.lz4", pa.compress(LINES, "lz4", asbytes=True)),
        ("array.json", b"\xef\xbb\xbf\n " + json.dumps(ROWS, indent=1).encode()),
        ("array.json.gz", gzip.compress(json.dumps(ROWS).encode())),
        ("a.arrow", arrow(pa.Table.from_pylist(ROWS))),
        ("a.feather", arrow(pa.Table.from_pylist(ROWS), pa.ipc.new_file)),
        ("000000_0", parquet(ROWS)),
        ("a.parquet.gzip", parquet(ROWS, compression="gzip")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_they_come(tmp_path, name, data):
    file = write(tmp_path, name, data)
    assert (rows_of(file), formats.inspect(file).rows) == (ROWS, 600)
    assert rows_of(file, start=255, stop=514) == ROWS[255:514]


@pytest.mark.parametrize(
    "line",
    [
        b'{"text": "cut',
        b"[1]",
        b"null",
        b'{"text": "\xe9"}',
    ],
)
def test_a_bad_line_is_named(tmp_path, line):
    file = write(tmp_path, "a.jsonl", LINES + b"\n" + line + b"\n" + LINES)
    with pytest.raises(formats.InputError, match=r"a\.jsonl: line 602\b"):
        formats.inspect(file)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'[\n{"text": "a"},\n5]', "item 2 is not a JSON object"),
        (b'[\n{"text": "a"},\n{"text": "\xe9"}]', "line 3 is not UTF-8"),
        (json.dumps(ROWS).encode(), "array past the limit"),
        (b'{"text": "a"}\r{"text": "b"}', "carriage returns"),
        (b'{\n "text": "a"\n}', "several lines"),
        ('{"text": "a"}\n'.encode("utf-16"), "line 1 is not UTF-8"),
        ('{"text": "a"}\n'.encode("utf-16-le"), "UTF-16"),
        (b'{"a":' * 130 + b"1" + b"}" * 130, "limit of 32 levels"),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "limit of 32 levels"),
        (lines({"m": {f"k{i}": 1}} for i in range(50_000)), "limit of 2,000 distinct fields"),
        (lines([{f"k{i}": 1 for i in range(50_000)}]), "limit of 2,000 distinct fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_that_is_refused_is_explained(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(jsonl, "MAX_ARRAY_BYTES", 1000)
    with pytest.raises(formats.InputError, match=rf"a\.json: .*{cause}"):
        formats.inspect(write(tmp_path, "a.json", data))


@pytest.mark.parametrize("fence", ["```", "~~~~"])
def test_a_code_fence_around_csv_is_no_row_and_one_in_a_cell_stays(tmp_path, fence):
    blocks = [f'"a\n{fence}\nb",1', f"{fence},0"]
    text = "".join(f"{fence}csv\ntext,label\n{block}\n{fence} \n" for block in blocks)
    [file] = list_inputs([fill(tmp_path, {"a.csv": text.encode()})], labels=True)
    expected = [{"text": f"a\n{fence}\nb", "label": "1"}, {"text": fence, "label": "0"}]
    assert rows_of(file) == expected


def test_the_deepest_nesting_allowed_can_be_written_and_read_back(tmp_path):
    deep = json.loads("[" * 32 + "1" + "]" * 32)
    table, _ = together(fill(tmp_path, {"a.jsonl": lines([{"x": deep}])}))
    assert table["x"].to_pylist() == [deep]
    with pytest.raises(formats.InputError, match="32 levels"):
        formats.inspect(write(tmp_path, "b.parquet", parquet([{"x": [deep]}])))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl.bz2", bz2.compress(LINES)[:-30]),
        ("a.jsonl.xz", lzma.compress(LINES)[:-30]),
        ("a.arrow", arrow(pa.Table.from_pylist(ROWS))[:-8]),
        ("b.arrow", arrow(pa.Table.from_pylist(ROWS)) * 2),
        ("part-00000", LINES),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_whole_or_not_its_format_is_named(tmp_path, name, data):
    with pytest.raises(formats.InputError, match=f"{name}.*--exclude"):
        formats.inspect(write(tmp_path, name, data))


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.zst", "a.wet.gz", "a.wet"])
def test_a_truncated_file_is_never_read_as_a_shorter_one(tmp_path, name):
    pages = wet(["some text " * 20] * 3)
    whole = {"jsonl.gz": gzip.compress(LINES), "jsonl.zst": zstd(LINES), "wet.gz": pages}
    data = whole.get(name[2:], gzip.decompress(pages))
    with pytest.raises(formats.InputError, match=name):
        formats.inspect(write(tmp_path, name, data[:-30]))
    with pytest.raises(formats.InputError, match=name):
        formats.inspect(
            write(tmp_path, name, data[: data.rfind(b"Length:") + 7] * (name == "a.wet"))
        )


def test_what_is_no_character_is_replaced_and_counted(tmp_path):
    pages = ["cut \ud83d", "\ude00\ud83d\U0001f600", "\\ud83d \ufffd"]
    file = write(tmp_path, "a.jsonl", lines({"text": page, "m": {"\udc00": 1}} for page in pages))
    expected = ["cut \ufffd", "\ufffd\ufffd\U0001f600", "\\ud83d \ufffd"]
    assert rows_of(file) == [{"text": page, "m": {"\ufffd": 1}} for page in expected]
    assert formats.inspect(file).repaired == 6
    file = write(tmp_path, "a.wet.gz", wet(["a \udc94quote", "real \ufffd"]))
    assert rows_of(file, columns=["text"]) == [{"text": "a \ufffdquote"}, {"text": "real \ufffd"}]
    assert formats.inspect(file).repaired == 1


def test_sparks_timestamps_keep_their_dates(tmp_path):
    rows = [{"at": dt.datetime(year, 12, 31, 1, 2, 3, 456789)} for year in (1, 2020, 9999)]
    data = parquet(rows, use_deprecated_int96_timestamps=True, store_schema=False)
    assert together(fill(tmp_path, {"a.parquet": data}))[0].to_pylist() == rows


def test_text_stored_as_bytes_is_text_and_other_bytes_stay(tmp_path):
    file = write(tmp_path, "a.parquet", parquet([{"body": "é".encode(), "hash": b"\xff"}]))
    layout = formats.inspect(file, text_column="body")
    assert layout.schema.types == [pa.string(), pa.binary()]
    [table] = formats.read(file)
    assert formats.texts(file, table, "body") == ["é"]
    with pytest.raises(formats.InputError, match="UTF8"):
        formats.texts(file, table, "hash")


@pytest.mark.parametrize("ending", ["jsonl", "parquet", "arrow"])
def test_folders_and_metadata_give_the_columns_that_a_file_lacks(tmp_path, ending):
    save_as = {
        "jsonl": lines,
        "parquet": parquet,
        "arrow": lambda r: arrow(pa.Table.from_pylist(r)),
    }
    metadata = {"dump": "B", "url": "u", "token_count": 3, "other": 1}
    rows = {"a": {"text": "a"}, "b": {"text": "b", "metadata": metadata}}
    rows["c"] = {"text": "c", "dump": "C", "lang": None, "metadata": metadata}
    folder = tmp_path / "run=7/in/dump=A%2F1/lang=007/n=__HIVE_DEFAULT_PARTITION__"
    fill(folder, {f"{name}.{ending}": save_as[ending]([row]) for name, row in rows.items()})
    for given_as in (tmp_path / "run=7/in", folder, folder / "*.*"):
        assert together(given_as)[0].drop_columns("metadata").to_pydict() == {
            "text": ["a", "b", "c"],
            "dump": ["A/1", "B", "C"],
            "lang": ["007", "007", None],
            "n": [None] * 3,
            "url": [None, "u", "u"],
            "token_count": [None, 3, 3],
        }
    for name, dump in zip("abc", ["A/1", "B", "C"], strict=True):
        [file] = list_inputs([f"{folder}/{name}.{ending}"])
        assert formats.inspect(file).dumps == {dump}
        assert rows_of(file, columns=["dump"]) == [{"dump": dump}]


def test_dumps_are_spelled_as_they_will_be_written(tmp_path):
    file = write(tmp_path, "a.jsonl", lines([{"dump": [1]}] * 256 + [{"dump": "a"}]))
    assert formats.inspect(file).dumps == {"[1]", "a"}


def test_wet_records_get_exactly_the_files_own_facts(tmp_path):
    file = write(tmp_path, "a.warc.wet.gz", wet(["first", "", "caf\u00e9\r\n"]))
    assert formats.inspect(file).rows == 3
    assert rows_of(file, start=2) == [
        {
            "text": "caf\u00e9\r\n",
            "id": "<urn:2>",
            "dump": "CC-MAIN-2024-22",
            "url": "https://example.org/2",
            "date": "2024-05-18T01:58:10Z",
            "file_path": "a.warc.wet.gz",
            "content_language": "fra,eng",
            "refers_to": "<urn:r2>",
        }
    ]


@pytest.mark.parametrize("kind", ["parquet", "parquet without its schema", "arrow"])
def test_repeated_huge_pages_come_a_few_at_a_time(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(base, "BATCH_BYTES", 1 << 20)
    pages = pa.DictionaryArray.from_arrays([None, 0] + [1] * 300, ["small", "x" * 1_000_000])
    table = pa.table({"text": pages})
    data = arrow(table) if kind == "arrow" else parquet(table, store_schema=kind == "parquet")
    sizes = list(map(len, formats.read(write(tmp_path, f"a.{kind.split()[0]}", data))))
    assert (sum(sizes), max(sizes)) == (302, 4)


def test_one_huge_row_group_is_streamed(tmp_path):
    pages = pa.table({"text": [f"{i} {'x' * 20_000}" for i in range(10_000)]})
    size = pages.nbytes
    (file,) = list_inputs([save(pages, tmp_path / "a.parquet", write_batch_size=16)])
    del pages
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in formats.read(file)]
    assert max(held) < size / 4


@settings(max_examples=25)
@given(st.integers(0, 700), st.integers(0, 700), st.integers(1, 400))
def test_any_range_of_parquet_rows(tmp_path_factory, start, length, group):
    path = tmp_path_factory.mktemp("range") / "a.parquet"
    (file,) = list_inputs([save(pa.Table.from_pylist(ROWS), path, row_group_size=group)])
    assert rows_of(file, start=start, stop=start + length) == ROWS[start : start + length]


@given(st.integers(0, 50_000), st.integers(100, 60_000), st.integers(100, 9_000))
def test_tasks_start_at_whole_chunks_and_seldom_share_a_remote_row_group(rows, group, chunk):
    seek_rows = tuple(range(0, max(rows, 1), group))
    local, remote = (
        list(tasks.task_starts(url, rows, seek_rows, chunk)) for url in ("/a", "s3://a")
    )
    every = list(range(0, max(rows, 1), chunk))
    assert local == every if group <= chunk else set(local) <= set(every)
    assert set(every) & set(seek_rows) <= set(remote) <= set(every)
    shared = [start - start % group for start in remote if start % group]
    assert sum(min(group, rows - first) for first in shared) <= rows / 10
