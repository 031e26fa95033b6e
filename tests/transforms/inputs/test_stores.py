"""Storage and `curate` on gs://, s3:// and hf://, against servers on loopback."""

import errno
import gzip
import hashlib
import io
import json
import os
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edusieve.models.errors import EdusieveError
from edusieve.pipelines import curate
from edusieve.transforms.duplicates.exchange import Exchange
from edusieve.transforms.inputs import storage
from edusieve.transforms.inputs.listing import list_inputs, unchanged
from edusieve.transforms.inputs.storage import Folder
from tests import stores
from tests.support import fineweb


@pytest.fixture(scope="module", params=["gs", "s3"])
def server(request):
    with {"gs": stores.gcs, "s3": stores.s3}[request.param]() as gate:
        yield request.param, gate


@pytest.fixture
def gate(server):
    server[1].fault = lambda request: None
    return server[1]


@pytest.fixture
def store(server, gate):
    return Folder(f"{server[0]}://bucket/{uuid.uuid4().hex}")


def from_another_machine(url, data):
    fs, path = storage.filesystem(url)
    type(fs)(skip_instance_cache=True).pipe_file(path, data)


def each_fails_once(fault):
    seen = set()

    def decide(request):
        if (key := (request.method, request.path, request.headers.get("range"))) not in seen:
            seen.add(key)
            return fault

    return decide


def parquet(table, **options):
    pq.write_table(table, sink := io.BytesIO(), **options)
    return sink.getvalue()


def run(pages, output, model, *flags):
    return curate.main([f"--input={pages}", f"--output={output}", f"--model={model}", *flags])


def manifest(output):
    return Folder(str(output)).read_json("manifest.json")


def shards(output):
    return {name: Folder(str(output)).read(name) for name in Folder(str(output)).sizes("data")}


@pytest.fixture(scope="module")
def crawl():
    lines = "".join(json.dumps(row) + "\n" for row in fineweb(30, seed=1).to_pylist())
    return {
        "sample/10BT/a.parquet": parquet(fineweb(60), row_group_size=20),
        "sample/10BT/more/b.jsonl.gz": gzip.compress(lines.encode()),
        "README.md": b"No pages here.",
    }


@pytest.fixture(scope="module")
def expected(crawl, model, tmp_path_factory):
    """The shards that local files give."""
    folder = Folder(str(tmp_path_factory.mktemp("local")))
    for name, data in crawl.items():
        folder.write(f"in/{name}", data)
    assert run(folder / "in", folder / "out", model) == 0
    assert len(shards(folder / "out")) == 2
    return shards(folder / "out")


@pytest.fixture
def pages(store, crawl):
    for name, data in crawl.items():
        store.write(f"in/{name}", data)
    return store / "in"


def test_input_output_scores_and_model_all_live_in_a_store(
    store, pages, model, expected, capsys, monkeypatch
):
    monkeypatch.setenv("EDUSIEVE_DEBUG", "1")
    for path in Path(model).iterdir():
        store.write(f"model/{path.name}", path.read_bytes())
    assert run(pages, store / "out", store / "model") == 0
    assert shards(store / "out") == expected and manifest(store / "out")["complete"]

    recut = ["--threshold=2", f"--scores={store / 'out'}"]
    assert run(pages, store / "loose", store / "model", *recut) == 0
    first, second = manifest(store / "out"), manifest(store / "loose")
    assert second["last_run"]["scored"] == 0 and second["pages"]["kept"] > first["pages"]["kept"]

    written = b"".join(store.read(name) for name in store.sizes("out"))
    assert stores.SECRET not in "".join(capsys.readouterr()) + written.decode("latin-1")


