"""`--stage`: a user's own function, through the commands."""

import json
import re
import shlex
import subprocess
import sys
from functools import cached_property

import pytest

import edusieve
from edusieve.pipelines import curate, prepare
from edusieve.transforms.stages.users import UserStage
from tests.crawls import articles, prose, save_warc
from tests.curating import ROOT, write
from tests.support import fineweb

ALL = "--threshold=0"
MINE = """
import logging, pathlib
import pyarrow as pa
import edusieve

pathlib.Path(__file__).with_name("was-run").touch()

def even(page):
    print("A stage may print.")
    return int(page["url"].rpartition("/")[2]) % 2 == 0

def signed(page):
    return f"{page['text']}\\nWrite to ann@mail.example.org in {page['language']}."

def blank(page):
    return " "

def failing(page):
    return 1 / (page["id"] != "<urn:0:3>") > 0

def silent(page):
    pass

def duplicate_file(page):
    return True

class Length(edusieve.Stage):
    reasons = ["first"]
    columns = {"length": pa.int64()}

    def __call__(self, pages):
        pages.set("length", map(len, pages.texts))
        pages.drop("first" if url.endswith("/0") else None for url in pages.column("url"))

def blocked_site(page):
    return True

def in_place(page):
    page["text"] = page["text"].upper()
    return True

def asking(page):
    logging.warning("A stage may log.")
    return bool(input())

class Returning(edusieve.Stage):
    reasons = "short"

    def __call__(self, pages):
        return ["short"] * len(pages)

class Listing(edusieve.Stage):
    def __call__(self, pages):
        pages.set("text", [text.split() for text in pages.column("text")])

class Renaming(edusieve.Stage):
    columns = {"language": pa.string()}

    def __call__(self, pages):
        pages.set("language", pages.column("language"))

class Undeclared(edusieve.Stage):
    def __call__(self, pages):
        pages.drop(["secret"] * len(pages))
"""


@pytest.fixture
def mine(space):
    write(fineweb(10), space.input / "a.parquet")
    (path := space.folder / "mine.py").write_text(MINE)
    return path


def test_a_function_drops_pages_before_they_are_scored_and_is_reported(space, mine):
    write(fineweb(6, seed=1), space.input / "b.jsonl")
    assert space.run(ALL, f"--stage={mine}:even", "--workers=2") == 0
    assert space.manifest()["pages"] == {"read": 16, "kept": 8, "dropped": {"even": 8}}
    assert space.work() == (8, 0)
    card = (space.output / "README.md").read_text()
    assert "| Dropped by the stage even | 8 |" in card and str(space.folder) not in card


def test_a_stage_adds_columns_that_rules_can_name(space, mine):
    write(fineweb(3, seed=1, length=["own"] * 3), space.input / "b.parquet")
    (config := space.folder / "config.yaml").write_text(f"stage: [{mine}:Length]\n")
    assert space.run("--keep=length > 0", f"--config={config}") == 0
    table = space.table()
    assert table["length"].to_pylist() == [len(text) for text in table["text"].to_pylist()]
    assert table["input_length"].drop_null().to_pylist() == ["own"] * 2
    assert space.manifest()["pages"]["dropped"] == {"first": 2}


def test_an_edited_or_missing_stage_is_another_setting(space, mine, capsys):
    flags = [ALL, f"--stage={mine}:even"]
    assert space.run(*flags) == space.run(*flags) == 0
    assert space.run(ALL) == 2
    assert "was made with --stage even" in capsys.readouterr().err
    mine.write_text(MINE.replace("% 2 == 0", "% 2 == 1"))
    assert space.run(*flags) == 2
    assert "other code for the --stage even" in capsys.readouterr().err


