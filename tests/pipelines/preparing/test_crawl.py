"""`prepare --crawl`, against a server on loopback that refuses and breaks off."""

import gzip
import json
import random
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edusieve.pipelines import prepare
from edusieve.transforms.inputs import download
from edusieve.transforms.inputs.finding.path_lists import evenly_spread
from tests.crawls import articles, save_warc
from tests.curating import ROOT
from tests.stores import HANG_UP, Gate, loopback_only

NAME = "CC-MAIN-2024-10"
LIST = f"crawl-data/{NAME}/warc.paths.gz"
PAGES = 3  # in each file


def make_mirror(folder, files):
    paths = [f"crawl-data/{NAME}/segments/{n // 4}/warc/part-{n:05d}.warc.gz" for n in range(files)]
    for seed, path in enumerate(paths):
        save_warc(folder / path, articles(PAGES, seed))
    (folder / LIST).write_bytes(gzip.compress("\n".join(paths).encode() + b"\n"))
    return paths


@contextmanager
def serving(folder, breaks=lambda request: False, ranges=True):
    def answer(request):
        if not (path := folder / request.path[1:]).is_file():
            return 404, {}, b""
        data, status = path.read_bytes(), 200
        if "Range" in request.headers and not ranges:
            return 503, {}, b""
        if "Range" in request.headers:
            data, status = data[int(re.findall(r"\d+", request.headers["Range"])[0]) :], 206
        if breaks(request):
            return status, {"Content-Length": len(data)}, data[: len(data) // 2]
        return status, {}, data

    with loopback_only(), Gate(answer) as gate:
        yield gate


@pytest.fixture
def paths(space, monkeypatch):
    from edusieve.transforms.stages.cleaning import tokens

    tokens.vocabulary_file()  # The hub's cache is filled before the guard on sockets begins.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(download, "FIRST_WAIT", 0.002)
    return make_mirror(space.input, 8)


def flags_for(space, root, *more, output=None):
    places = [f"--crawl={NAME}", f"--crawl-root={root}", f"--output={output or space.output}"]
    return [*places, "--rules=none", *more]


def run(space, root, *more, output=None):
    return prepare.main(flags_for(space, root, *(more or ()), "--workers=1", output=output))


def fetched(gate):
    return Counter(request.path[1:] for request in gate.requests if request.path[1:] != LIST)


def assert_each_page_once(space, files):
    assert space.manifest()["complete"]
    assert len(space.ids()) == len(set(space.ids())) == space.manifest()["pages"]["read"]
    assert len(space.ids()) == PAGES * files


def test_a_sample_grows_into_the_crawl_and_each_file_takes_one_request(space, paths):
    with serving(space.input) as gate:
        assert run(space, gate.url, "--files=2") == 0
        assert set(fetched(gate)) == {paths[0], paths[4]}
        assert run(space, gate.url, "--files=5") == 0
        assert_each_page_once(space, 5)
        assert run(space, gate.url) == 0
        assert fetched(gate) == Counter(paths)
    assert_each_page_once(space, 8)
    assert space.table()["file_path"].unique().to_pylist() == paths

    before = space.versions()
    assert run(space, space.input) == 0  # Another root has the same files.
    assert prepare.main([f"--input={space.input / LIST}", *flags_for(space, "")[2:]]) == 0
    assert (space.versions(), space.manifest()["last_run"]["cleaned"]) == (before, 0)
    assert run(space, space.input, "--forget=segments/1") == 0
    assert_each_page_once(space, 4)


@pytest.mark.parametrize("ranges", [True, False])
def test_refusals_and_broken_downloads_are_waited_out(space, paths, capsys, ranges):
    chance = random.Random(0)
    with serving(space.input, lambda request: chance.random() < 0.4, ranges) as gate:
        gate.fault = lambda request: chance.choice([None] * 6 + [503, 429, 403, HANG_UP])
        assert run(space, gate.url) == 0
    assert_each_page_once(space, 8)
    assert "Waiting" in capsys.readouterr().err


def test_a_file_that_is_refused_holds_up_no_other(space, paths):
    with serving(space.input) as gate:
        gate.fault = lambda r: 503 if paths[0] in r.path and len(space.shards()) < 7 else None
        assert run(space, gate.url) == 0
    assert_each_page_once(space, 8)


def test_a_missing_file_is_named_and_a_copy_is_written_once(space, paths, capsys):
    (space.input / paths[1]).write_bytes((space.input / paths[0]).read_bytes())
    whole = (space.input / paths[2]).read_bytes()
    (space.input / paths[2]).unlink()
    with serving(space.input) as gate:
        assert run(space, gate.url) == 1
        assert f"{paths[2]}: the server answered 404" in capsys.readouterr().err
        (space.input / paths[2]).write_bytes(whole)
        assert run(space, gate.url) == 0
        assert fetched(gate) == Counter([*paths, paths[2]])
    assert space.manifest()["pages"] == {"read": 24, "kept": 21, "dropped": {"duplicate_file": 3}}


def test_a_downloaded_file_or_a_trial_is_not_doubled_by_its_crawl(space, paths):
    assert prepare.main([f"--input={space.input / paths[3]}", *flags_for(space, "")[2:]]) == 0
    assert run(space, space.input) == 0
    assert_each_page_once(space, 8)
    space.output = space.folder / "trial"
    assert run(space, space.input, "--limit=4") == 0
    assert len(space.ids()) == 4 and not space.manifest()["complete"]
    assert run(space, space.input) == 0
    assert_each_page_once(space, 8)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--crawl=CC-MAIN-2024-11", "Check the crawl's name"),
        ("--crawl=CC-MAIN-2012", "ARC files"),
        ("--crawl=../x", "takes a name"),
    ],
)
def test_a_wrong_crawl_is_refused(space, paths, capsys, flag, message):
    with serving(space.input) as gate:
        assert run(space, gate.url, flag) == 2
        assert not fetched(gate).keys() & set(paths)
    assert message in capsys.readouterr().err and not space.output.exists()


