import datetime
import gzip
import json
import re
import shutil
from collections import Counter

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from datatrove.utils.dataset import DatatroveFolderDataset

import edusieve
from edusieve.pipelines import status
from edusieve.transforms.exporting import phases, runs
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.state.ledger import Ledger
from tests import stores
from tests.curating import ROOT, ids_of, write
from tests.exporting import GPT2, gpt2_pages, megatron_pages, run
from tests.support import fineweb, save, texts

MIXED = ["--shuffle", "--split=validation=10%", "--shard-size=20kB"]


@pytest.fixture(autouse=True)
def several_tasks_and_runs(monkeypatch):
    monkeypatch.setattr(phases, "_TASK_BYTES", 30_000)


@pytest.fixture
def pages(space):
    tables = [fineweb(800), fineweb(400, seed=1, dump="CC-MAIN-2024-18"), fineweb(3, seed=2)]
    save(tables[0], space.input / "a.parquet", row_group_size=100)
    write(tables[1], space.input / "b.jsonl.gz")
    save(tables[2], space.input / "c.parquet")
    return pa.concat_tables(tables)


def load(space, *config):
    return datasets.load_dataset(str(space.output), *config, cache_dir=space.folder / "cache")


def split(space, name, column="id", output=None):
    return pq.read_table((output or space.output) / "data" / name)[column].to_pylist()


