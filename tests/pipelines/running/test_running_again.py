"""A file is known by its pages: second runs into one output never delete or double on a guess."""

import json
import os
import shutil

import pyarrow as pa
import pytest

from edusieve.pipelines import curate
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.phases.write_shards import WriteShards
from tests.curating import ids_of, write
from tests.support import fineweb, texts

ALL = "--threshold=0"
OLD, NEW = fineweb(100), fineweb(100, seed=1)


def joined(*tables):
    return pa.concat_tables(tables)


@pytest.fixture
def done(space):
    """A finished run on `in/a.jsonl`."""
    write(OLD, space.input / "a.jsonl")
    assert space.run(ALL) == 0
    return space


@pytest.mark.parametrize(("choice", "kept"), [("add", [OLD, NEW]), ("replace", [NEW])])
def test_the_next_crawl_under_the_same_name_is_a_conflict(done, capsys, choice, kept):
    write(NEW, done.input / "a.jsonl")
    write(other := fineweb(5, seed=2), done.input / "b.jsonl")
    assert (done.run(ALL), done.ids()) == (1, ids_of(OLD, other))
    assert f"Conflict: {done.input}/a.jsonl" in capsys.readouterr().err
    assert not done.manifest()["complete"]

    assert done.run(ALL, f"--on-conflict={choice}") == 0
    assert (done.ids(), done.work()[0]) == (ids_of(*kept, other), 0)
    write(NEW.slice(1), done.input / "a.jsonl")
    assert (done.run(ALL), done.ids()) == (0, ids_of(*kept[:-1], NEW.slice(1), other))


@pytest.mark.parametrize("choice", ["add", "replace"])
def test_a_choice_between_overlapping_inputs_is_remembered(done, capsys, choice):
    write(mixed := joined(OLD.slice(30), NEW.slice(80)), done.input / "b.jsonl")
    assert (done.run(ALL), done.ids()) == (1, ids_of(OLD))
    assert {"a.jsonl", "b.jsonl"} <= {w.strip(",")[-7:] for w in capsys.readouterr().err.split()}
    expected = ids_of(OLD, mixed) if choice == "add" else ids_of(mixed)
    assert (done.run(ALL, f"--on-conflict={choice}"), done.ids()) == (0, expected)
    assert (done.run(ALL), done.ids()) == (0, expected)
    assert "Nothing new" in capsys.readouterr().err
    os.utime(done.input / "b.jsonl")
    assert (done.run(ALL), done.ids(), done.work()[0]) == (0, expected, 0)


def test_an_overruled_input_comes_back_when_its_rival_is_forgotten(done):
    write(OLD.slice(30), done.input / "b.jsonl")
    assert done.run(ALL, "--on-conflict=replace") == 0
    assert (done.run(ALL, "--forget=b.jsonl"), done.ids()) == (0, ids_of(OLD))


def test_an_emptied_file_is_a_conflict_which_exclude_ends(done):
    (done.input / "a.jsonl").write_text("")
    assert (done.run(ALL), done.ids()) == (1, ids_of(OLD))
    assert (done.run(ALL, "--exclude=a.jsonl"), done.ids()) == (0, ids_of(OLD))


def test_an_edit_replaces_the_rows_and_scores_only_new_pages(done):
    write(edited := joined(NEW.slice(0, 7), OLD.slice(10)), done.input / "a.jsonl")
    assert (done.run(ALL), done.ids(), done.work()) == (0, ids_of(edited), (7, 90))
    assert len(list(done.output.glob("_scores/*/*"))) == 1


def test_the_same_stem_and_length_is_not_the_same_file(done):
    (done.input / "a.jsonl").unlink()
    write(NEW, done.input / "a.parquet")
    assert (done.run(ALL), done.ids()) == (0, ids_of(OLD, NEW))


def test_the_same_texts_in_another_dump_are_other_pages(done):
    write(fineweb(100, dump="CC-MAIN-2024-18"), done.input / "b.jsonl")
    assert (done.run(ALL), done.ids()) == (0, ids_of(OLD, OLD))


def test_the_same_size_and_ends_is_not_the_same_file(space):
    def pages(word):
        middle = [f"{word} {text}" for text in texts(8)]
        return fineweb(10, text=["x" * 70_000, *middle, "y" * 70_000])

    write(pages("cell"), space.input / "a.jsonl")
    space.run(ALL)
    (space.input / "a.jsonl").unlink()
    write(pages("deal"), space.input / "b.jsonl")
    assert (space.run(ALL), len(space.table())) == (0, 20)


