"""`edusieve.prepare` and `edusieve.curate`."""

import logging
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import pytest

import edusieve
from edusieve.pipelines import api, curate, prepare
from tests.crawls import GERMAN, articles, html, response, save_warc
from tests.curating import ROOT, write
from tests.support import fineweb


def test_one_commands_data_is_the_next_ones_input(space):
    save_warc(space.input / "a.warc.gz", [*articles(4), response(html(GERMAN))])
    handlers, wanted = list(logging.getLogger().handlers), "site1"
    pages = edusieve.prepare(
        space.input, space.folder / "pages", language=["en", "de"], thresholds={"few_words": None}
    )
    assert pages.complete and pages.pages == {"read": 5, "kept": 5, "dropped": {}}
    assert pages["settings"]["thresholds"]["few_words"] is None

    stages = [lambda page: wanted not in page["url"]]
    for scored in (4, 0):
        edu = edusieve.curate(pages.data, space.output, model=space.model, keep=True, stages=stages)
        assert edu.complete and edu["last_run"]["scored"] == scored
    assert edu.pages["dropped"] == {"lambda": 1} and edu.data == str(space.output / "data")
    assert logging.getLogger().handlers == handlers

    wanted = "site2"
    with pytest.raises(edusieve.EdusieveError, match="other code"):
        edusieve.curate(pages.data, space.output, model=space.model, keep=True, stages=stages)
    best = edusieve.curate(output=space.folder / "best", scores=space.output, top="20%", stages=[])
    assert best.pages["kept"] == 1


def test_a_bad_file_gives_a_manifest_that_is_not_complete(space):
    write(fineweb(3), space.input / "a.parquet")
    (space.input / "b.parquet").write_bytes(b"PAR1")
    made = edusieve.curate(space.input, space.output, model=space.model, threshold=0)
    assert (made.complete, made.pages["kept"]) == (False, 3) and "b.parquet" in made.problems[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treshold": 2}, "did you mean --threshold"),
        ({"threshold": 9}, "from 0 to 5"),
        ({"threshold": 2, "keep": "true"}, "not allowed with"),
        ({"stages": [3]}, "must be a function"),
        ({"stages": [sys.stdin.isatty, (one for one in "ab")]}, "cannot be sent"),
        ({"stages": Path("absent.py:keep")}, "Cannot read absent.py"),
        ({"save_dropped": []}, "must be true or false"),
        ({"input": None}, "--input is required"),
    ],
)
def test_a_refusal_raises(space, options, message):
    write(fineweb(3), space.input / "a.parquet")
    with pytest.raises(edusieve.EdusieveError, match=message):
        edusieve.curate(
            **{"input": space.input, "output": space.output} | options, model=space.model
        )
    assert not space.output.exists()


@pytest.mark.parametrize(("command", "typed"), [(prepare, api._Prepare), (curate, api._Curate)])
def test_every_option_has_a_type(command, typed):
    flags = [flag for flag in command.make_parser()._option_string_actions if flag[:2] == "--"]
    names = {flag[2:].replace("-", "_") for flag in flags} - {"help", "input", "output"}
    assert set(get_type_hints(typed)) - {"stages", "runner"} == names


def test_a_script_with_modules_of_its_own_runs_on_workers(space):
    """It has no `__main__` guard, and the workers cannot import its modules."""
    for number in range(2):
        write(fineweb(4, seed=number), space.input / f"{number}.parquet")
    (space.folder / "pipelines").mkdir()
    (space.folder / "pipelines/__init__.py").write_text("def odd(id):\n    return id[-2] in '13'\n")
    (space.folder / "script.py").write_text(f"""
import logging, shutil, edusieve, pipelines
shutil.rmtree("pipelines")
def mine(page):
    return pipelines.odd(page["id"])
made = edusieve.curate("in", "out", model="{space.model}", threshold=0, stages=[mine], workers=2)
assert made.pages["dropped"] == {{"mine": 4}}, made
def failing(page):
    return 1 / 0
made = edusieve.curate("in", "other", model="{space.model}", stages=[failing])
assert "at line 9 of" in made.problems[0] and not logging.getLogger().handlers, made.problems
""")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "script.py"]
    ran = subprocess.run(command, cwd=space.folder, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0 and "Traceback" not in ran.stderr, ran.stderr
    assert space.manifest()["last_run"]["workers"] == 2


def test_the_documented_examples_run(space, monkeypatch):
    monkeypatch.chdir(space.folder)
    write(fineweb(2, text=["It costs $5.", "In 2024 the cell"]), space.folder / "pages.jsonl")
    script, stage = (
        re.search(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.S)[1]
        for name in ("python.md", "architecture.md")
    )
    exec(script.replace("edu-small", str(space.model)), names := {"__name__": "__main__"})
    assert names["edu"].pages["dropped"]["has_no_price"] == 1
    (space.folder / "digits.py").write_text(stage)
    assert space.run("--keep=true", "--stage=digits.py:FewDigits", input="pages.jsonl") == 0
    assert space.manifest()["pages"]["dropped"] == {"many_digits": 1}
