"""`--block-sites` on outputs that are already written."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edusieve.pipelines import curate, prepare
from edusieve.transforms.inputs import formats
from tests.crawls import articles, prose, save_warc
from tests.pipelines.running.test_histories import killed_after
from tests.support import fineweb, save

FLAGS = ("--min-score=2", "--precision=fp32", "--max-tokens=24", "--save-dropped")
PAGE = "https://www.b.example/page-7"


@pytest.fixture
def space(space):
    """The site `gone` has half of one file and all of another."""
    for seed, hosts in enumerate([["a", "gone"], ["gone"], ["b"]]):
        urls = [f"https://www.{hosts[n % len(hosts)]}.example/page-{n}" for n in range(30)]
        table = fineweb(30, seed, url=urls)
        texts = [
            f"{text} from {url}" for text, url in zip(table["text"].to_pylist(), urls, strict=True)
        ]
        save(table.set_column(0, "text", pa.array(texts)), space.input / f"{seed}.parquet")
    space.sites = space.folder / "secret-list.txt"
    space.sites.write_text("other.example\n")
    space.block = (*FLAGS, f"--block-sites={space.sites}")
    return space


def traces(output, word):
    """The files that hold a word, in any form."""
    found = []
    for path in filter(lambda path: path.is_file(), output.rglob("*")):
        is_table = path.suffix == ".parquet"
        content = str(pq.ParquetFile(path).read().to_pydict()) if is_table else path.read_text()
        found += [path] * (word in content)
    return found


def rows(output):
    tables = [pq.ParquetFile(path).read() for path in sorted(output.glob("d*/*/*.parquet"))]
    return sorted((row["id"], row.get("reason")) for table in tables for row in table.to_pylist())


def assert_as_fresh(space, fresh):
    assert rows(space.output) == rows(fresh)
    for name in ("complete", "pages", "tokens_kept", "int_score_histogram"):
        assert space.manifest()[name] == space.manifest(fresh)[name]


def test_a_grown_list_takes_pages_out_in_place_without_the_input(space, capsys):
    assert space.run(*FLAGS) == 0
    before, kept = space.versions(), len(space.ids())
    assert traces(space.output, "gone.example")
    space.sites.write_text("gone.example\n")
    fresh = space.folder / "fresh"
    assert space.run(*space.block, output=fresh) == 0
    assert space.work(fresh) == (45, 0) and not traces(fresh, "gone.example")

    shutil.rmtree(space.input)
    capsys.readouterr()
    assert space.run(*space.block) == 0
    assert f"Removed {kept - len(space.ids())} blocked pages" in capsys.readouterr().out
    assert_as_fresh(space, fresh)
    assert not traces(space.output, "gone.example") and space.work()[0] == 0
    assert space.versions()["CC-MAIN-2024-10/2.parquet"] == before["CC-MAIN-2024-10/2.parquet"]
    card = (space.output / "README.md").read_text()
    assert "| On a block list | 45 |" in card and "secret-list" not in card

    space.sites.write_text("gone.example\nhttp://b.example/page-7#top\n")
    assert space.run(*FLAGS, "--verify") == 0  # The output remembers its lists.
    assert not traces(space.output, PAGE) and len(rows(space.output)) == 44


def test_shards_that_hold_no_blocked_page_give_only_their_urls(space, monkeypatch):
    assert space.run(*FLAGS) == 0
    asked, read = [], formats.read
    monkeypatch.setattr(formats, "read", lambda f, **k: asked.append(k) or read(f, **k))
    assert space.run(*space.block) == 0
    assert asked == [{"columns": ["url"]}] * 6


def test_a_kill_anywhere_in_a_takedown_loses_no_other_row(space):
    assert space.run(*FLAGS) == 0
    space.sites.write_text("gone.example\nb.example/page-7\n")
    fresh = space.folder / "fresh"
    assert space.run(*space.block, output=fresh) == 0
    shutil.rmtree(space.input)
    shutil.copytree(space.output, start := space.folder / "start")
    for allowed in range(7, 100, 2):
        shutil.rmtree(space.output)
        shutil.copytree(start, space.output)
        space.sites.write_text("gone.example\n")
        with killed_after(allowed):
            finished = space.run(*space.block) == 0
        space.sites.write_text("gone.example\nb.example/page-7\n")
        assert space.run(*space.block) == 0
        assert_as_fresh(space, fresh)
        assert not traces(space.output, "gone.example")
        if finished:
            break
    assert allowed > 15


def test_a_line_that_is_taken_off_brings_its_pages_back_with_their_input(space):
    fresh = space.folder / "fresh"
    assert space.run(*FLAGS, output=fresh) == 0
    space.sites.write_text("gone.example\n")
    assert space.run(*space.block) == 0
    before = space.versions()["CC-MAIN-2024-10/2.parquet"]
    (space.input / "1.parquet").rename(away := space.folder / "away")
    space.sites.write_text("# Nobody\n")
    assert space.run(*space.block) == 0
    assert space.manifest()["pages"]["dropped"]["blocked_site"] == 30
    away.rename(space.input / "1.parquet")
    assert space.run(*space.block) == 0
    assert_as_fresh(space, fresh)
    assert space.versions()["CC-MAIN-2024-10/2.parquet"] == before


def test_later_cuts_inherit_the_lists_and_cannot_go_on_without_them(space, capsys):
    space.sites.write_text("gone.example\n")
    assert space.run(*space.block) == 0
    cut = space.folder / "cut"
    again = [f"--scores={space.output}", f"--output={cut}", "--top=50%", "--where=true"]
    assert curate.main(again) == 0
    assert space.work(cut)[0] == 0 and not traces(cut, "gone.example")

    shutil.rmtree(space.input)
    space.sites.write_text("gone.example\na.example\n")
    assert curate.main(again) == 0
    assert not traces(cut, "a.example")

    space.sites.rename(moved := space.folder / "moved.txt")
    assert curate.main(again) == space.run(*FLAGS) == 2
    assert "--block-sites none" in capsys.readouterr().err
    assert space.run(*FLAGS, "--block-sites", "none", moved) == space.run(*FLAGS) == 0
    assert not traces(space.output, "a.example")


def test_duplicates_examples_and_copies_of_files_show_no_blocked_page(space):
    shutil.copy(space.input / "0.parquet", space.input / "copy.parquet")
    urls = ["https://gone.example/original", "https://c.example/mirror"]
    texts = [f"{prose()} gone.example", f"{prose()} and more"]
    save(fineweb(2, 9, url=urls, text=texts), space.input / "near.parquet")
    assert space.run(*FLAGS, "--dedup=near") == 0
    assert space.manifest()["duplicates"]["pairs"]
    space.sites.write_text("gone.example\n")
    for output in (space.output, space.folder / "fresh"):
        assert space.run(*space.block, "--dedup=near", output=output) == 0
        assert not traces(output, "gone.example")
    assert space.work()[0] == 0


def test_prepare_takes_pages_out_and_brings_them_back(space):
    crawl = save_warc(space.folder / "crawl/a.warc.gz", articles(4))
    flags = [f"--input={crawl.parent}", f"--output={space.output}"]
    assert prepare.main(flags) == 0
    whole = space.table()
    space.sites.write_text("site1.example.com\n")
    assert prepare.main([*flags, f"--block-sites={space.sites}"]) == 0
    assert space.manifest()["last_run"]["cleaned"] == 0
    assert space.manifest()["pages"] == {"read": 4, "kept": 3, "dropped": {"blocked_site": 1}}
    assert not traces(space.output, "site1.") + traces(
        space.output, json.dumps(prose(1)[:60])[1:-1]
    )
    assert prepare.main([*flags, "--block-sites=none"]) == 0
    assert space.table() == whole


def test_later_steps_follow_a_takedown_without_a_conflict(space):
    first, second = space.folder / "first", space.folder / "second"
    for lines in ("# Nobody", "gone.example\nb.example/page-29\n"):
        space.sites.write_text(lines)
        assert space.run("--threshold=0", f"--block-sites={space.sites}", output=first) == 0
        assert space.run("--threshold=0", input=first / "data", output=second) == 0
        assert space.run(*FLAGS, input=second / "data") == 0
    assert (len(rows(space.output)), space.work()[0]) == (44, 0)
    assert not traces(space.output, "gone.example")


def test_a_line_that_is_taken_off_doubles_no_text_in_a_later_cut(space):
    shutil.rmtree(space.input)
    for name in ("gone", "other"):
        table = fineweb(10, id=[f"{name}{n}" for n in range(10)], url=[f"{name}.example"] * 10)
        save(table, space.input / f"{name}.parquet")
    cut = space.folder / "cut"
    for line in ("gone.example", "# Nobody"):
        space.sites.write_text(line)
        assert space.run("--threshold=0", "--dedup=exact", f"--block-sites={space.sites}") == 0
        assert curate.main([f"--scores={space.output}", f"--output={cut}"]) == 0
        assert len(space.ids()) == len(space.ids(cut)) == 10


def test_a_top_share_stands_still_after_a_takedown(space):
    top = ("--top=50%", "--max-tokens=24", f"--block-sites={space.sites}")
    assert space.run(*top) == 0
    space.sites.write_text("gone.example\n")
    assert space.run(*top) == 0
    save(fineweb(40, 5), space.input / "new.parquet")
    assert space.run(*top) == 0
    before = space.ids()
    assert space.run(*top, "--verify") == 0 and space.ids() == before
    shutil.rmtree(space.input)
    space.sites.write_text("gone.example\nb.example\n")
    assert space.run(*top) == 0


def test_a_dry_run_tells_of_a_takedown_and_a_spent_glob_does_it(space, capsys):
    flags = [f"--output={space.output}", f"--model={space.model}", *space.block]
    assert curate.main([*flags, "--input", *map(str, space.input.iterdir())]) == 0
    shutil.rmtree(space.input)
    space.sites.write_text("https://www.gone.example/\n")
    assert curate.main([*flags, f"--input={space.input}/*.parquet", "--dry-run"]) == 0
    assert "The shards of 3 files are still to follow" in capsys.readouterr().out
    assert curate.main([*flags, f"--input={space.input}/*.parquet"]) == 0
    assert not traces(space.output, "gone.example")