def test_another_cut_never_runs_or_forgets_a_stage_unasked(space, mine, capsys):
    assert space.run(ALL, f"--stage={mine}:even") == 0
    (marker := mine.with_name("was-run")).unlink()
    cut = [f"--scores={space.output}", f"--output={space.folder / 'cut'}"]
    assert "--stage none" in space.python(f"assert curate.main({cut}) == 2")
    assert not marker.exists()
    assert curate.main([*cut, "--stage=none"]) == 0
    assert space.work(space.folder / "cut") == (5, 5)

    report = (space.output / "report.html").read_text()
    command = re.search(r"edusieve curate [^<]*--threshold 1[^<]*", report)[0]
    assert curate.main(shlex.split(command.replace("\\\n", ""))[2:]) == 0
    manifest = json.loads((space.folder / "out-threshold-1/manifest.json").read_text())
    assert (manifest["last_run"]["scored"], manifest["pages"]["dropped"]["even"]) == (0, 5)


def test_in_prepare_a_new_text_is_cleaned_and_counted(space, mine):
    save_warc(warc := space.folder / "a.warc.gz", articles(1))
    flags = [f"--input={warc}", f"--output={space.output}"]
    assert prepare.main([*flags, f"--stage={mine}:signed"]) == 0
    [row] = space.table().to_pylist()
    assert row["text"] == f"{prose()}\nWrite to email@example.com in en."
    plain, empty = space.folder / "plain", space.folder / "empty"
    assert prepare.main([flags[0], f"--output={plain}"]) == 0
    assert row["token_count"] > space.manifest(plain)["tokens_kept"]
    assert prepare.main([flags[0], f"--output={empty}", f"--stage={mine}:blank"]) == 0
    assert space.manifest(empty)["pages"]["dropped"] == {"empty_text": 1}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("failing", r"a.parquet makes the stage failing fail on row 4 \(https://example.org/0/3\): "
         r"ZeroDivisionError: division by zero, at line \d+ of mine.py"),
        ("silent", "returned None, not True, False or a string"),
        ("signed", "`curate` never changes text"),
        ("in_place", "changed the page's dict, which changes no page"),
        ("Returning", "must call pages.drop or pages.set"),
        ("Listing", "makes the stage Listing fail on the batch that starts with row 1"),
        ("Renaming", "the input's is `input_language`"),
        ("Undeclared", "`secret` is not among its `reasons`"),
    ],
)  # fmt: skip
def test_a_failure_names_the_stage_the_file_and_the_page(space, mine, capsys, name, message):
    assert space.run(ALL, f"--stage={mine}:{name}") == 1
    assert re.search(message, capsys.readouterr().err) and not space.shards()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("{mine}", "FILE:FUNCTION"),
        ("{mine}x:even", "Cannot read"),
        ("{mine}:evn", "has no attribute 'evn'"),
        ("{mine}:pathlib", "must be a function"),
        ("{mine}:duplicate_file", "`duplicate_file` is taken"),
        ("{mine}:blocked_site", "`blocked_site` is taken"),
    ],
)
def test_a_wrong_stage_is_refused_before_anything_is_written(space, mine, capsys, given, message):
    assert space.run("--stage", given.format(mine=mine)) == 2
    assert message in capsys.readouterr().err and not space.output.exists()


def test_a_stage_on_a_worker_is_heard_and_gets_no_input(space, mine, capsys):
    assert space.run(ALL, f"--stage={mine}:asking", "--workers=2") == 1
    said = capsys.readouterr().err
    assert "A stage may log." in said and "EOFError" in said


def setting(stage):
    return UserStage(stage, changes_text=False).setting


def test_an_edit_to_a_module_that_a_stage_imports_is_noticed(tmp_path, monkeypatch):
    def lazy(page):
        from stage_helpers import outer

        return outer.keep(page)

    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "stage_helpers").mkdir()
    (package / "__init__.py").touch()
    (package / "outer.py").write_text("from .inner import keep\n")
    (tmp_path / "mine.py").write_text("import os\nfrom stage_helpers.outer import keep\n")
    found = []
    for verdict, unused in [(True, 1), (True, 2), (False, 2)]:
        (package / "inner.py").write_text(f"def keep(page):\n    return {verdict}\n")
        (package / "unused.py").write_text(str(unused))
        found.append({setting(lazy), setting(f"{tmp_path}/mine.py:keep")})
    assert found[0] == found[1] and not found[1] & found[2]


