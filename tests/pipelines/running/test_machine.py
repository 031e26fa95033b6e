"""Several processes on one machine."""

import pytest
import torch

from edusieve.models.classifiers import loading
from edusieve.models.errors import EdusieveError
from edusieve.models.inference import compute
from edusieve.pipelines.curating import job
from edusieve.pipelines.curating.chunk_size import usual_chunk_size
from edusieve.pipelines.running import machine
from edusieve.transforms.engine import pool
from edusieve.transforms.inputs.formats import InputFile
from tests.curating import write
from tests.models.classifiers.test_fasttext import train
from tests.support import fineweb, save


def test_each_gpu_gets_a_process_and_the_launcher_no_model(space, monkeypatch, capsys):
    save(fineweb(2500, text=["the cell", "cheap sale"] * 1250), space.input / "a.parquet")
    with monkeypatch.context() as patch:
        # Workers that are told to see no GPU score on the CPU.
        patch.setattr(job, "chosen_gpus", lambda device: ("-1", "-2"))
        patch.delattr(loading, "_places")
        assert space.run("--threshold=0") == 0
    said, last = capsys.readouterr(), space.manifest()["last_run"]
    assert (last["workers"], said.err.count("Scoring with")) == (2, 1)
    assert f"{last['pages_per_second']:,.1f} pages scored a second" in said.out
    assert last["pages_per_second"] > 2500 / last["seconds"]
    space.run("--threshold=0", "--chunk-size=1000", "--device=cpu", output=space.folder / "one")
    assert space.contents() == space.contents(space.folder / "one")


def test_two_workers_give_one_workers_shards(space, monkeypatch):
    model = train(space.folder / "model.bin")
    write(fineweb(1500), space.input / "a.jsonl")
    write(fineweb(30, seed=1), space.input / "b.parquet")
    flags = ["--top=10%", "--by=probs.hq", "--where=token_count > 9", "--chunk-size=1000"]
    assert space.run(*flags, "--workers=2", model=model) == 0
    assert space.manifest()["last_run"]["workers"] == 2

    monkeypatch.delattr(pool, "Worker")  # A tiny run starts none by default.
    assert space.run(*flags, model=model, output=(one := space.folder / "one")) == 0
    assert space.contents() == space.contents(one) != {}
    assert space.manifest() | {"last_run": 0} == space.manifest(one) | {"last_run": 0}


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--device=cuda:0,cuda:0"], "each GPU once"),
        (["--device=cuda:0,1"], "cuda:0,cuda:2"),
        (["--direct_running_mode=multi_processing"], "--workers N"),
        (["--runner=FlinkRunner", "--workers=2"], "for this machine"),
        (["--runner=FlinkRunner", "--device=cuda:0,cuda:1"], "uses one GPU"),
    ],
)
def test_what_cannot_work_is_refused(space, capsys, flags, message):
    save(fineweb(5), space.input / "a.parquet")
    assert space.run(*flags) == 2
    assert message in capsys.readouterr().err and not space.output.exists()


def test_gpus_are_numbered_among_the_visible_ones(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(compute, "_DRIVERS", ["/"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert (compute.chosen_gpus("auto"), compute.chosen_gpus("cpu")) == (("0", "1", "2"), ())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,4,7")
    assert compute.chosen_gpus("cuda") == ("6", "4", "7")
    assert (compute.chosen_gpus("cuda:0,cuda:2"), compute.chosen_gpus("cuda:1")) == (
        ("6", "7"),
        ("4",),
    )
    with pytest.raises(EdusieveError, match="cuda:3 cannot be used: torch sees 3"):
        compute.chosen_gpus("cuda:0,cuda:3")


@pytest.mark.parametrize("size, pages", [(10**6, 1000), (2 * 10**9, 20_000), (10**12, 100_000)])
def test_a_small_input_gets_small_chunks_on_gpus(size, pages):
    assert usual_chunk_size([InputFile("a", size, "")], None, gpu=True, local=True) == pages


def test_a_containers_limits_are_heeded(tmp_path, monkeypatch):
    (tmp_path / "own").write_text("0::/job/step\n")
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/cpu.max").write_text("max 100000\n")
    (tmp_path / "job/cpu.max").write_text("250000 100000\n")
    (tmp_path / "memory.max").write_text(f"{2 << 30}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUP", tmp_path / "own")
    monkeypatch.setattr(machine.pa, "cpu_count", lambda: 64)
    assert (machine.cores(), machine._fitting(64, models=())) == (3, 2)
