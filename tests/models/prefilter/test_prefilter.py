import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from tokenizers import ByteLevelBPETokenizer

from edusieve.models.errors import EdusieveError
from edusieve.models.keep import Keep
from edusieve.models.prefilter import prefilter_training, student
from edusieve.models.prefilter.prefilter import FORMAT, SETTINGS, WEIGHTS, Prefilter
from edusieve.models.prefilter.prefilter_training import TooFewKeptError, train_prefilter
from edusieve.models.prefilter.student import WordVectors
from tests.support import WORDS, texts, tokenizer

LESSON = set(WORDS[7:20])


def scored(count, seed=0):
    """Pages whose score grows with their share of school words. About a fifth are kept."""
    pages = texts(count, seed)
    shares = np.array([np.mean([word in LESSON for word in page.split()]) for page in pages])
    return pages, 6 * shares + np.random.default_rng(seed).normal(0, 0.15, count)


@pytest.fixture(scope="module")
def words():
    plain = tokenizer()
    vectors = np.random.default_rng(0).normal(size=(len(plain), 48))
    return WordVectors(plain.backend_tokenizer.to_str(), vectors)


@pytest.fixture(scope="module")
def prefilter(words):
    return train_prefilter(words, *scored(800), Keep(), 0.95)


def test_it_skips_many_new_pages_and_says_how_many(prefilter):
    pages, scores = scored(2000, seed=1)
    through = prefilter.passes(pages)
    assert through[Keep()(scores)].mean() >= 0.95
    assert through.mean() < 0.75
    assert prefilter.share == pytest.approx(through.mean(), abs=0.05)


def test_it_learns_from_the_layout_when_the_words_say_nothing(words):
    pages, is_loud = texts(600), np.random.default_rng(0).random(600) < 0.2
    pages = np.where(is_loud, np.char.upper(pages), pages).tolist()
    made = train_prefilter(words, pages, 4.0 * is_loud, Keep(), 0.9)
    fresh = texts(1000, seed=1)
    assert made.passes([page.upper() for page in fresh]).mean() >= 0.9
    assert made.passes(fresh).mean() < 0.02


def test_a_prefilter_of_format_1_is_saved_as_it_was_read():
    """Outputs know their prefilter by the hash of these files."""
    folder = Path(__file__).parents[2] / "stored/v1/prefilter"
    files = {name: (folder / name).read_bytes() for name in (SETTINGS, WEIGHTS)}
    assert Prefilter.load(files.get).files() == files


def test_the_whole_recipe_keeps_its_promise(words):
    """Each trial samples, trains and cuts anew, and is judged on the whole population."""
    pages, scores = scored(1200, seed=2)
    kept = [page for page, passes in zip(pages, Keep()(scores), strict=True) if passes]
    random, trials, broken = np.random.default_rng(0), 60, 0
    for _ in range(trials):
        rows = random.permutation(len(pages))[:160]
        made = train_prefilter(words, [pages[row] for row in rows], scores[rows], Keep(), 0.8)
        broken += made.passes(kept).mean() < 0.8
    assert broken <= stats.binom.ppf(0.95, trials, 0.05)


def test_the_student_sees_no_page_that_picks_the_cut_nor_its_copy(words, monkeypatch):
    taught = []

    def watched(words, pages, scores):
        taught.extend(pages)
        return student.train_student(words, pages, scores)

    monkeypatch.setattr(prefilter_training, "train_student", watched)
    pages, scores = scored(500)
    made = train_prefilter(words, pages * 2, np.tile(scores, 2), Keep(), 0.8)
    kept = [page for page, passes in zip(pages, Keep()(scores), strict=True) if passes]
    assert not set((kept * 2)[: made.sample["held_out"]]) & set(taught)
    assert set(pages) - set(kept) <= set(taught)


def test_a_sample_larger_than_the_landmarks_is_learnt_in_blocks(words, monkeypatch):
    monkeypatch.setattr(student, "LANDMARKS", 100)
    monkeypatch.setattr(student, "_BLOCK", 128)
    trained, left_out = student.train_student(words, *(sample := scored(600)))
    pages, scores = scored(600, seed=1)
    fresh = np.corrcoef(trained(pages), scores)[0, 1]
    assert len(trained.landmarks) == 100
    assert fresh > 0.6
    assert np.corrcoef(left_out, sample[1])[0, 1] == pytest.approx(fresh, abs=0.08)


