"""What is fetched from a store, and what its passing errors do, counted at loopback servers."""

import gzip
import random
import uuid
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pytest

from edusieve.transforms.inputs import download, formats, remote, sample
from edusieve.transforms.inputs.listing import list_inputs, unchanged
from edusieve.transforms.inputs.sample import sample_pages
from edusieve.transforms.inputs.storage import Folder
from tests import stores
from tests.transforms.inputs.files import lines, parquet, rows_of


def pages(count, seed=0, size=500):
    noise = random.Random(seed)
    return [
        {"text": noise.randbytes(size).hex(), "id": f"{seed}-{i}", "dump": f"CC-{i % 2}", "n": i}
        for i in range(count)
    ]


@pytest.fixture(autouse=True)
def short_waits_and_little_memory(monkeypatch):
    monkeypatch.setattr(remote, "_recent", remote._Blocks(3 << 20))
    monkeypatch.setattr(download, "FIRST_WAIT", 0.001)


@contextmanager
def served(name, data, **options):
    with stores.web({name: data}, **options) as gate:
        [file] = list_inputs([f"{gate.url}/{name}"])
        gate.sent.clear()
        yield gate, file


def test_a_footer_is_fetched_once_and_a_row_group_in_one_request():
    rows = pages(3000)
    data = parquet(rows, row_group_size=500)
    with served("a.parquet", data) as (gate, file):
        assert formats.inspect(file, 100).dumps == {"CC-0", "CC-1"}
        assert len(gate.sent) == 3
        for start in range(0, 3000, 500):
            assert rows_of(file, start=start, stop=start + 500) == rows[start : start + 500]
        assert len(gate.sent) == 9 and sum(gate.sent) < 1.001 * len(data)
    with served("b.parquet", data) as (gate, file):
        assert len(rows_of(file, columns=["id", "n"])) == 3000
        assert sum(gate.sent) < 0.02 * len(data)


def test_a_large_row_group_is_streamed_and_fetched_once(monkeypatch):
    monkeypatch.setattr(remote, "BLOCK", 1 << 18)
    data = parquet(rows := pages(4000))
    with served("a.parquet", data) as (gate, file):
        assert rows_of(file) == rows
        assert sum(gate.sent) <= len(data) and max(gate.sent) < len(data) / 2


def test_a_file_with_no_index_is_fetched_once_and_only_as_far_as_it_is_read(monkeypatch):
    monkeypatch.setattr(remote, "_recent", remote._Blocks(0))
    data = gzip.compress(lines(rows := pages(6000)), 1)
    with served("a.jsonl.gz", data) as (gate, file), formats.fetched(file):
        assert formats.inspect(file, 100).rows == 101
        assert sum(gate.sent) < len(data) / 10
        assert (formats.inspect(file).rows, rows_of(file)) == (6000, rows)
        assert len(data) <= sum(gate.sent) < 1.05 * len(data)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_server_that_ignores_ranges_gives_the_same_rows(name):
    rows = pages(300)
    with served(name, {"a.parquet": parquet, "a.jsonl": lines}[name](rows), ranges=False) as found:
        assert rows_of(found[1]) == rows


def test_a_sample_stays_within_its_budget_and_covers_the_crawl(monkeypatch):
    tables = [pa.Table.from_pylist(pages(2000, seed, size=250)) for seed in range(12)]
    options = {"row_group_size": 50, "write_statistics": ["n"]}
    files = {f"data/{i:02}.parquet": parquet(t, **options) for i, t in enumerate(tables)}
    monkeypatch.setattr(sample, "BUDGET", budget := 1_200_000)
    monkeypatch.setattr(sample, "_MIN_COST", 0)
    with stores.hub(files) as gate:
        drawn = sample_pages(list_inputs(["hf://datasets/org/crawl/data"]), 600, seed=0)
    assert sum(gate.sent) < 1.25 * budget < sum(map(len, files.values())) / 8
    assert len({page.id for page in drawn}) == 600 and len({page.file for page in drawn}) == 12
    assert 200 < sum(page.row >= 1000 for page in drawn) < 400


@pytest.mark.parametrize("fault", [429, 503, stores.HANG_UP])
@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz"])
def test_passing_errors_are_retried_and_lasting_ones_are_not_blamed_on_the_file(name, fault):
    rows = pages(20)
    data = parquet(rows) if name == "a.parquet" else gzip.compress(lines(rows))
    with stores.web({name: data}) as gate:
        gate.fault = lambda request: fault if len(gate.requests) % 5 else None
        [file] = list_inputs([f"{gate.url}/{name}"])
        assert rows_of(file) == rows and unchanged(file)
        gate.fault = lambda request: fault
        file = replace(file, stamp="nothing of this one is kept")
        for action in (rows_of, formats.inspect, unchanged, lambda one: list_inputs([one.url])):
            with pytest.raises(download.RefusedError, match=name):
                action(file)
        gate.requests.clear()
        with pytest.raises(download.RefusedError, match="on every try"):
            rows_of(file)
        assert len(gate.requests) == 9 or fault == stores.HANG_UP  # aiohttp repeats those itself.
        gate.fault = lambda request: 403
        gate.requests.clear()
        with pytest.raises(formats.InputError, match="403"):
            rows_of(file)
        assert len(gate.requests) == 1


@pytest.mark.parametrize("protocol", ["gs", "s3"])
def test_errors_that_outlast_a_stores_own_retries_are_known_as_passing(protocol, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("gcsfs.retry.is_retriable", lambda error: False)
    monkeypatch.setattr(download, "ATTEMPTS", 2)
    with {"gs": stores.gcs, "s3": stores.s3}[protocol]() as gate:
        folder = Folder(f"{protocol}://bucket/{uuid.uuid4().hex}")
        folder.write("a.jsonl", lines(pages(3)))
        [file] = list_inputs([folder.url])
        for status, error in ((429, download.RefusedError), (403, formats.InputError)):
            gate.fault = lambda request, status=status: status
            with pytest.raises(error):
                rows_of(file)


def test_the_hub_is_retried_and_waiting_on_its_rate_limit_is_shown(caplog):
    with stores.hub({"a.jsonl": lines(rows := pages(3))}) as gate:
        answer, limited = gate.answer, {"/api/", "/resolve/"}

        def limit_once(request):
            if part := next((part for part in limited if part in request.path), None):
                limited.remove(part)
                return 429, {"Retry-After": "0"}, b""
            return answer(request)

        gate.answer = limit_once
        assert rows_of(list_inputs(["hf://datasets/org/crawl"])[0]) == rows
    assert "answered 429. Waiting" in caplog.text and "Hugging Face: Rate limit" in caplog.text
