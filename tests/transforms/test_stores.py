"""Listing, reading and committing on gs://, s3:// and hf://, against servers on loopback."""

import os
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.errors import EdusieveError
from tests import stores
from transforms import storage
from transforms.inputs import list_inputs, unchanged
from transforms.storage import Folder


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


def test_a_folder_writes_lists_reads_and_removes(store):
    assert store.sizes() == {} and store.read("data/a") is None
    store.write("data/dump=a b/0", b"123")
    store.write("data-old/0", b"1")
    assert store.sizes("data") == {"data/dump=a b/0": 3}
    assert store.read("data/dump=a b/0") == b"123"
    store.remove("data/dump=a b/0")
    store.remove("data/dump=a b/0")
    assert store.sizes() == {"data-old/0": 1}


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


def test_a_lasting_error_names_the_place_and_is_no_empty_result(store, gate):
    gate.fault = lambda request: 401
    for action in (store.sizes, lambda: store.read("a"), lambda: store.write("a", b"")):
        with pytest.raises(OSError, match=f"Cannot use {store.url}"):
            action()
    with pytest.raises(EdusieveError, match="Cannot list"):
        list_inputs([store / "*.parquet"], allow_empty=True)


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