@pytest.mark.parametrize(
    "versions",
    [
        ["USED = {'&amp;': '&', '&lt;': '<'}", "USED = {'&lt;': '<', '&amp;': '&'}"],
        ["a, b = [1], [2]; USED = [a, b, a]", "a, b = [1], [2]; USED = [a, b, b]"],
        [
            "a, b = lambda: 1, lambda: 2; USED = a, b, a",
            "a, b = lambda: 1, lambda: 2; USED = a, b, b",
        ],
        ["from html import escape as USED", "from re import escape as USED"],
        ["USED = lambda: 0; USED.least = 1", "USED = lambda: 0; USED.least = 500"],
    ],
)
def test_an_edit_to_a_value_that_a_stage_uses_is_noticed(versions):
    def made_by(code):
        exec(f"{code}\ndef keep(page): return USED", names := {"__name__": "__main__"})
        return setting(names["keep"])

    assert made_by(versions[0]) == made_by(versions[0]) != made_by(versions[1])


def test_an_edited_module_is_imported_again(space, monkeypatch):
    monkeypatch.syspath_prepend(space.folder)
    write(fineweb(3), space.input / "a.parquet")
    (path := space.folder / "mine.py").write_text("from edited_helper import keep\n")
    for verdict, kept in [(True, 3), (False, 0)]:
        (space.folder / "edited_helper.py").write_text(f"keep = lambda page: {verdict}\n")
        output = space.folder / str(verdict)
        assert space.run(ALL, f"--stage={path}:keep", output=output) == 0
        assert space.manifest(output)["pages"]["kept"] == kept


def test_ordinary_python_objects_are_stages(space):
    class Lazy(edusieve.Stage):
        reasons = ("first",)

        def __init__(self):
            self.tree = {"children": [{"parent": self}]}

        @cached_property
        def endings(self):
            return ("/0",)

        def __call__(self, pages):
            pages.drop("first" if u.endswith(self.endings) else None for u in pages.column("url"))

    write(fineweb(10), space.input / "a.parquet")
    stages = [Lazy, lambda page: page["url"][-1] != "1", lambda page: page["url"][-1] != "2"]
    made = edusieve.curate(space.input, space.output, model=space.model, keep=True, stages=stages)
    assert made.pages["dropped"] == {"first": 1, "lambda": 1, "lambda_2": 1}
    assert setting(Lazy()) == setting(Lazy())


def test_what_a_stage_remembers_does_not_reach_the_next_run(space):
    seen = set()

    def first_time(page):
        return page["url"] not in seen and not seen.add(page["url"])

    write(fineweb(3), space.input / "a.parquet")
    for name in "ab":
        options = {"model": space.model, "keep": True, "stages": first_time}
        assert edusieve.curate(space.input, space.folder / name, **options).pages["kept"] == 3


SCRIPT = """
import enum, re, sys, edusieve
from functools import lru_cache
from edusieve.transforms.stages.users import UserStage
{blank}
WORDS, PATTERN = {{"a", "b", "c", "{word}"}}, re.compile("x+")
Kind = enum.Enum("Kind", "A B C")
WORDS = WORDS, set(Kind)

@lru_cache
def helper(word):
    return word in WORDS[0] or len(word) > {limit}

def keep(page):
    return all(map(helper, page["text"].split())) and not PATTERN.match(page["text"])

class Mine(edusieve.Stage):
    def __init__(self, least):
        super().__init__()
        self.least = least

    def __call__(self, pages):
        return keep({{"text": self.least}})

for stage in (keep, Mine("d")):
    print(UserStage(stage, changes_text=False).setting)
"""


def test_a_python_stage_is_known_by_its_code_and_the_values_that_it_uses():
    def settings(**changes):
        script = SCRIPT.format(**{"blank": "", "word": "d", "limit": 3} | changes)
        return subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).split()

    same = settings()
    assert len(same) == 2 and settings(blank="\n# Moved down.\n") == same
    assert not set(same) & {*settings(word="e"), *settings(limit=4)}