def everything(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_the_default_layout_keeps_the_order_in_even_shards(space, pages, capsys):
    assert run(space, "--shard-size=20kB", "--license=odc-by") == 0
    first = {n: p.stat().st_size for n, p in space.shards().items() if "2024-10/" in n}
    assert list(first) == [f"CC-MAIN-2024-10/000_0000{n}.parquet" for n in range(len(first))]
    assert len(first) > 2 and 0.8 * max(first.values()) < min(first.values()) < 25_000
    assert space.table().equals(pages.sort_by("dump"))
    assert load(space)["train"]["id"] == pages.sort_by("dump")["id"].to_pylist()
    assert len(load(space, "CC-MAIN-2024-18")["train"]) == 400
    assert (space.output / "README.md").read_text().startswith("---\nlicense: odc-by\n")

    before = space.versions()
    assert run(space, "--shard-size=20kB", "--license=mit") == 0
    assert "Nothing new" in capsys.readouterr().err and space.versions() == before
    assert "license: mit" in (space.output / "README.md").read_text()
    assert status.main([str(space.output), "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert said["complete"] and said["pages"] == {"done": 1203, "left": 0, "kept": 1203}


def test_a_seed_gives_the_same_files_with_any_workers_and_wherever_they_lie(space, pages):
    # Other processes do not see this module's small tasks, so no file may be open to cutting.
    save(pages.slice(0, 800), space.input / "a.parquet")
    assert run(space, *MIXED) == 0
    assert space.ids() == ids_of(pages)
    place = {id: number for number, id in enumerate(pages["id"].to_pylist())}
    order = [place[id] for id in split(space, "train")]
    assert abs(np.corrcoef(order, range(len(order)))[0, 1]) < 0.1
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.1
    assert {name: len(rows) for name, rows in load(space).items()} == {
        name: folder["rows"] for name, folder in space.manifest()["folders"].items()
    }

    moved = shutil.copytree(space.input, space.folder / "moved")
    assert run(space, *MIXED, "--workers=2", input=moved, output=(two := space.folder / "2")) == 0
    assert space.contents(two) == space.contents()

    assert run(space, *MIXED, "--seed=1", output=(other := space.folder / "other")) == 0
    assert split(space, "train", output=other) != split(space, "train")
    assert sorted(split(space, "validation", output=other)) == sorted(split(space, "validation"))


@pytest.mark.parametrize("store, scheme", [(stores.s3, "s3"), (stores.gcs, "gs")])
def test_a_store_gets_the_same_files(space, pages, store, scheme):
    with store():
        remote = Folder(f"{scheme}://bucket/export")
        assert run(space, *MIXED, output=remote.url) == run(space, *MIXED) == 0
        assert {name[5:]: remote.read(name) for name in remote.sizes("data")} == space.contents()
        assert not remote.sizes("_state/export")


def test_equal_texts_share_a_split_which_stays_as_the_data_grows(space, pages):
    flags = ["--split", "validation=10%", "test=20%"]
    assert run(space, *flags) == 0
    before = {name: split(space, name, "text") for name in ("train", "validation", "test")}
    shares = [len(own) / len(pages) for own in before.values()]
    assert shares == pytest.approx([0.7, 0.1, 0.2], abs=0.04)
    save(fineweb(len(pages), seed=9, text=pages["text"]), space.input / "0.parquet")
    assert run(space, *flags) == 0
    for name, own in before.items():
        assert sorted(split(space, name, "text")) == sorted(2 * own)


def test_repeat_mixes_inputs_and_leaves_other_splits_alone(space):
    save(fineweb(300, int_score=[3, 4] * 150), space.input / "edu/a.parquet")
    write(fineweb(1000, seed=1), space.input / "web/a.jsonl")
    rule = "CASE WHEN input = 'web' THEN 0.25 WHEN int_score >= 4 THEN 3 ELSE input_number END"
    flags = ["--input", space.input / "web", "--repeat", rule, "--columns=id,int_score"]
    assert run(space, *MIXED, *flags, input=space.input / "edu") == 0
    assert space.table().column_names == ["id", "int_score"]
    held_out, times = split(space, "validation"), Counter(split(space, "train"))
    assert len(held_out) == len(set(held_out) - set(times)) > 100
    for number in range(300):
        assert times[id := f"<urn:0:{number}>"] == (id not in held_out) * (1, 3)[number % 2]
    sampled = [count for id, count in times.items() if id.startswith("<urn:1:") and count]
    assert set(sampled) == {1} and len(sampled) == pytest.approx(225, abs=40)
    counts = space.manifest()["pages"]
    assert counts["kept"] + counts["dropped"]["not_sampled"] == counts["read"] == 1300
    assert counts["written"] == len(space.table())


def test_odd_columns_survive_in_parquet_and_json(space):
    day, nested = datetime.datetime(2024, 2, 1), [{"tags": ["a"], "n": 1}, None, {}]
    one = {"text": ["é\u2028", " ", None], "at": [day] * 3, "raw": [b"\xff"] * 3, "meta": nested}
    save(pa.table(one | {"dump": ["../x"] * 3}), space.input / "a.parquet")
    write(pa.table({"text": ["b"], "q": [0.5], "meta": [{"more": True}]}), space.input / "b.jsonl")
    save(fineweb(0), space.input / "c.parquet")
    lines = space.folder / "lines"
    assert run(space) == run(space, "--format=jsonl", output=lines) == 0
    meta = {"tags": ["a"], "n": 1, "more": None}
    first = {"text": "é\u2028", "at": day, "raw": b"\xff", "meta": meta, "dump": "../x", "q": None}
    assert space.table().to_pylist()[1] == first
    rows = [json.loads(gzip.decompress(data)) for data in space.contents(lines).values()]
    assert rows[1] == first | {"at": "2024-02-01T00:00:00", "raw": "/w=="}
    assert space.manifest()["pages"]["dropped"] == {"empty_text": 2}


def test_datasets_opens_json_lines_whose_first_shards_lack_a_column(space, pages):
    late = {"text": "a", "id": "z", "dump": "z", "meta": {"tags": [{"p": 0.5}], "ok": True}}
    write(pa.Table.from_pylist([late]), space.input / "z.jsonl")
    assert run(space, "--shard-size=20kB", "--format=jsonl") == 0
    *rows, last = load(space)["train"]
    assert last.items() >= late.items() and len(load(space, "z")["train"]) == 1
    respelled = {"meta": None, "date": "2024-02-21 09:00:00"}  # by Arrow's JSON reader
    assert rows == [row | respelled for row in pages.sort_by("dump").to_pylist()]


def test_datasets_opens_json_lines_with_maps_and_very_large_numbers(space):
    numbers, counts = [2**64 - 3, 2**63 + 5, None], pa.map_(pa.string(), pa.uint64())
    columns = {
        "text": texts(3),
        "large": pa.array(numbers, pa.uint64()),
        "small": pa.array([1, 2, 3], pa.uint64()),
        "maps": pa.array([[[("a", numbers[0])]], [[]], None], pa.list_(counts)),
        "share": [0.12345678901234567, 1.5e-15, None],
    }
    save(table := pa.table(columns), space.input / "a.parquet")
    assert run(space, "--format=jsonl") == 0
    maps = [[[{"key": "a", "value": numbers[0]}]], [[]], None]
    assert load(space)["train"].to_dict() == table.to_pydict() | {"maps": maps}
    [shard] = space.contents().values()
    assert b'"large":"18446744073709551613","small":1,' in gzip.decompress(shard)


def test_json_lines_keep_a_list_with_a_field_that_is_always_null(space):
    page = {"text": "a", "links": [{"href": "x", "title": None}, {"href": "y", "title": None}]}
    save(pa.Table.from_pylist([page]), space.input / "a.parquet")
    assert run(space, "--format=jsonl") == 0
    [shard] = space.contents().values()
    assert json.loads(gzip.decompress(shard)) == page


def test_verify_finds_a_damaged_shard_and_writes_it_again(space, capsys):
    save(fineweb(20), space.input / "a.parquet")
    assert run(space) == run(space, "--verify") == 0
    before, [shard] = space.contents(), space.output.glob("data/*/*")
    shard.write_bytes(shard.read_bytes()[::-1])
    assert run(space, "--verify") == 0
    assert "1 were damaged" in capsys.readouterr().out and space.contents() == before


def test_an_empty_export_says_that_there_is_nothing_to_load(space, capsys):
    save(fineweb(3), space.input / "a.parquet")
    assert run(space, "--repeat=0") == 0
    assert "`datasets` has nothing to load" in capsys.readouterr().err
    assert "No page was kept" in (space.output / "README.md").read_text()


@pytest.mark.parametrize("columns", [["rare"], ["rare", "id"]])
def test_a_column_that_only_an_empty_file_has_is_null(space, columns):
    save(fineweb(3), space.input / "a.parquet")
    save(pa.table({"rare": pa.array([], pa.string())}), space.input / "b.parquet")
    assert run(space, "--columns", *columns) == 0
    assert space.table().column_names == columns
    assert space.table()["rare"].to_pylist() == [None] * 3


def test_megatron_and_datatrove_read_the_tokens(space):
    own = [*texts(300), "Mid <|endoftext|> page \U0001f600"]
    save(pa.table({"content": own}), space.input / "a.parquet")
    flags = [f"--tokenizer={GPT2}", "--text-column=content", "--shard-size=5kB"]
    assert run(space, *flags, "--format=megatron") == 0
    expected, ds = gpt2_pages(own), space.folder / "ds"
    assert megatron_pages(space.output) == expected
    assert len(space.shards()) > 4 and expected[-1].count(50256) == 1

    assert run(space, *flags[:2], "--format=nanotron", output=ds) == 0
    stream = [token for page in expected for token in page]
    [window] = DatatroveFolderDataset(
        str(ds / "data"), len(stream) - 1, "**/*.ds", return_positions=True
    ).files
    assert window[0]["input_ids"].tolist() == stream
    assert window[0]["positions"].tolist() == [n for page in expected for n in range(len(page))]
    lines = (ds / "data/unknown/000_00000.ds.metadata").read_text().splitlines()
    assert lines[:2] == [f"{GPT2}|2", str(len(stream))]


def test_a_large_vocabulary_takes_four_bytes(space):
    words = {f"w{number}": number for number in range(70_000)}
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    (folder := space.folder / "words").mkdir()
    made.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text('{"eos_token_id": 1}')
    save(pa.table({"text": ["w69999 w5", "w66000"]}), space.input / "a.parquet")
    assert run(space, f"--tokenizer={folder}", "--format=megatron") == 0
    assert megatron_pages(space.output) == [[69999, 5, 1], [66000, 1]]
    assert str(space.folder).encode() not in everything(space.output)
    assert run(space, f"--tokenizer={folder}", "--format=nanotron", output=space.folder / "ds") == 0
    read = DatatroveFolderDataset(str(space.folder / "ds"), 4, "**/*.ds", token_size=4)
    assert read[0]["input_ids"].tolist() == [69999, 5, 1, 66000, 1]


def test_no_folder_holds_too_many_files(space, pages, monkeypatch):
    monkeypatch.setattr(phases, "_FOLDER_FILES", 3)
    assert run(space, "--shard-size=10kB") == 0
    folders = [path for path in (space.output / "data").rglob("*") if path.is_dir()]
    assert max(len(list(folder.glob("*.parquet"))) for folder in folders) == 3
    assert sorted(load(space)["train"]["id"]) == ids_of(pages)


def test_an_output_is_followed_as_it_changes_and_leaves_no_trace(space, pages, capsys):
    edu, flags = space.folder / "edu", ["--shard-size=10kB"]
    assert space.run("--limit=10", output=edu) == 0
    for given in (edu, edu / "data", edu / "data/*/*.parquet"):
        assert run(space, input=given) == 2 and "is not complete" in capsys.readouterr().err
    assert not space.output.exists()
    assert space.run(output=edu) == run(space, *flags, input=edu) == 0
    assert space.ids() == space.ids(edu) and run(space, input=edu, output=edu / "data/x") == 2
    assert str(space.folder).encode() not in everything(space.output)
    card = (space.output / "README.md").read_text()
    assert f"`curate` kept {len(space.ids())} of 1,203 pages" in card and "--threshold 3" in card

    assert space.run("--forget=b.jsonl.gz", output=edu) == run(space, *flags, input=edu) == 0
    assert space.ids() == space.ids(edu) and not (space.output / "data/CC-MAIN-2024-18").exists()
    shard = edu / "data/CC-MAIN-2024-10/a.parquet"
    save(pq.read_table(shard).slice(0, 5), shard)
    assert run(space, *flags, input=edu / "data") == 0
    assert space.ids() == space.ids(edu) and len(space.shards()) == 1
    shard.unlink()
    assert run(space, *flags, input=edu) == 2 and "is missing" in capsys.readouterr().err
    assert space.run("--forget=*", output=edu) == run(space, *flags, input=edu) == 0
    assert space.shards() == {} and space.manifest()["complete"]


@pytest.mark.parametrize("stored", ["v1/finished", "v2/top", "v2/prepared"])
def test_older_releases_outputs_are_exported(space, stored):
    assert run(space, input=(old := ROOT / "tests/stored" / stored)) == 0
    assert space.ids() == space.ids(old) and b"/fixture" not in everything(space.output)


@pytest.mark.parametrize("stop", [3, 9, 14, 20, 26])
def test_a_stop_at_any_write_costs_no_row_and_keeps_no_old_one(space, pages, monkeypatch, stop):
    write(fineweb(900, seed=5), space.input / "withdrawn.parquet")
    assert run(space, *MIXED) == 0
    (space.input / "withdrawn.parquet").unlink()
    commit, names = Folder.commit, []

    def stopping(folder, finished, name):
        names.extend([name] * ("progress" not in name))
        if len(names) >= stop:
            raise KeyboardInterrupt
        commit(folder, finished, name)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "commit", stopping)
        assert run(space, *MIXED) == 130
    assert not space.manifest()["complete"] or stop == 3
    written = space.versions() if names[-1].startswith("data/") else {}
    assert run(space, *MIXED) == run(space, *MIXED, output=space.folder / "fresh") == 0
    assert space.contents() == space.contents(space.folder / "fresh")
    assert written.items() <= space.versions().items()
    assert str(space.folder).encode() not in everything(space.output)


def test_a_users_own_files_are_never_touched(space, pages, capsys):
    assert run(space) == 0
    card, notes = space.output / "README.md", space.output / "LICENSE"
    card.write_text(edited := card.read_text().replace("# Web pages", "# Mine"))
    notes.write_text("mine")
    stranger = save(fineweb(1), space.output / "data/CC-MAIN-2024-10/000_00001.parquet")
    (space.input / "b.jsonl.gz").unlink()
    assert run(space) == 2 and f"did not write {stranger}" in capsys.readouterr().err
    shutil.move(stranger, space.folder)
    assert run(space) == 0 and "README.md was edited" in capsys.readouterr().err
    assert (card.read_text(), notes.read_text(), len(space.ids())) == (edited, "mine", 803)

    assert run(space, "--shuffle") == 2 and "made with no --shuffle" in capsys.readouterr().err
    assert run(space, input=space.folder / "000_00001.parquet") == 2
    assert run(space, input=space.output) == run(space, output=space.input) == 2
    next(iter(space.shards().values())).write_bytes(b"cut")
    assert run(space) == 0 and len(space.ids()) == 803


def test_a_bad_file_is_named_and_the_old_shards_stay(space, pages, capsys):
    assert run(space, "--repeat=token_count // token_count") == 0
    before = space.contents()
    (space.input / "d.parquet").write_bytes(b"PAR1 and then nothing")
    assert run(space, "--repeat=token_count // token_count") == 1
    assert "d.parquet: it does not end as Parquet does" in capsys.readouterr().err
    save(fineweb(200, token_count=[1] * 199 + [None]), space.input / "d.parquet")
    assert run(space, "--repeat=token_count // token_count") == 1
    assert "d.parquet has a page for which --repeat gives null" in capsys.readouterr().err
    assert space.contents() == before and not space.manifest()["complete"]
    (space.input / "d.parquet").unlink()
    assert run(space, "--repeat=token_count // token_count") == 0 and space.contents() == before


def test_a_cluster_may_repeat_any_step_after_the_last(space, pages, monkeypatch):
    conclude, calls = phases._ExportPhase.conclude, []

    def noting(phase, ledger, results):
        calls.append((phase, results))
        conclude(phase, ledger, results)

    monkeypatch.setattr(phases._ExportPhase, "conclude", noting)
    assert run(space, *MIXED) == 0 and len(calls) == 3
    before = space.versions()
    for phase, results in calls:
        conclude(phase, ledger := Ledger(phase.output), results)
        assert phase.plan(ledger) == []
    assert space.versions() == before and space.manifest()["complete"]


def test_an_export_follows_its_block_list_and_does_not_lose_it(space, pages):
    for number in (7, 8):
        (listed := space.folder / "list.txt").write_text(f"https://example.org/0/{number}")
        done = edusieve.export(space.input, space.output, columns=["id"], block_sites=listed)
        assert done.complete and done.pages["dropped"] == {"blocked_site": 1}
        assert set(ids_of(pages)) - set(space.ids()) == {f"<urn:0:{number}>"}
    assert "On a block list: 1." in (space.output / "README.md").read_text()
    assert not any(word in everything(space.output) for word in (b"example.org", b"list.txt"))
    with pytest.raises(edusieve.EdusieveError, match="Pass it again, or --block-sites none"):
        edusieve.export(space.input, space.output, columns=["id"], block_sites="another.txt")


def test_an_export_inherits_the_lists_of_its_input_as_they_are_now(space):
    save(fineweb(9), space.input / "a.parquet")
    (listed := space.folder / "list.txt").write_text("example.org/0/1\n")
    edu = space.folder / "edu"
    assert space.run("--threshold=0", f"--block-sites={listed}", output=edu) == 0
    assert edusieve.export(edu, space.output).pages["kept"] == 8
    listed.write_text("example.org/0/1\nexample.org/0/2\n")
    assert edusieve.export(edu, space.output).pages["dropped"] == {"blocked_site": 1}
    assert "<urn:0:2>" not in space.ids() and b"list.txt" not in everything(space.output)
    assert "Block lists took 1 page." in (space.output / "README.md").read_text()
    other = save(pa.table({"text": ["a"]}), space.folder / "other.parquet")
    with pytest.raises(edusieve.EdusieveError, match=r"list.txt .* apply to all inputs"):
        edusieve.export([edu, other], space.output)
    assert edusieve.export([edu, other], space.output, block_sites="none").pages["kept"] == 9
    listed.unlink()
    with pytest.raises(edusieve.EdusieveError, match="still applies"):
        edusieve.export(edu, space.output)


def test_the_card_tells_what_a_model_read_and_what_prepare_blocked(space):
    save(fineweb(9), space.input / "a.parquet")
    (listed := space.folder / "list.txt").write_text("example.org/0/1\nexample.org/0/2\n")
    prepared = edusieve.prepare(space.input, space.folder / "p", block_sites=listed, rules="none")
    model = {"model": space.model, "max_tokens": 16, "template": "{url}\n\n{text}"}
    edusieve.curate(prepared.data, edu := space.folder / "edu", models={"m": model}, threshold=0)
    assert run(space, input=edu) == 0
    card = (space.output / "README.md").read_text()
    assert re.search(r"`prepare` ran with .* Block lists took 2 pages", card)
    assert "`max_tokens` `16`" in card and r'`template` `"{url}\n\n{text}"`' in card
    assert str(space.model).encode() not in everything(space.output)


def test_a_page_larger_than_a_shard_is_written_whole(space, monkeypatch):
    monkeypatch.setattr(runs, "_HELD_BYTES", 50_000)
    table = fineweb(41, text=[*texts(20), " ".join(texts(2000)), *texts(20, 1)])
    save(table, space.input / "a.parquet")
    assert run(space, "--shard-size=5kB", "--shuffle") == 0
    assert space.table().sort_by("id").equals(table.sort_by("id"))


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--shard-size=2"], "1kB or more"),
        (["--shard-size=big"], "such as 300MB"),
        (["--split=validation=0.1"], "like validation=1%"),
        (["--split=../x=1%"], "like validation=1%"),
        (["--split=train=90%"], "other than train"),
        (["--split=a=60%", "--split=b=40%"], "leave a share"),
        (["--split=a=1%", "--split=a=2%"], "each --split once"),
        (["--repeat=int_scor"], "The columns are: text"),
        (["--repeat=CASE WHEN"], "not valid SQL"),
        (["--repeat=random()"], "no subquery"),
        (["--repeat=-1"], "gives -1"),
        (["--repeat=CASE WHEN token_count > 30 THEN 2 END"], "gives null"),
        (["--repeat=CASE input WHEN '/a/in' THEN 2 ELSE 1 END"], "They are: in"),
        (["--columns=txt"], "the columns are: text"),
        (["--text-column=content"], "has no column `content`"),
        (["--format=megatron"], "need each other"),
        ([f"--tokenizer={GPT2}"], "need each other"),
        (["--format=nanotron", "--tokenizer=./nowhere"], "has no tokenizer.json"),
        (["--format=nanotron", "--tokenizer=x", "--columns=id"], "only tokens"),
    ],
)
def test_a_mistake_is_refused_before_any_work(space, capsys, flags, message):
    save(fineweb(20), space.input / "a.parquet")
    assert run(space, *flags) == 2
    assert message in capsys.readouterr().err and not space.output.exists()


