"""One output as the input of another, or as the lender of its files."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edusieve.pipelines import curate, prepare
from tests.crawls import articles, prose, save_warc
from tests.curating import ids_of, write
from tests.support import fineweb

ALL = "--threshold=0"


@pytest.fixture
def chain(space):
    """Two WARC files, and the two commands that take them to `pages` and on to the output."""
    for seed, name in enumerate("ab"):
        save_warc(space.input / f"{name}.warc.gz", articles(3 + seed, seed))
    space.pages = space.folder / "pages"
    flags = [f"--input={space.input}", f"--output={space.pages}", "--rules=none"]
    space.prepare = lambda *more: prepare.main([*flags, *more])
    space.curate = lambda *more, below="data": space.run(ALL, *more, input=space.pages / below)
    return space


@pytest.mark.parametrize("below", ["data", "", "data/*/*.parquet"])
def test_an_unfinished_input_keeps_the_output_incomplete(chain, capsys, below):
    whole = (path := chain.input / "b.warc.gz").read_bytes()
    path.write_bytes(whole[:-20])
    assert chain.prepare() == 1
    for _ in range(2):
        assert (chain.curate(below=below), len(chain.table())) == (1, 3)
        [problem] = chain.manifest()["problems"]
        assert f"{chain.pages} is not complete" in problem and "b.warc.gz" in problem
    path.write_bytes(whole)
    assert (chain.prepare(), chain.curate(below=below), len(chain.table())) == (0, 0, 7)


def test_a_trial_is_unfinished_all_the_way_down(chain):
    assert (chain.prepare("--limit=3"), chain.curate()) == (0, 1)
    assert "--limit" in chain.manifest()["problems"][0]
    assert chain.run(ALL, input=chain.output / "data", output=chain.folder / "third") == 1
    assert curate.main([f"--scores={chain.output}", f"--output={chain.folder / 'recut'}"]) == 1


@pytest.mark.parametrize(
    ("choice", "left"),
    [("--forget=b.parquet", 3), ("--on-conflict=replace", 3), ("--on-conflict=add", 7)],
)
def test_a_withdrawn_shard_is_named_until_it_is_forgotten_or_kept(chain, capsys, choice, left):
    assert (chain.prepare(), chain.curate(), chain.prepare("--forget=b.warc.gz")) == (0, 0, 0)
    for _ in range(2):
        assert (chain.curate(), len(chain.table())) == (1, 7)
        assert "b.parquet was withdrawn" in capsys.readouterr().err
    assert (chain.curate(choice), chain.curate(), len(chain.table())) == (0, 0, left)


@pytest.mark.parametrize(("choice", "left"), [("replace", 3), ("add", 7)])
def test_a_cut_names_a_file_that_its_scores_have_forgotten(chain, capsys, choice, left):
    cut = [f"--scores={chain.output}", f"--output={chain.folder / 'cut'}"]
    assert (chain.prepare(), chain.curate(), curate.main(cut)) == (0, 0, 0)
    assert (chain.curate("--forget=b.parquet"), curate.main(cut)) == (0, 1)
    assert "b.parquet was withdrawn" in capsys.readouterr().err
    assert curate.main([*cut, f"--on-conflict={choice}"]) == curate.main(cut) == 0
    assert len(chain.table(chain.folder / "cut")) == left


def test_a_part_keeps_no_blocked_text_and_its_join_has_nothing_left_to_clean(space, capsys):
    write(
        pa.table({"text": [prose(0), prose(1)], "url": ["a.org", "b.org"]}), space.input / "a.jsonl"
    )
    (sites := space.folder / "sites.txt").write_text("a.org\n")
    flags = [f"--input={space.input}", "--rules=none", f"--block-sites={sites}"]
    assert prepare.main([*flags, f"--output={space.output}", "--part=0/1"]) == 0
    [record] = space.output.glob("_state/chunks/texts/*/*")
    assert pq.read_table(record)["column:edusieve:text"].to_pylist() == [None, prose(1)]
    join = [f"--parts={space.output}", f"--output={space.folder / 'joined'}", "--dry-run"]
    assert prepare.main([*flags, *join]) == 0
    assert "2 already cleaned, 0 to clean" in capsys.readouterr().out


def test_a_dry_run_counts_the_pages_of_warc_files(chain, capsys):
    assert chain.prepare("--dry-run", "--estimate") == 0
    assert "2 files, 7 rows" in (said := capsys.readouterr().out) and "about 7 pages" in said
    assert not chain.pages.exists()


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_takedown_is_followed_after_the_input_has_moved(chain, move):
    assert (chain.prepare(), chain.curate()) == (0, 0)
    chain.pages = move(chain.pages, chain.folder / "moved")
    (sites := chain.folder / "sites.txt").write_text(
        "".join(f"site{number}.example.com\n" for number in (0, 1000, 1001, 1002, 1003))
    )
    assert chain.prepare(f"--output={chain.pages}", f"--block-sites={sites}") == 0
    for _ in range(2):
        assert chain.curate() == 0
        assert chain.table()["url"].to_pylist() == [f"https://site{n}.example.com/" for n in (1, 2)]


def test_a_file_is_forgotten_by_its_new_path(chain):
    assert (chain.prepare(), chain.curate()) == (0, 0)
    chain.pages = chain.pages.rename(chain.folder / "moved")
    [shard] = chain.pages.glob("data/*/b.parquet")
    assert (chain.curate(f"--forget={shard}"), len(chain.table())) == (0, 3)


@pytest.mark.parametrize(("name", "status"), [("c", 1), ("d", 0)])
def test_a_copy_that_went_its_own_way_takes_no_rows_from_the_original(chain, name, status):
    assert chain.prepare() == 0
    copy = shutil.copytree(chain.pages, chain.folder / "copy")
    (added := save_warc(chain.input / "c.warc.gz", articles(3, seed=2)))
    assert (chain.prepare(), chain.curate()) == (0, 0)
    before = set(chain.ids())
    added.unlink()
    save_warc(chain.input / f"{name}.warc.gz", articles(3, seed=3))
    (sites := chain.folder / "sites.txt").write_text("site3000.example.com\n")
    assert chain.prepare(f"--output={copy}") == 0
    assert chain.prepare(f"--output={copy}", f"--block-sites={sites}") == 0
    assert chain.run(ALL, input=copy / "data") == status
    assert before <= set(chain.ids())


def test_an_input_and_its_copy_give_each_page_once(chain):
    assert (chain.prepare(), chain.curate()) == (0, 0)
    copy = shutil.copytree(chain.pages, chain.folder / "copy")
    assert chain.run(ALL, "--limit=1", input=copy / "data") == 0
    for inputs in ([chain.pages, copy], [copy], [chain.pages]):
        assert chain.run(ALL, *(f"--input={one}/data" for one in inputs), input=inputs[0]) == 0
        assert len(chain.ids()) == len(set(chain.ids())) == 7


def test_a_shard_that_a_replaced_file_leaves_is_withdrawn(chain):
    assert (chain.prepare(), chain.curate()) == (0, 0)
    save_warc(chain.input / "b.warc.gz", articles(2, seed=5), dump="CC-MAIN-2024-18")
    assert (chain.prepare("--on-conflict=replace"), chain.curate()) == (0, 1)
    assert "2024-10/b.parquet was withdrawn" in chain.manifest()["problems"][0]


def test_a_shard_that_was_deleted_to_save_room_is_not_withdrawn(chain):
    assert (chain.prepare(), chain.curate()) == (0, 0)
    next(chain.pages.glob("data/*/b.parquet")).unlink()
    assert (chain.curate(), len(chain.table())) == (0, 7)


def test_a_crawl_file_that_is_cut_at_a_records_end_is_a_conflict(chain, capsys):
    assert chain.prepare() == 0
    save_warc(chain.input / "b.warc.gz", articles(3, seed=1))
    assert (chain.prepare(), len(chain.table(chain.pages))) == (1, 7)
    assert "may be cut short" in capsys.readouterr().err
    save_warc(chain.input / "b.warc.gz", articles(4, seed=1))
    assert (chain.prepare(), len(chain.table(chain.pages))) == (0, 7)


@pytest.mark.parametrize("first", [[], ["--score-only"]])
def test_any_file_that_has_only_lost_its_end_needs_a_choice(space, first):
    write(whole := fineweb(100), space.input / "a.jsonl")
    assert space.run(ALL, *first) == 0
    write(whole.slice(0, 99), space.input / "a.jsonl")
    assert space.run(ALL) == 1
    assert (space.run(ALL, "--on-conflict=replace"), len(space.table())) == (0, 99)


@pytest.mark.parametrize("lender_saw_it", [True, False])
def test_scores_never_leave_out_the_rows_of_an_overwritten_file(space, capsys, lender_saw_it):
    write(old := fineweb(10), space.input / "a.jsonl")
    assert space.run(ALL) == 0
    write(new := fineweb(10, seed=1), space.input / "a.jsonl")
    assert not lender_saw_it or space.run(ALL, "--on-conflict=add") == 0
    recut = [f"--scores={space.output}", f"--output={space.folder / 'recut'}"]
    for _ in range(2):
        assert curate.main(recut) == 1
        assert "a.jsonl held before are missing" in capsys.readouterr().err
    write(old, space.input / "old.jsonl")
    assert curate.main([*recut, f"--input={space.input}"]) == 0
    assert (space.ids(space.folder / "recut"), space.work(space.folder / "recut")[0]) == (
        ids_of(old, new),
        0,
    )


def test_scores_follow_a_file_that_was_only_edited(space):
    write(pages := fineweb(100), space.input / "a.jsonl")
    assert space.run(ALL) == 0
    write(pages.slice(2), space.input / "a.jsonl")
    for _ in range(2):
        assert curate.main([f"--scores={space.output}", f"--output={space.folder / 'recut'}"]) == 0
