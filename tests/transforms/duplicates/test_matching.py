import random
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edusieve.transforms.duplicates import saved
from edusieve.transforms.duplicates.plan import Plan, Source
from tests.transforms.duplicates.corpus import Corpus, edited, jaccard, page, words

A, B, C = page("a"), page("b"), page("c")
NEAR_A = edited(A, [100])


@pytest.fixture(params=["exact", "near"])
def corpus(request, tmp_path):
    return Corpus(tmp_path, request.param, chunk_size=2)


def chain(length):
    """Each version has one more word changed than the last."""
    return [edited(page("chain", 600), range(0, 6 * step, 6)) for step in range(length)]


def assert_dropped_for_alike_survivors(corpus, dropped):
    assert not dropped.keys() & set(dropped.values())
    for copy, survivor in dropped.items():
        assert jaccard(corpus.text(copy), corpus.text(survivor)) > 0.72


def test_the_first_by_file_and_row_survives(corpus):
    corpus.put("b", [A, B, C, C]).put("a", [None, B, A, A]).put("empty", []).put("none", [None])
    assert corpus.match() == {"a:3": "a:2", "b:0": "a:2", "b:1": "a:1", "b:3": "b:2"}


def test_a_page_in_the_output_wins_though_its_file_is_gone(corpus):
    corpus.put("m", [A, B]).match()
    assert corpus.put("a", [B, C]).match(gone={"m"}) == {"a:0": "m:1"}


def test_verdicts_that_were_never_written_out_give_no_standing(corpus):
    corpus.put("m", [A]).match(finish=False)
    assert corpus.put("a", [A]).match() == {"m:0": "a:0"}


def test_only_a_present_copy_takes_a_lost_survivors_place(corpus):
    corpus.put("a", [A]).put("b", [A]).put("c", [A]).put("d", [A]).match()
    del corpus.files["a"]
    assert corpus.match(gone={"b"}) == {"d:0": "c:0"}
    assert corpus.match() == {"b:0": "c:0", "d:0": "c:0"}


def test_an_edited_file_keeps_the_survivors_that_it_still_has(corpus, monkeypatch):
    monkeypatch.setattr(saved, "_SPAN_ROWS", 2)
    corpus.put("m", [A, B]).match()
    corpus.put("a", [A, B, C]).match()
    assert corpus.put("m", [C, "new", B]).match() == {"a:1": "m:2", "m:0": "a:2"}


def test_verdicts_change_only_with_the_dropped_pages(corpus):
    corpus.put("m", [A, B]).put("n", [A, NEAR_A, C]).match()
    before = dict(corpus.standing)
    corpus.put("a", [A, C, NEAR_A]).match()
    assert {url: corpus.standing[url] for url in before} == before


def test_dumps_can_be_kept_apart(tmp_path):
    texts, dumps = [A, A, NEAR_A, NEAR_A, A, A], ["x", "y", "y", "z", None, None]
    corpus = Corpus(tmp_path, within="dump").put("a", texts, dumps)
    assert corpus.match() == {"a:2": "a:1", "a:5": "a:4"}


def test_copies_of_a_near_copy_go_to_its_survivor(tmp_path):
    corpus = Corpus(tmp_path).put("a", [A]).put("b", [NEAR_A, A.upper()]).put("c", [NEAR_A, A])
    assert corpus.match(part_pages=1) == dict.fromkeys(["b:0", "b:1", "c:0", "c:1"], "a:0")
    assert [row["exact"] for row in corpus.rows] == [False, False, False, True]
    assert corpus.rows[2]["similarity"] == pytest.approx(jaccard(A, NEAR_A), abs=0.04)


def test_short_pages_match_only_exactly(tmp_path):
    texts = ["Error 404: the page was not found", "Error 410: the page was not found"] * 2
    assert Corpus(tmp_path).put("a", texts).match() == {"a:2": "a:0", "a:3": "a:1"}


@pytest.mark.parametrize("letters", [range(0x4E00, 0x5600), range(0x0E01, 0x0E2F)])
def test_text_without_spaces(tmp_path, letters):
    rng = random.Random(0)
    text, other = ("".join(map(chr, rng.choices(letters, k=400))) for _ in range(2))
    copy = text[:200] + other[:3] + text[200:]
    assert Corpus(tmp_path).put("a", [text, other, copy]).match() == {"a:2": "a:0"}


def test_a_chain_of_gradual_edits_is_thinned_and_not_swallowed(tmp_path):
    corpus = Corpus(tmp_path).put("a", chain(100))
    dropped = corpus.match()
    assert_dropped_for_alike_survivors(corpus, dropped)
    assert 80 <= len(dropped) <= 94
    assert corpus.match() == dropped


def test_pages_that_share_a_long_template_stay_and_their_copies_go(tmp_path):
    texts = [" ".join(words(400, "template") + words(100, seed)) for seed in range(500)]
    assert 0.6 < jaccard(*texts[:2]) < 0.7
    corpus = Corpus(tmp_path).put("a", texts)
    corpus.put("b", [edited(text, [30, 200, 430, 470], text) for text in texts[:100]])
    assert corpus.match() == {f"b:{row}": f"a:{row}" for row in range(100)}


def test_a_part_sends_a_common_text_once(tmp_path):
    corpus = Corpus(tmp_path, "exact")
    for url in "abcd":
        corpus.put(url, ["Enable cookies."] * 2000)
    assert set(corpus.match(part_pages=2000).values()) == {"a:0"}
    assert corpus.groups == [{"file": "a", "row": 0, "id": "a:0", "copies": 7999}]
    assert sum(path.stat().st_size for path in tmp_path.glob("scratch/0/texts-*")) < 30_000


@pytest.mark.parametrize(("files", "rows", "parts"), [(10_000, 4, 20), (1, 10**6, 4), (3, 9, 1)])
def test_parts_follow_the_pages_and_not_the_files(corpus, files, rows, parts):
    sources = [Source(str(number), str(number), rows) for number in range(files)]
    assert len(Plan(corpus.dedup, corpus.saved, sources, "scratch").parts) == parts


VERSIONS = [*chain(40)[::3], A, NEAR_A, B, "short"]
FILES = st.dictionaries(
    st.sampled_from("abcd"), st.lists(st.sampled_from(range(len(VERSIONS))), min_size=1, max_size=6)
)


@settings(max_examples=6)
@given(st.lists(FILES, min_size=1, max_size=3))
def test_any_division_and_any_retry_give_one_sound_result(runs):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as many:
        whole, divided = Corpus(one), Corpus(many, chunk_size=4)
        for files in filter(None, runs):
            for url, versions in files.items():
                whole.put(url, [VERSIONS[version] for version in versions])
                divided.put(url, [VERSIONS[version] for version in versions])
            dropped = whole.match()
            assert divided.match(part_pages=1, twice=True) == dropped
            assert_dropped_for_alike_survivors(whole, dropped)
            kept = [
                text
                for url, (_, texts) in whole.files.items()
                for row, text in enumerate(texts)
                if f"{url}:{row}" not in dropped
            ]
            assert len(kept) == len(set(kept))
            assert whole.match() == dropped
