"""`edusieve run`, and `status` of a job."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import yaml

import edusieve
from edusieve.pipelines import run, status
from edusieve.pipelines.running.job_file import read_steps
from edusieve.transforms.exporting.tokenizer import Tokenizer
from edusieve.transforms.stages.cleaning import tokens
from tests.curating import ROOT
from tests.exporting import GPT2, gpt2_pages, megatron_pages
from tests.models.classifiers.test_fasttext import train
from tests.pipelines.preparing.test_crawl import NAME, PAGES, fetched, make_mirror, serving
from tests.support import fineweb, save

DIES_AT_A_SECOND_SHARD = """
import os, signal, sys
from edusieve.pipelines import run
from edusieve.transforms.inputs.storage import Folder

commit, shards = Folder.commit, []

def dying(folder, finished, name):
    if folder.url.endswith(sys.argv[1]) and name.startswith("data/") and name[-4:] != ".idx":
        shards.append(name)
        if len(shards) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
    commit(folder, finished, name)

Folder.commit = dying
run.main(sys.argv[2:])
"""


def job_file(space, **steps):
    (path := space.folder / "job.yaml").write_text(yaml.dump({"output": str(space.output)} | steps))
    return str(path)


def states(capsys, *flags):
    capsys.readouterr()
    assert status.main([*flags, "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    return [step["state"] for step in (said, *said["steps"])]


def test_a_crawl_becomes_megatron_files_through_a_kill_in_each_step(space, capsys, monkeypatch):
    paths, model = make_mirror(space.input, 4), train(space.folder / "model.bin")
    tokens.vocabulary_file(), Tokenizer.find(GPT2), gpt2_pages(["These fill the hub's cache."])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    export = {"format": "megatron", "tokenizer": GPT2, "shuffle": True, "shard_size": "2kB"}
    with serving(space.input) as gate:
        job = job_file(
            space,
            workers=1,
            prepare={"crawl": NAME, "crawl_root": gate.url, "rules": "none"},
            curate={"model": str(model), "keep": "probs.hq >= 0"},
            export=export | {"repeat": "2 + 0 * probs.hq"},
        )
        assert run.main([job, "--dry-run"]) == 0 and not space.output.exists()
        assert capsys.readouterr().out.count("Its options are sound") == 2
        for done, step in enumerate(["prepare", "curate", "export"]):
            command = [sys.executable, "-c", DIES_AT_A_SECOND_SHARD, step, job]
            offline = os.environ | {"HF_HUB_OFFLINE": "1"}
            assert subprocess.run(command, cwd=ROOT, env=offline).returncode == -signal.SIGKILL
            later = ["waiting"] * (2 - done)
            assert states(capsys, job) == ["stopped", *["complete"] * done, "stopped", *later]
        assert run.main([job]) == 0
        assert fetched(gate).total() <= len(paths) + 1
        assert states(capsys, job) == ["complete"] * 4
        assert run.main([job, "--dry-run"]) == 0 and "already exported" in capsys.readouterr().out
        assert run.main([job, "--output", str(space.folder / "unbroken")]) == 0
    texts = pq.read_table(space.output / "prepare/data")["text"].to_pylist()
    assert len(set(texts)) == PAGES * len(paths)
    assert sorted(megatron_pages(space.output / "export")) == sorted(2 * gpt2_pages(texts))
    ours = space.contents(space.output / "export")
    assert ours == space.contents(space.folder / "unbroken/export")


def test_the_shipped_job_takes_flags_for_each_step(space, capsys):
    make_mirror(space.input, 3)
    job = ["run_configs/fineweb-edu.yaml", f"--output={space.output}"]
    flags = ["--crawl-root", space.input, "--files", 2, "--rules=none", "--model", space.model]
    assert run.main([*job, *map(str, flags), "--keep=true", "--columns", "text", "score"]) == 0
    assert list(space.shards(space.output / "export")) == [f"{NAME}/000_00000.parquet"]
    assert space.table(space.output / "export").shape == (2 * PAGES, 2)
    assert "`prepare` ran with `--language en" in (space.output / "export/README.md").read_text()
    assert states(capsys, *job) == ["complete"] * 4


def test_a_step_that_is_not_complete_stops_the_job(space, capsys):
    save(fineweb(20), space.input / "a.parquet")
    job = job_file(space, curate={"input": str(space.input), "model": space.model}, export={})
    assert run.main([job]) == 0
    (space.input / "b.parquet").write_bytes(b"PAR1")
    assert run.main([job]) == 1 and "stopped at curate" in capsys.readouterr().err
    assert states(capsys, job) == ["incomplete", "incomplete", "waiting"]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"export": {"shard_size": "2"}}, "In the step export: argument --shard-size"),
        ({"export": {"shufle": True}}, "did you mean --shuffle"),
        ({"export": {"repeat": "int_scor"}}, "token_count, score, int_score, input"),
        ({"export": {"format": "megatron", "tokenizer": "./no"}}, "Cannot use the tokenizer"),
        ({"curate": {"model": "./no"}}, "In the step curate: ./no is not a folder"),
        ({"keep": "scor > 1"}, "--keep cannot be used"),
        ({"exprot": {"shuffle": True}}, "`exprot` is no step"),
        ({"export": ["shuffle"]}, "indented below it"),
        ({"output": ""}, "gives prepare no `output`"),
        ({"no_wait": True}, "only the last"),
    ],
)
def test_every_step_is_checked_before_the_first_starts(space, capsys, change, message):
    save(fineweb(5), space.input / "a.parquet")
    steps = {"prepare": {"input": str(space.input)}, "curate": {"model": space.model}, "export": {}}
    assert run.main([job_file(space, **steps | change)]) == 2
    assert message in capsys.readouterr().err and not space.output.exists()


def test_weights_are_tried_before_a_job_begins_and_not_again(space, capsys, monkeypatch):
    save(fineweb(5), space.input / "a.parquet")
    broken = shutil.copytree(space.model, space.folder / "broken")
    safetensors.numpy.save_file({"other": np.zeros(1)}, broken / "model.safetensors")
    prepare = {"input": str(space.input), "rules": "none"}
    job = job_file(space, prepare=prepare, curate={"model": str(broken)})
    assert run.main([job]) == 2 and not space.output.exists()
    assert f"In the step curate: {broken} is not a trained" in capsys.readouterr().err

    edusieve.prepare(space.input, space.output / "prepare", rules="none")
    monkeypatch.setattr(run, "_load_weights", pytest.fail)
    assert run.main([job, "--dry-run"]) == 0


@pytest.mark.parametrize("flags", [["--workers", "1"], ["--config", "machine.yaml"]])
def test_options_may_come_before_the_job_file(space, capsys, monkeypatch, flags):
    monkeypatch.chdir(space.folder)
    (space.folder / "machine.yaml").write_text("workers: 1\n")
    save(fineweb(5), space.input / "a.parquet")
    job = job_file(space, export={"input": str(space.input)})
    assert run.main([*flags, "--columns", "id", "url", job, "--shuffle"]) == 0
    assert pq.read_table(space.output / "export/data/train").column_names == ["id", "url"]


def test_a_config_and_a_text_column_reach_the_steps_that_need_them(tmp_path):
    (config := tmp_path / "machine.yaml").write_text("device: cpu\n")
    (job := tmp_path / "job.yaml").write_text("output: o\ntext_column: body\ncurate:\nexport:\n")
    curating, exporting = (
        step.flags for step in read_steps(str(job), None, [f"--config={config}"])
    )
    assert curating == ["--device=cpu", "--text-column=body", "--output=o/curate"]
    assert exporting == ["--text-column=body", "--output=o/export"]


@pytest.fixture
def titled(space):
    """A job whose pages have their texts in `body`, and only a title or nothing in `text`."""
    pages = fineweb(6)
    pages = pages.set_column(0, "text", [["A title", None] * 3]).append_column(
        "body", pages["text"]
    )
    save(pages, space.input / "a.parquet")
    scoring = {"input": str(space.input), "text_column": "body", "model": str(space.model)}
    job = {"output": str(space.output), "curate": scoring | {"threshold": 0}, "export": {"seed": 1}}
    (path := space.folder / "job.yaml").write_text(yaml.safe_dump(job))
    return str(path)


def test_an_export_goes_by_the_text_column_of_its_curate(space, titled):
    for _ in range(2):
        assert run.main([titled]) == 0
        assert space.manifest(space.output / "export")["pages"]["written"] == 6


@pytest.mark.parametrize("flag", ["--limit=2", "--score-only"])
def test_a_job_ends_at_a_trial_and_says_so(space, titled, capsys, flag):
    assert run.main([titled, flag]) == 1
    assert "curate is not complete, for --limit" in capsys.readouterr().err
    assert not (space.output / "export").exists()