def test_a_compressed_copy_is_written_once_and_takes_over_later(done):
    write(OLD, done.input / "a.jsonl.gz")
    assert (done.run(ALL), done.ids(), done.work()[0]) == (0, ids_of(OLD), 0)
    pages = {"read": 200, "kept": 100, "dropped": {"duplicate_file": 100}}
    assert (done.manifest()["pages"], done.manifest()["complete"]) == (pages, True)
    assert (done.run(ALL, "--forget=a.jsonl"), done.ids()) == (0, ids_of(OLD))
    assert [item["path"] for item in done.manifest()["inputs"]] == [f"{done.input}/a.jsonl.gz"]


def test_a_folder_that_is_moved_and_converted_costs_nothing(done):
    shutil.rmtree(done.input)
    write(OLD, done.folder / "moved" / "other.parquet")
    assert done.run(ALL, input=done.folder / "moved") == 0
    assert (done.ids(), done.work()) == (ids_of(OLD), (0, 100))


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_tree_that_is_moved_and_appended_to(space, move):
    write(OLD, space.input / "x" / "0.jsonl")
    write(NEW, space.input / "y" / "0.jsonl")
    space.run(ALL)
    move(space.input, moved := space.folder / "moved")
    write(grown := joined(NEW, fineweb(300, seed=2)), moved / "y" / "0.jsonl")
    assert space.run(ALL, input=moved) == 0
    assert (space.ids(), space.work()) == (ids_of(OLD, grown), (300, 200))


def test_files_that_are_joined_are_replaced_and_one_that_is_split_is_a_conflict(done):
    write(NEW, done.input / "b.jsonl")
    done.run(ALL)
    write(joined(OLD, NEW), done.folder / "joined" / "all.parquet")
    assert (done.run(ALL, input=done.folder / "joined"), done.ids()) == (0, ids_of(OLD, NEW))
    write(OLD.slice(50), done.folder / "split" / "part.parquet")
    assert (done.run(ALL, input=done.folder / "split"), done.ids()) == (1, ids_of(OLD, NEW))


def test_many_small_files_are_found_in_the_large_one_that_joins_or_gave_them(space):
    large = fineweb(600, text=["cell"] * 600)
    for part in range(60):
        write(large.slice(10 * part, 10), space.input / f"{part}.jsonl")
    space.run(ALL)
    write(large, space.folder / "joined" / "all.jsonl")
    assert (space.run(ALL, input=space.folder / "joined"), space.ids()) == (0, ids_of(large))
    assert (space.run(ALL), space.ids()) == (1, ids_of(large))


def test_an_overruled_file_is_known_by_its_pages(done):
    write(winner := joined(OLD.slice(30), NEW.slice(90)), done.input / "b.jsonl")
    done.run(ALL, "--on-conflict=replace")
    shutil.move(done.input, moved := done.folder / "moved")
    assert (done.run(ALL, "--on-conflict=replace", input=moved), done.ids()) == (0, ids_of(winner))
    assert (done.run(ALL, "--forget=b.jsonl", input=moved), done.ids()) == (0, ids_of(OLD))


def test_an_unfinished_file_is_owed_also_when_another_takes_its_name(space):
    write(OLD, space.input / "a.jsonl")
    space.run(ALL, "--score-only")
    write(NEW, space.input / "a.jsonl")
    assert (space.run(ALL), space.ids(), space.manifest()["complete"]) == (1, ids_of(NEW), False)
    assert (space.run(ALL, "--exclude=a.jsonl"), space.ids()) == (0, ids_of(NEW))


def test_restoring_a_file_ends_its_conflict(done):
    write(NEW, done.input / "a.jsonl")
    assert done.run(ALL) == 1
    write(OLD, done.input / "a.jsonl")
    assert (done.run(ALL), done.ids()) == (0, ids_of(OLD))