def test_one_command_follows_a_growing_crawl(store, pages, model, capsys):
    def night():
        status, written = run(pages, store / "out", model), manifest(store / "out")
        return status, written["complete"], written["last_run"]["scored"]

    assert night() == (0, True, 90)
    new = parquet(fineweb(25, seed=2))
    from_another_machine(f"{pages}/new.parquet", new[: len(new) // 2])
    assert night() == (1, False, 0) and "new.parquet" in capsys.readouterr().err
    from_another_machine(f"{pages}/new.parquet", new)
    assert night() == (0, True, 25)
    assert night() == (0, True, 0) and "Nothing new" in capsys.readouterr().err


def test_a_failed_upload_leaves_no_shard_and_costs_no_score(store, gate, pages, model, expected):
    def no_shards(request):
        named = request.path.encode() + request.body[:500]
        return 403 if request.method in ("PUT", "POST") and b"out/data/" in named else None

    gate.fault = no_shards
    assert run(pages, store / "out", model) == 1
    assert shards(store / "out") == {} and not manifest(store / "out")["complete"]
    gate.fault = lambda request: None
    assert run(pages, store / "out", model) == 0
    assert shards(store / "out") == expected and manifest(store / "out")["last_run"]["scored"] == 0


def test_a_chunk_costs_few_requests(store, gate, model):
    def requests(chunks):
        store.write(f"{chunks}/in.parquet", parquet(fineweb(10 * chunks), row_group_size=10))
        gate.requests.clear()
        paths = store / f"{chunks}/in.parquet", store / f"{chunks}/out"
        assert run(*paths, model, "--chunk-size=10") == 0
        return len(gate.requests)

    few, many = requests(2), requests(12)
    print(f"{store.url}: {(many - few) / 10} requests a chunk, and {few} for a run of two")
    assert (many - few) / 10 < 13


@pytest.mark.parametrize("pattern", ["", "@v1/sample/10BT", "/sample/**/*.*"])
def test_input_from_the_hub(crawl, model, expected, tmp_path, capsys, pattern):
    with stores.hub(crawl) as gate:
        assert run(f"hf://datasets/org/crawl{pattern}", tmp_path, model) == 0
        assert shards(tmp_path) == expected
        assert stores.SECRET in gate.requests[-1].headers["authorization"]
        assert stores.SECRET not in "".join(capsys.readouterr()) + str(manifest(tmp_path))


def test_a_hub_data_set_may_grow_and_stumble(model, tmp_path):
    files = {"data/a.parquet": parquet(fineweb(20))}
    with stores.hub(files) as gate:
        assert run("hf://datasets/org/crawl/data", tmp_path, model) == 0
        files["data/b.parquet"] = parquet(fineweb(30, seed=1))
        faults = {"/resolve/": 503, "/tree/": 429}
        gate.fault = lambda r: next((faults.pop(k) for k in list(faults) if k in r.path), None)
        assert run("hf://datasets/org/crawl/data", tmp_path, model) == 0
    assert not faults and manifest(tmp_path)["last_run"]["scored"] == 30


def test_a_folder_writes_lists_reads_and_removes(store):
    assert store.sizes() == {} and store.read("data/a") is None
    store.write("data/dump=a b/0", b"123")
    store.write("data-old/0", b"1")
    assert store.sizes("data") == {"data/dump=a b/0": 3}
    assert store.read("data/dump=a b/0") == b"123"
    store.remove("data/dump=a b/0")
    store.remove("data/dump=a b/0")
    assert store.sizes() == {"data-old/0": 1}


def test_a_checksum_is_the_same_on_a_disk_and_in_a_store(store, tmp_path):
    for folder in (store, Folder(str(tmp_path))):
        folder.write("a.gz", data := gzip.compress(b"123"))
        assert storage.checksum(folder / "a.gz") == hashlib.sha256(data).hexdigest()


def test_a_librarys_error_is_explained_but_not_a_full_disk_or_our_own():
    explained = pytest.raises(EdusieveError, match=r"^Cannot read a: bad byte\. Mend it\.$")
    with explained, storage.explained("Cannot read a", "Mend it."):
        raise ValueError("bad byte.\nmore")
    for error in (OSError(errno.ENOSPC, "full"), MemoryError(), EdusieveError("ours")):
        with pytest.raises(type(error)) as raised, storage.explained("Cannot read a", "Mend it."):
            raise error
        assert raised.value is error


def test_listings_are_never_stale(store):
    store.write("in/a.jsonl", b"one")
    [first] = list_inputs([store / "in"])
    assert unchanged(first) and store.sizes() == {"in/a.jsonl": 3}
    from_another_machine(store / "in/a.jsonl", b"two")
    from_another_machine(store / "in/b.jsonl", b"more")
    assert store.sizes() == {"in/a.jsonl": 3, "in/b.jsonl": 4}
    assert not unchanged(first)
    for pattern in ("in", "in/", "in/*.jsonl", "**/*.jsonl"):
        listed = list_inputs([store / pattern])
        assert [file.url for file in listed] == [store / "in/a.jsonl", store / "in/b.jsonl"]
        assert listed[0].stamp != first.stamp


def test_an_interrupted_upload_in_parts_never_shows(store, gate, tmp_path):
    store.write("data/shard", b"the old shard")
    (shard := tmp_path / "shard").touch()
    os.truncate(shard, 101 << 20)  # Both clients send this in three parts.
    midway = []

    def cut_after_one_part(request):
        if len(request.body) >= 1 << 20 and not (
            "partNumber=1&" in f"{request.path}&"
            or request.headers.get("Content-Range", "").startswith("bytes 0-")
        ):
            return 403
        if request.method == "DELETE":  # A killed worker does not clean up either.
            midway.append(request)
            return 403

    gate.fault = cut_after_one_part
    with pytest.raises(OSError, match="data/shard"):
        store.commit(shard, "data/shard")
    gate.requests.clear()
    assert midway and store.sizes() == {"data/shard": 13}


@pytest.mark.parametrize("fault", [503, stores.HANG_UP])
def test_passing_errors_are_retried(store, gate, fault):
    gate.fault = each_fails_once(fault)
    store.write("a", b"123")
    assert store.read("a") == b"123"


def test_parts_of_a_matching_read_their_own_ranges_and_miss_no_sender(store):
    exchange, table = Exchange(store, "scratch", 2), pa.table({"n": [1, 2, 3]})
    exchange.send("odd", 0, table, table["n"].to_numpy())
    with pytest.raises(FileNotFoundError):
        exchange.receive("odd", 1)
    exchange.send("odd", 1, table, table["n"].to_numpy() * 0)
    exchange.keep("own", 0, table)
    assert [exchange.receive("odd", n)["n"].to_pylist() for n in (0, 1)] == [[2, 1, 2, 3], [1, 3]]
    assert exchange.kept("own", 0) == table


def test_a_lasting_error_names_the_place_and_is_no_empty_result(store, gate):
    gate.fault = lambda request: 401
    for action in (store.sizes, lambda: store.read("a"), lambda: store.write("a", b"")):
        with pytest.raises(OSError, match=f"Cannot use {store.url}"):
            action()
    with pytest.raises(EdusieveError, match="Cannot list"):
        list_inputs([store / "*.parquet"], may_be_empty=[store / "*.parquet"])


@given(
    secret=st.from_regex(r"[A-Za-z][A-Za-z0-9+/]{20}", fullmatch=True),
    form=st.sampled_from(
        [
            "s3://AKIA:{}@bucket/in",
            "zip://a.jsonl::sftp://me:{}@host/a.zip",
            "gs://bucket/a.parquet?X-Goog-Signature={}",
            "https://host/a.parquet?t={}",
        ]
    ),
)
def test_a_url_with_a_secret_is_refused_without_repeating_it(secret, form):
    with pytest.raises(EdusieveError, match="password or a token") as raised:
        storage.refuse_credentials(form.format(secret))
    assert secret not in str(raised.value)


def test_ports_revisions_and_globs_are_no_secrets():
    urls = ["hf://datasets/a/b@v1/c", "http://host:80/a@b", "gs://b/part-?.parquet", "s3://b/t=1:2"]
    assert [storage.canonical(url) for url in urls] == urls
