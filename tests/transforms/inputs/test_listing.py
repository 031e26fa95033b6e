"""Every file under an input is read, reported as left out, or refused by name."""

import gzip
import shutil

import pytest

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs import download
from edusieve.transforms.inputs.listing import absolute, list_inputs
from tests import stores
from tests.transforms.inputs.files import fill, lines, parquet, rows_of

PAGES = lines([{"text": "one"}, {"text": "two"}])


def listed(*patterns, **options):
    left = {}
    files = list_inputs(list(map(str, patterns)), left_out=left.__setitem__, **options)
    return [file.relative for file in files], left


def test_pages_are_read_under_odd_names_and_side_files_are_reported(tmp_path):
    data = ["000000_0", "_2024/a.jsonl", "_success_stories.jsonl", "a.jl", "logs/chat.jsonl"]
    data += ["metadata.json", "set/documents/a.json.gz", "x/attributes/a.jsonl"]
    side = ["_SUCCESS", "_metadata", ".a.jl.crc", "._a.jl", ".tool.json", "README.md", "MD5SUMS"]
    side += ["_temporary/0/a.parquet", ".git/config", "cache-0123456789abcdef.arrow", "old.bak"]
    side += ["run/executor.json", "run/stats/00000.json", "run/completions/00000", "run/stats.json"]
    side += ["set/attributes/toxic/a.json.gz", "dataset_info.json"]
    fill(tmp_path, dict.fromkeys(data + side, PAGES) | {"state.json": b'{\n"_split": "train"\n}'})
    files, left = listed(tmp_path, exclude=["*.bak"])
    assert files == data
    whole = {"_temporary/0/a.parquet": "_temporary/", ".git/config": ".git/"}
    assert set(left) == {f"{tmp_path}/{whole.get(name, name)}" for name in [*side, "state.json"]}
    assert left[str(tmp_path / "old.bak")] == "excluded"


def test_one_page_under_a_side_files_name_is_read(tmp_path):
    fill(tmp_path, {"manifest.json": lines([{"body": "a page"}])})
    assert listed(tmp_path, text_column="body") == (["manifest.json"], {})


@pytest.mark.parametrize(
    "name", ["a.jsonl.1", "notes.txt", "lesson.md", "a.orc", "a.csv", ".2024/a.jsonl", ".b.parquet"]
)
def test_what_may_be_data_is_refused_by_name_until_excluded(tmp_path, name):
    fill(tmp_path, {"a.jsonl": PAGES, name: PAGES})
    with pytest.raises(EdusieveError, match=f"{name}.*--exclude"):
        listed(tmp_path)
    assert listed(tmp_path, exclude=[name])[0] == ["a.jsonl"]


@pytest.mark.parametrize(
    ("kind", "mark", "data"),
    [
        ("Delta", "_delta_log/00000000000000000000.json", "day=1/part-0.parquet"),
        ("Hudi", ".hoodie/hoodie.properties", "day=1/a.parquet"),
        ("Iceberg", "metadata/00001-5f1c.metadata.json", "data/day=1/a.parquet"),
    ],
)
def test_a_table_is_refused_however_it_is_reached(tmp_path, kind, mark, data):
    table = tmp_path / "table"
    fill(table, {mark: b"{}", data: parquet([{"text": "deleted"}]), "../a.jsonl": PAGES})
    for pattern in (
        tmp_path,
        table,
        tmp_path / "**/*.parquet",
        (table / data).parent,
        table / data,
    ):
        with pytest.raises(EdusieveError, match=f"{table} holds a table in the {kind} .* Export"):
            listed(pattern, exclude=[mark.partition("/")[0]])
    assert listed(tmp_path, exclude=["table"])[0] == ["a.jsonl"]


def test_a_relative_glob_works_in_a_folder_with_brackets(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path / "crawl [2024]", {"in/a.jsonl": PAGES}))
    for pattern in ("in/*.jsonl", absolute("in/*.jsonl"), "in", absolute("in")):
        assert listed(pattern)[0] == ["a.jsonl"]


def test_relative_paths_tell_the_files_of_several_inputs_apart(tmp_path):
    fill(tmp_path, {"a/x/0.jsonl": PAGES, "b/x/0.jsonl": PAGES, "b/1.jsonl": PAGES})
    assert listed(tmp_path / "a", tmp_path / "b")[0] == ["a/x/0.jsonl", "1.jsonl", "b/x/0.jsonl"]


def test_a_list_is_known_in_any_letter_case(tmp_path):
    fill(tmp_path, {"a.jsonl": PAGES, "ALL.PATHS.GZ": gzip.compress(b"a.jsonl\r\n")})
    assert listed(tmp_path / "ALL.PATHS.GZ") == (["a.jsonl"], {})


@pytest.mark.parametrize("line", [b"gone.jsonl", b"a.jsonl/b.jsonl", b"a\0.jsonl"])
def test_a_line_of_a_list_that_leads_nowhere_is_named(tmp_path, line):
    fill(tmp_path, {"a.jsonl": PAGES, "all.paths.gz": gzip.compress(line)})
    with pytest.raises(EdusieveError, match=f"A list names {tmp_path}/{line.decode()}"):
        listed(tmp_path / "all.paths.gz")


@pytest.mark.parametrize("fault", [403, stores.HANG_UP])
def test_a_list_is_waited_for_only_while_its_server_is_busy(monkeypatch, fault):
    monkeypatch.setattr(download, "FIRST_WAIT", 0.0001)
    path = "crawl-data/CC-MAIN-2024-10/warc/a.warc.gz"
    with stores.web({"all.paths.gz": gzip.compress(path.encode())}) as gate:
        url, options = f"{gate.url}/all.paths.gz", {"raw": True, "crawl_root": gate.url}
        gate.fault = lambda request: fault
        with pytest.raises(EdusieveError, match="Check the URL"):
            listed(url, **options)
        assert len(gate.requests) == 5
        gate.fault = lambda request: 503 if len(gate.requests) < 15 else None
        assert listed(url, **options) == ([path], {})


def test_an_archive_is_read_through_a_glob_at_its_top(tmp_path):
    rows = [{"text": f"page {number}"} for number in range(20_000)]  # These take several reads.
    folder = fill(tmp_path / "in", {"a.jsonl": lines(rows)})
    [file] = list_inputs([f"zip://*.jsonl::{shutil.make_archive(folder, 'zip', folder)}"])
    assert rows_of(file) == rows