def test_a_kill_while_a_shard_gains_a_column_strands_no_row(done, monkeypatch):
    (done.input / "a.jsonl").unlink()
    write(fineweb(5, seed=1, more=[1] * 5), done.input / "b.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(WriteShards, "_save", lambda *_: 1 / 0)
        assert done.run(ALL, "--workers=1") == 1
    assert (done.run(ALL), len(done.table())) == (0, 105)


def test_a_file_whose_type_breaks_a_rule_can_be_forgotten(space):
    write(fineweb(4, n=[1, 6, 7, 8], m=[{"x": 1}] * 4), space.input / "a.jsonl")
    assert space.run("--keep=n > 5") == 0
    write(fineweb(1, seed=1, n=["n/a"], m=["text"]), space.input / "b.jsonl")
    assert space.run("--keep=n > 5") == 1
    assert space.run("--keep=n > 5", "--forget=b.jsonl") == 0
    assert space.table().select(["n", "m"]).to_pylist() == [
        {"n": n, "m": {"x": 1}} for n in (6, 7, 8)
    ]


def test_a_run_that_settles_while_another_lists_makes_that_one_stop(done, monkeypatch, capsys):
    def settle_meanwhile(*_, **__):
        ledger = done.output / "_state/ledger.json"
        ledger.write_text(ledger.read_text() + " ")

    monkeypatch.setattr("edusieve.pipelines.running.launch.check_columns", settle_meanwhile)
    assert done.run(ALL) == 2
    assert "Another run" in capsys.readouterr().err


def test_scores_waive_only_the_conflicts_that_their_output_settled(done):
    write(OLD.slice(30), done.input / "b.jsonl")
    done.run(ALL, "--on-conflict=add")
    again = [f"--scores={done.output}", f"--output={done.folder}/o"]
    assert (curate.main(again), done.ids(done.folder / "o")) == (0, done.ids())
    write(OLD.slice(0, 80), done.folder / "other" / "c.jsonl")
    done.run(ALL, "--on-conflict=replace", input=done.folder / "other")
    assert curate.main(again) == 1


def test_scores_of_a_trial_lead_to_all_of_its_input(space):
    write(OLD, space.input / "a.jsonl")
    write(NEW, space.input / "b.jsonl")
    space.run(ALL, "--limit=5")
    assert curate.main([f"--scores={space.output}", f"--output={space.folder}/o"]) == 0
    assert space.ids(space.folder / "o") == ids_of(OLD, NEW)


def test_files_that_swap_names_keep_their_rows(done):
    write(NEW, done.input / "b.jsonl")
    done.run(ALL)
    write(OLD, done.input / "b.jsonl")
    write(NEW, done.input / "a.jsonl")
    assert (done.run(ALL), done.ids(), done.work()) == (0, ids_of(OLD, NEW), (0, 200))


def test_a_trial_on_a_moved_folder_doubles_nothing(done):
    shutil.move(done.input, moved := done.folder / "moved")
    assert (done.run(ALL, "--limit=10", input=moved), done.ids()) == (0, ids_of(OLD))


def test_a_file_that_vanishes_unfinished_is_owed_until_it_is_forgotten(space, capsys):
    write(OLD, space.input / "a.jsonl")
    write(NEW, space.input / "b.jsonl")
    space.run(ALL, "--score-only")
    (space.input / "b.jsonl").unlink()
    for _ in range(2):
        assert (space.run(ALL), space.manifest()["complete"]) == (1, False)
        assert f"{space.input}/b.jsonl" in capsys.readouterr().err
    assert (space.run(ALL, "--forget=b.jsonl"), space.manifest()["complete"]) == (0, True)


def test_a_file_that_moves_unfinished_is_not_owed(space):
    write(OLD, space.input / "a.jsonl")
    space.run(ALL, "--score-only")
    (space.input / "a.jsonl").rename(space.input / "b.jsonl")
    assert (space.run(ALL), space.ids(), space.work()) == (0, ids_of(OLD), (0, 100))


TREE = ["2023/a.jsonl", "2024/a.jsonl", "takedown/a.jsonl", "a[1].jsonl", "a1.jsonl"]


@pytest.mark.parametrize(
    ("cwd", "pattern", "gone"),
    [
        ("", "takedown", "takedown/a.jsonl"),
        ("2024/in", "2024/*", "2024/a.jsonl"),
        ("", "2024/*", "2024/a.jsonl"),
        ("", "2024", "2024/a.jsonl"),
        ("2024", "in/a[1].jsonl", "a[1].jsonl"),
        ("", "in", None),
    ],
)
def test_forget_takes_only_what_it_names(space, monkeypatch, capsys, cwd, pattern, gone):
    crawl, tables = space.folder / "2024" / "in", {}
    for seed, name in enumerate(TREE):
        write(tables.setdefault(name, fineweb(3, seed)), crawl / name)
    space.input.rmdir()
    space.run(ALL, input=crawl)
    monkeypatch.chdir(space.folder / cwd)
    flags, place = [ALL, "--forget", pattern], os.path.relpath(crawl)
    said = "1 file and 3 rows" if gone else "matches no file"
    capsys.readouterr()
    assert (space.run(*flags, "--dry-run", input=place), len(space.table())) == (0, 15)
    assert said in capsys.readouterr().out.splitlines()[0]
    assert space.run(*flags, input=place) == 0
    assert said in capsys.readouterr().out
    assert space.ids() == ids_of(*(table for name, table in tables.items() if name != gone))


def test_an_exclude_that_matches_nothing_is_reported(done, capsys):
    assert done.run(ALL, "--exclude=typo") == 0
    assert "--exclude typo matches no file" in capsys.readouterr().err


def test_verify_writes_a_damaged_shard_again_or_names_it(done, capsys):
    [shard], before = done.shards().values(), done.contents()
    sound = shard.read_bytes()
    shard.write_bytes(damaged := sound[:500] + bytes(300) + sound[800:])
    assert (done.run(ALL, "--verify"), done.contents(), done.work()[0]) == (0, before, 0)
    assert "1 were damaged" in capsys.readouterr().out

    shard.write_bytes(damaged)
    (done.input / "a.jsonl").unlink()
    assert (done.run(ALL, "--verify"), done.run(ALL)) == (1, 1)
    assert "a.jsonl is missing or altered" in capsys.readouterr().err
    shard.write_bytes(sound)
    assert done.run(ALL, "--verify") == 0


def test_a_killed_run_does_not_say_that_all_is_accounted_for(done, monkeypatch):
    write(NEW, done.input / "b.jsonl")
    monkeypatch.setattr(WriteShards, "_route", lambda *_: 1 / 0)
    assert done.run(ALL) == 1
    for name in ("report.html", "README.md"):
        text = (done.output / name).read_text()
        assert "not complete" in text and "Every page is accounted for" not in text


def test_a_failed_progress_write_does_not_end_the_run(space, monkeypatch):
    commit = Folder.commit

    def fail(folder, finished, name):
        if "progress" in name:
            raise OSError("no room")
        commit(folder, finished, name)

    monkeypatch.setattr(Folder, "commit", fail)
    write(OLD, space.input / "a.jsonl")
    assert space.run(ALL) == 0


def test_the_demo_never_stands_in_for_a_users_pages(done, capsys):
    (config := done.folder / "my-demo.yaml").write_text(f"output: {done.folder / 'o2'}")
    for flags in ([f"--config={config}"], [f"--output={done.output}"], ["--model=edu-small"]):
        assert curate.main(flags) == 2
        assert "--input is required" in capsys.readouterr().err


def test_scores_supply_all_the_inputs_and_settings_of_their_output(done, monkeypatch):
    write(NEW, done.folder / "more" / "b.jsonl")
    write(fineweb(4, seed=2), done.folder / "more" / "skip" / "c.jsonl")
    monkeypatch.chdir(done.folder)
    assert done.run(ALL, "--exclude=more/skip", input="more") == 0
    write(fineweb(4, seed=3), done.input / "later.jsonl")
    monkeypatch.chdir("/")
    lend = [f"--scores={done.output}"]
    assert curate.main([*lend, f"--output={done.folder}/all"]) == 0
    assert done.contents(done.folder / "all") == done.contents()
    assert done.work(done.folder / "all") == (0, 200)
    assert curate.main([*lend, f"--input={done.folder}/more", f"--output={done.folder}/some"]) == 0
    assert done.ids(done.folder / "some") == ids_of(NEW)


def test_scores_can_be_repeated_and_must_agree(done, capsys):
    write(NEW, done.folder / "more" / "b.jsonl")
    done.run("--chunk-size=30", input=done.folder / "more", output=done.folder / "second")
    flags = [f"--scores={done.output}", f"--scores={done.folder}/sec*", f"--output={done.folder}/o"]
    assert curate.main(flags) == 2
    assert "differ in --threshold" in capsys.readouterr().err
    assert curate.main([*flags, ALL]) == 0
    assert (done.ids(done.folder / "o"), done.work(done.folder / "o")) == (
        ids_of(OLD, NEW),
        (0, 200),
    )


def test_a_run_that_scores_nothing_loads_no_torch(done):
    shutil.move(done.input, moved := done.folder / "moved")
    recut = [f"--scores={done.output}", f"--output={done.folder}/o", "--threshold=2"]
    said = done.python(f"""
        for flags in {[[*recut, f"--input={moved}"], done.flags(ALL, input=moved)]}:
            assert curate.main(flags) == 0
        assert not {{"torch", "transformers"}} & set(sys.modules)
    """)
    assert "Scoring with" not in said
    assert json.loads((done.folder / "o/manifest.json").read_text())["scored_on"][0]["pages"] == 100