def test_too_few_kept_pages_are_refused_with_the_number_needed(words):
    pages, scores = texts(200), np.r_[np.full(20, 4.0), np.zeros(180)]
    with pytest.raises(TooFewKeptError, match=r"holds 20 .* needs 59\. .* 900 pages.* 0\.86 "):
        train_prefilter(words, pages, scores, Keep(), 0.95)
    with pytest.raises(TooFewKeptError, match=r"holds 0 .* Check the threshold"):
        train_prefilter(words, pages, scores, Keep(5), 0.95)
    with pytest.raises(EdusieveError, match="All 200 pages"):
        train_prefilter(words, pages, scores, Keep(0), 0.95)
    with pytest.raises(EdusieveError, match="start alike"):
        train_prefilter(words, ["same"] * 200, scores, Keep(), 0.5)


def test_a_student_with_nothing_to_learn_from_still_keeps_the_promise(words):
    pages, scores = texts(200), np.r_[np.full(59, 5.0), np.zeros(141)]
    made = train_prefilter(words, pages, scores, Keep(), 0.95)
    assert made.passes(pages).all()
    assert made.share == 1


@settings(max_examples=40)
@given(st.lists(st.text(st.characters(), max_size=80), max_size=6))
def test_any_page_gets_the_same_guess_in_any_batch(prefilter, pages):
    guesses = prefilter.student(pages)
    assert np.isfinite(guesses).all()
    assert guesses.tolist() == [prefilter.student([page])[0] for page in pages]


def test_only_the_start_of_a_huge_page_is_read(prefilter):
    for start in ("cell energy " * 300, "中" * 3000, "x" * 3000):
        short, huge = prefilter.student([start, start + " casino" * 7_000_000])
        assert short == huge


def test_threads_share_one_prefilter(prefilter):
    pages = [f"{page} w{number}" for number, page in enumerate(texts(200, seed=3))]
    fresh = Prefilter.load(prefilter.files().get)
    with ThreadPoolExecutor(4) as pool:
        for guesses in pool.map(fresh.student, [pages] * 4):
            assert np.array_equal(guesses, prefilter.student(pages))


def test_words_get_the_tokenizers_own_ids(words):
    page = 'The Cell\'s (energy), 3.5 atoms:\n"caf\xe9" 中x under_score e-mail!'
    assert words.tokens(page).tolist() == tokenizer()(page, add_special_tokens=False).input_ids


def test_a_byte_level_tokenizer_gives_whole_words():
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts(100), show_progress=False)
    words = WordVectors(bpe.to_str(), np.ones((bpe.get_vocab_size(), 4)))
    assert [bpe.id_to_token(i) for i in words.tokens("Cell energy")] == ["Ġcell", "Ġenergy"]


def test_it_is_the_same_after_saving_or_a_trip_to_a_worker(prefilter):
    pages = texts(50, seed=4)
    for copy in (Prefilter.load(prefilter.files().get), pickle.loads(pickle.dumps(prefilter))):
        assert copy.fingerprint == prefilter.fingerprint
        assert (copy.keep, copy.cut, copy.model) == (Keep(), prefilter.cut, None)
        assert np.array_equal(copy.student(pages), prefilter.student(pages))


def test_settings_saved_by_an_editor_are_the_same_prefilter(prefilter):
    files = prefilter.files()
    files[SETTINGS] = b"\xef\xbb\xbf" + files[SETTINGS].replace(b"\n", b"\r\n")
    assert Prefilter.load(files.get).fingerprint == prefilter.fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({SETTINGS: None}, "has no prefilter.json"),
        ({SETTINGS: b"{"}, "damaged"),
        ({SETTINGS: b"[]"}, "damaged"),
        ({SETTINGS: json.dumps({"format": FORMAT + 1}).encode()}, "Upgrade"),
        ({WEIGHTS: None}, "student.safetensors is missing"),
        ({WEIGHTS: b"other"}, "student.safetensors is missing"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(prefilter, change, message):
    with pytest.raises(EdusieveError, match=message):
        Prefilter.load((prefilter.files() | change).get)
