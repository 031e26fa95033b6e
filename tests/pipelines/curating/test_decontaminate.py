"""`curate --decontaminate`, on new outputs and on finished ones."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edusieve.pipelines import curate
from tests.curating import write
from tests.pipelines.running.test_takedowns import traces
from tests.support import fineweb, save, texts

FLAGS = ("--threshold=0", "--max-tokens=24")
ITEMS = {
    "sums": (
        "Orla packs nineteen quinces into each of four wicker hampers and sells half of them at "
        "the harbour market. How many quinces does she carry home?",
        "Orla packs 76 quinces and carries 38 home.",
    ),
    "trivia": (
        "Which lighthouse keeper first recorded the migration of storm petrels past the skerries "
        "during the long winter of the herring famine?",
        "Magnus Isbister",
    ),
}


@pytest.fixture
def space(space):
    pages = texts(12)
    for row, (name, (question, answer)) in zip((3, 8), ITEMS.items(), strict=True):
        pages[row] += f"\nQ: {question.upper()}\nA: {answer}"
        write(
            pa.table({"question": [question], "answer": [answer]}), space.folder / f"{name}.jsonl"
        )
    save(fineweb(12, text=pages), space.input / "a.parquet")
    space.sums, space.trivia = (f"--decontaminate={space.folder / name}.jsonl" for name in ITEMS)
    return space


def flags_of(output):
    rows = pq.read_table(output / "contaminated").to_pylist()
    return [(row["id"], row["row"], row["benchmark"], row["item"]) for row in rows]


def test_one_more_benchmark_scores_nothing_and_later_cuts_keep_them_all(space):
    assert space.run(*FLAGS) == 0
    assert space.run(*FLAGS, space.sums) == 0
    assert flags_of(space.output) == [("<urn:0:3>", 3, "sums", 0)]
    assert space.run(*FLAGS, space.trivia) == 0
    assert [flag[2] for flag in flags_of(space.output)] == ["sums", "trivia"]
    assert (space.work()[0], len(space.ids())) == (0, 10)
    assert space.manifest()["pages"]["dropped"] == {"contaminated": 2}
    assert "storm petrels" in (space.output / "report.html").read_text()
    card = (space.output / "README.md").read_text()
    assert "`sums` (1 page" in card and "`trivia`" in card and str(space.folder) not in card

    cut = space.folder / "cut"
    assert curate.main([f"--scores={space.output}", f"--output={cut}", "--top=50%"]) == 0
    assert (space.work(cut)[0], len(space.ids(cut)), len(flags_of(cut))) == (0, 5, 2)

    assert space.run(*FLAGS, "--decontaminate=none") == 0
    assert len(space.ids()) == 12 and not list(space.output.glob("contaminated/*"))


def test_shards_that_cannot_be_checked_keep_the_output_incomplete(space):
    assert space.run(*FLAGS) == 0
    (space.input / "a.parquet").unlink()
    assert space.run(*FLAGS, space.sums) == 1
    assert len(space.ids()) == 12 and "were removed" not in (space.output / "README.md").read_text()
    assert space.run(*FLAGS, "--decontaminate=none") == 0


def test_a_benchmark_may_lose_items(space):
    rows = [{"question": question, "answer": answer} for question, answer in ITEMS.values()]
    for count in (2, 1):
        write(pa.Table.from_pylist(rows[:count]), space.folder / "sums.jsonl")
        assert space.run(*FLAGS, space.sums) == 0
        assert len(flags_of(space.output)) == count


def test_an_estimate_writes_the_other_folders_too(space):
    assert space.run(*FLAGS, space.sums, "--save-dropped", "--dry-run", "--estimate") == 0


@pytest.mark.parametrize("more", [[], ["--save-dropped"]])
def test_a_takedown_reaches_the_list_of_contaminated_pages(space, more):
    assert space.run(*FLAGS, *more, space.sums, space.trivia) == 0
    (sites := space.folder / "sites.txt").write_text("example.org/0/3\n")
    assert space.run(*FLAGS, *more, f"--block-sites={sites}") == 0
    assert not traces(space.output, "example.org/0/3") + traces(space.output, "QUINCES")
    manifest = space.manifest()
    assert manifest["pages"]["dropped"] == {"blocked_site": 1, "contaminated": 1}
    assert "(none)" not in (space.output / "report.html").read_text()  # as a dump
    assert [one["pages"] for one in manifest["contamination"]] == [0, 1]


def test_an_output_s_own_tables_are_not_taken_for_pages(space):
    assert space.run(*FLAGS, space.sums) == 0
    assert space.run(*FLAGS, input=space.output, output=space.folder / "next") == 0
    assert space.ids(space.folder / "next") == space.ids()