def test_a_sample_of_a_sample_is_as_small_as_asked(space, pages):
    source, counts = space.input, []
    for name in "abc":
        counts.append(edusieve.export(source, source := space.folder / name, repeat="0.5").pages)
    assert all(0.4 < one["kept"] / one["read"] < 0.6 for one in counts)


def test_an_export_of_an_export_mixes_no_splits(space, pages):
    edusieve.export(space.input, first := space.folder / "first", split="validation=30%")
    with pytest.raises(edusieve.EdusieveError, match="has splits"):
        edusieve.export(first, space.output, shuffle=True)
    (link := space.folder / "link").symlink_to(first)
    for parts in (first.glob("data/*/*"), [first / "data/train", link / "data/validation"]):
        with pytest.raises(edusieve.EdusieveError, match="has splits"):
            edusieve.export(parts, space.output)
    assert edusieve.export(first / "data/train", space.output).complete
    assert edusieve.export(first, space.folder / "again", split="validation=30%").complete


def test_another_input_of_the_same_name_does_not_replace_an_export(space, capsys):
    first, second = (space.folder / name / "curated" for name in "ab")
    save(fineweb(3), first / "a.parquet")
    save(fineweb(3, seed=1), second / "a.parquet")
    assert run(space, input=first) == 0
    before = space.contents()
    assert run(space, input=second) == run(space, "--dry-run", input=second) == 2
    assert f"delete {space.output}/data" in capsys.readouterr().err and space.contents() == before

    moved = first.rename(space.folder / "moved")
    shutil.rmtree(space.output / "data")
    assert run(space, input=moved) == 0 and space.contents() == before


def test_no_file_counts_twice_or_for_the_wrong_input(space, pages):
    repeat = "--repeat=CASE WHEN input_number = 2 THEN 3 ELSE 1 END"
    assert run(space, f"--input={space.input / 'c.parquet'}", repeat) == 2
    shutil.copy(space.input / "c.parquet", space.input / "c (1).parquet")
    assert run(space) == 0 and space.ids() == ids_of(pages)
    assert space.manifest()["pages"]["dropped"] == {"duplicate_file": 3}


def test_the_folder_above_a_plain_data_folder_is_not_published(space):
    save(fineweb(3), space.folder / "a.person/data/a.parquet")
    assert edusieve.export(space.folder / "a.person/data", space.output).complete
    assert b"a.person" not in everything(space.output)
