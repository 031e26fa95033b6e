import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edusieve.transforms.inputs import formats, sample
from edusieve.transforms.inputs.listing import list_inputs
from edusieve.transforms.inputs.sample import sample_pages
from tests.support import fineweb, save
from tests.transforms.inputs.files import fill, lines


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    save(fineweb(900, 0), folder / "large.parquet", row_group_size=100)
    save(fineweb(4, 1, text=[None, " ", "", "words"]), folder / "blank.parquet")
    rows = fineweb(300, 2).to_pylist()
    (folder / "small.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return list_inputs([str(folder)])


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 60))
def test_a_larger_sample_starts_with_the_smaller_one(files, seed, count):
    larger = sample_pages(files, 60, seed=seed)
    assert sample_pages(files, count, seed=seed) == larger[:count]
    assert len({page.id for page in larger}) == 60


def test_files_are_drawn_from_by_their_size_and_blank_pages_never(files):
    assert len(sample_pages(files, 5000, seed=0)) == 1201
    drawn = Counter(page.file.name for page in sample_pages(files, 400, seed=0))
    assert 75 < drawn["small.jsonl"] < 125


def test_a_small_sample_reads_few_row_groups(tmp_path, monkeypatch):
    files = list_inputs([save(fineweb(2000), tmp_path / "p.parquet", row_group_size=10)])
    read, rows = formats.read, []

    def counting(*args, **options):
        for table in read(*args, **options):
            rows.append(len(table))
            yield table

    monkeypatch.setattr(formats, "read", counting)
    assert len(sample_pages(files, 5, seed=0)) == 5
    assert sum(rows) < 250


def test_a_sorted_file_is_drawn_from_to_its_end(tmp_path):
    fill(
        tmp_path,
        {"in/p.jsonl": lines({"text": "good" if i >= 18_000 else "bad"} for i in range(20_000))},
    )
    pages = sample_pages(list_inputs([str(tmp_path)]), 500, seed=0)
    assert 30 < sum(page.text == "good" for page in pages) < 70
    assert pages[0].id == f"in/p.jsonl#{pages[0].row}"


def test_of_a_huge_input_files_are_drawn_first_and_pages_stay_equally_likely(tmp_path, monkeypatch):
    # Long files of long pages, then many short files of short pages: half of the pages each.
    fill(tmp_path, {f"a{i}.jsonl": lines([{"text": "long " * 8}] * 200) for i in range(10)})
    fill(tmp_path, {f"b{i}.jsonl": lines([{"text": "short"}] * 50) for i in range(40)})
    files = list_inputs([str(tmp_path)])
    monkeypatch.setattr(sample, "BUDGET", 8000)
    samples = [sample_pages(files, 40, seed=seed) for seed in range(20)]
    assert max(len({page.file for page in pages}) for pages in samples) <= 16
    assert 350 < sum(page.text == "short" for pages in samples for page in pages) < 450
    assert sample_pages(files, 10, seed=0) == samples[0][:10]
    assert len({page.id for page in sample_pages(files, 5000, seed=0)}) == 4000