def test_a_file_that_names_no_dump_gets_its_crawls(space, paths):
    (space.input / paths[0]).write_bytes(gzip.compress(b"".join(articles(1))))
    assert run(space, space.input, "--files=1") == 0
    assert space.table()["dump"].to_pylist() == [NAME]


def test_a_store_that_wants_credentials_is_not_waited_for(space, paths, capsys):
    with loopback_only(), Gate(lambda _: (403, {}, b"<Code>AccessDenied</Code>")) as gate:
        assert (run(space, gate.url), len(gate.requests)) == (2, 1)
    assert "wants credentials" in capsys.readouterr().err


def test_parts_are_joined_without_fetching_again(space, paths, capsys):
    join = [f"--parts={space.folder}/parts/*", *flags_for(space, "")[2:]]
    with serving(space.input) as gate:
        for part in range(3):
            assert prepare.main(join) == 2
            assert (
                run(space, gate.url, f"--part={part}/3", output=space.folder / f"parts/{part}") == 0
            )
        assert prepare.main(join[:-1]) == 2
        assert "was made with --rules none" in capsys.readouterr().err
        assert prepare.main(join) == run(space, gate.url) == 0
        assert fetched(gate) == Counter(paths)
    assert_each_page_once(space, 8)


def test_an_estimate_fetches_a_few_files_and_writes_nothing(space, paths, capsys):
    with serving(space.input) as gate:
        assert run(space, gate.url, "--dry-run") == 0 and not fetched(gate)
        assert run(space, gate.url, "--dry-run", "--estimate") == 0 and len(fetched(gate)) == 3
    said = capsys.readouterr().out
    assert "about 24 pages" in said and "hours" in said and not space.output.exists()


def test_kills_cost_only_the_files_in_hand(space):
    make_mirror(space.input, 120)
    with serving(space.input) as gate:
        command = [sys.executable, "-m", "pipelines.prepare", *flags_for(space, gate.url)]
        for shards in (10, 50):
            process = subprocess.Popen([*command, "--workers=2"], cwd=ROOT)
            while len(list(space.output.glob("data/*/*"))) < shards:
                assert process.poll() is None
                time.sleep(0.01)
            process.kill()
            process.wait()
            assert not json.loads((space.output / "manifest.json").read_text())["complete"]
        subprocess.run(command, cwd=ROOT, check=True)
        assert fetched(gate).total() <= 120 + 2 * 2
    assert_each_page_once(space, 120)


@given(st.integers(1, 300), st.integers(1, 300))
def test_any_sample_is_evenly_spread(files, sample):
    order = evenly_spread(range(files))
    assert sorted(order) == list(range(files))
    taken = [*sorted(order[:sample]), files]
    assert max(b - a for a, b in pairwise(taken)) <= 2 * files / sample + 1


def test_a_takedown_waits_neither_for_a_crawls_server_nor_for_its_files(space, paths):
    (sites := space.folder / "sites.txt").write_text("# None yet.\n")
    blocking = f"--block-sites={sites}"
    with serving(space.input) as gate:
        assert run(space, gate.url, blocking) == 0
    assert run(space, gate.url, blocking) == 2  # With no takedown, it is needed.
    sites.write_text("site1.example.com\n")
    assert (run(space, gate.url, blocking), len(space.ids())) == (0, 8 * PAGES - 1)

    (space.input / paths[0]).rename(space.folder / "away")
    sites.write_text("site1001.example.com\n")
    assert (run(space, space.input, blocking), len(space.ids())) == (0, 8 * PAGES - 2)
    (space.folder / "away").rename(space.input / paths[0])
    with serving(space.input) as gate:
        gate.fault = lambda request: None if request.path[1:] == LIST else 503
        assert (run(space, gate.url, blocking), len(space.ids())) == (0, 8 * PAGES - 2)
    assert (run(space, space.input, blocking), len(space.ids())) == (0, 8 * PAGES - 1)


def test_a_trial_does_not_become_complete_for_want_of_its_server(space, paths):
    (sites := space.folder / "sites.txt").write_text("# None yet.\n")
    with serving(space.input) as gate:
        assert run(space, gate.url, f"--block-sites={sites}", f"--limit={PAGES}") == 0
    sites.write_text("site1.example.com\n")
    assert (run(space, gate.url), space.manifest()["complete"]) == (2, False)
