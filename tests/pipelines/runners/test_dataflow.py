"""The real Dataflow job, built offline, the files under deploy/, and launches that cannot work."""

import json
import os
import runpy
import socket
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import fsspec
import pytest
import yaml
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from apache_beam.runners.dataflow.internal import apiclient
from google.cloud import dataflow_v1beta3 as api

from edusieve.models.classifiers import loading
from edusieve.pipelines import curate
from edusieve.pipelines.runners.runner import choose_runner
from edusieve.transforms.engine import graph
from edusieve.transforms.stages.score import Score
from tests import stores
from tests.support import fineweb, save

DEPLOY = Path(__file__).parents[3] / "deploy"
IMAGE = "registry.example/edusieve:1"
# With these, Beam builds the job and calls nobody.
OFFLINE = ["--dry_run=True", "--no_auth", "--project=my-project", "--region=us-central1"]
OFFLINE += ["--temp_location=gs://bucket/temp", "--staging_location=gs://bucket/staging"]
OFFLINE += ["--experiments=disable_logging_submission_environment"]  # Spares a `pip freeze`.


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    pages = save(fineweb(5), tmp_path_factory.mktemp("in") / "a.parquet")
    with stores.gcs():
        for name in ("one/0", *(f"many/{number}" for number in range(30))):
            fsspec.filesystem("gs").put_file(pages, f"bucket/{name}.parquet")
        yield "gs://bucket"


@pytest.fixture
def jobs(monkeypatch, bucket):
    """The jobs that Beam built."""
    built, run, ours, build = [], DataflowRunner.run_pipeline, [], graph.build

    def build_and_keep(pipeline, phases):
        ours[:] = [phases[0].job] if isinstance(pipeline.runner, DataflowRunner) else []
        build(pipeline, phases)

    def run_and_keep(runner, *args):
        result = run(runner, *args)
        runner.job.ours = ours.pop() if ours else None
        built.append(runner.job)
        return result

    monkeypatch.setattr(graph, "build", build_and_keep)
    monkeypatch.setattr(DataflowRunner, "run_pipeline", run_and_keep)
    # The one door to Google's API. It speaks gRPC, which the socket guard does not see.
    monkeypatch.delattr(apiclient, "DataflowApplicationClient")
    return built


@pytest.fixture
def flags(bucket, model, tmp_path):
    places = [f"--input={bucket}/one", f"--output={bucket}/out/{tmp_path.name}"]
    return [*places, f"--model={model}", f"--sdk_container_image={IMAGE}", *OFFLINE]


def environment(job):
    """As Beam would send it to Google."""
    return apiclient.Environment(
        packages=[],
        options=job.options,
        environment_version="8",
        proto_pipeline_staged_url="gs://bucket/staging/pipeline.pb",
        proto_pipeline=job.proto_pipeline,
    ).proto


@pytest.mark.parametrize(
    "kind, device, machine, accelerators",
    [
        ("gpu", "cuda", "g2-standard-8", ["type:nvidia-l4;count:1;install-nvidia-driver:latest"]),
        ("cpu", "cpu", "n2d-standard-8", []),
    ],
)
def test_each_config_builds_its_job(jobs, flags, kind, device, machine, accelerators):
    assert curate.main([f"--config=run_configs/dataflow-{kind}.yaml", "--no-wait", *flags]) == 0
    [job] = jobs
    sent = environment(job)
    [pool] = sent.worker_pools
    assert list(sent.service_options) == [f"worker_accelerator={a}" for a in accelerators]
    assert (pool.machine_type, pool.disk_size_gb) == (machine, 100)
    assert pool.autoscaling_settings.max_num_workers == 10
    assert [image.container_image for image in pool.sdk_harness_container_images] == [IMAGE]
    assert {"no_use_multiple_sdk_containers", "use_runner_v2"} <= set(sent.experiments)
    assert job.ours.find(Score).compute.device == device


@pytest.mark.parametrize(
    "flag, expected",
    [
        ("--dataflow_service_options=min_num_workers=2", ["type:nvidia-l4", "min_num_workers=2"]),
        ("--dataflow_service_option=worker_accelerator=type:nvidia-t4", ["type:nvidia-t4"]),
    ],
)
def test_a_service_option_adds_to_the_configs(jobs, flags, flag, expected):
    assert curate.main(["--config=run_configs/dataflow-gpu.yaml", "--no-wait", flag, *flags]) == 0
    sent = environment(jobs[0]).service_options
    assert all(part in option for part, option in zip(expected, sent, strict=True))


def test_a_template_with_nothing_new_hands_over_a_small_job(jobs, flags, monkeypatch):
    gpu = ["--config=run_configs/dataflow-gpu.yaml", "--no-wait", *flags]
    assert curate.main([*flags[:3], "--device=cpu"]) == curate.main(gpu) == 0 and not jobs

    def as_a_template(parser, flags):
        """Beam itself must not see the option, or it would call Google."""
        template = choose_runner(parser, [*flags, "--template_location=gs://bucket/job"])
        return replace(template, flags=choose_runner(parser, flags).flags)

    monkeypatch.setattr("edusieve.pipelines.curate.choose_runner", as_a_template)
    assert curate.main(gpu) == 0
    sent = environment(jobs[0])
    assert not sent.service_options and jobs[0].ours is None
    assert [(p.machine_type, p.num_workers) for p in sent.worker_pools] == [("e2-standard-2", 1)]


def test_the_graph_holds_neither_the_file_list_nor_a_secret(jobs, flags, bucket):
    for more in ([], [f"--input={bucket}/many"]):
        assert (
            curate.main(["--config=run_configs/dataflow-gpu.yaml", "--no-wait", *flags, *more]) == 0
        )
    one, many = (job.proto_pipeline.ByteSize() for job in jobs)
    assert many - one < 500 and many < 100_000
    assert stores.SECRET not in f"{jobs[1].proto_pipeline} {environment(jobs[1])} {jobs[1].ours}"


@pytest.mark.parametrize(
    "change, message",
    [
        ({"--output": "out"}, "workers cannot see out"),
        ({"--input": "pages"}, "workers cannot see pages"),
        ({"--sdk_container_image": None}, "needs --sdk_container_image"),
        ({"--temp_location": None, "--staging_location": None}, "needs --temp_location"),
        ({"--s3_secret_access_key": stores.SECRET}, "saved in the job"),
        ({"--machine_typo": "x"}, "did you mean --machine_type"),
        ({"--runner": "DirectRunner"}, "Use --dry-run"),
    ],
)
def test_a_job_that_could_not_work_is_refused(jobs, flags, capsys, change, message):
    flags = [flag for flag in flags if flag.partition("=")[0] not in change]
    flags += [f"{name}={value}" for name, value in change.items() if value]
    assert curate.main(["--config=run_configs/dataflow-cpu.yaml", *flags]) == 2
    said = capsys.readouterr().err
    assert message in said and stores.SECRET not in said and not jobs


def test_the_scheduled_request_launches_the_template(jobs, bucket, model, tmp_path, monkeypatch):
    # This gcloud only prints its last argument, which is the scheduler's request.
    (gcloud := tmp_path / "gcloud").write_text('#!/bin/bash\n[ "$1" != scheduler ] || echo "${!#}"')
    gcloud.chmod(0o755)
    variables = {"PROJECT": "p", "REGION": "r", "IMAGE": IMAGE, "SERVICE_ACCOUNT": "a@example.org"}
    variables |= {"INPUT": f"{bucket}/one", "OUTPUT": f"{bucket}/nightly", "WORK": f"{bucket}/work"}
    variables |= {"FLAGS": f"--model {model} --threshold 2 --score-only"}
    variables |= {"PATH": f"{tmp_path}:{os.defpath}"}
    body = subprocess.check_output([DEPLOY / "schedule_dataflow.sh"], env=variables, text=True)
    # Google's own message types refuse a field that they do not know.
    request = api.LaunchFlexTemplateRequest.from_json(body).launch_parameter
    assert request.environment.launcher_machine_type == "n2-standard-8"
    parameters = request.parameters
    template = api.TemplateMetadata.from_json((DEPLOY / "flex_template.json").read_text())
    assert {p.name for p in template.parameters} == set(parameters) - {"sdk_container_image"}

    added = ["--runner=DataflowRunner", "--job_name=edusieve-nightly", *OFFLINE]
    added += [f"--labels={json.dumps({'goog-dataflow-provided-template-type': 'flex'})}"]
    monkeypatch.delattr(loading, "_places")  # The launcher loads no model.
    monkeypatch.setattr(sys, "argv", ["", *added, *(f"--{k}={v}" for k, v in parameters.items())])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(DEPLOY / "flex_launch.py"), run_name="__main__")
    job = jobs[0].ours
    assert (job.find(Score).compute.device, job.recipe.threshold, job.running.score_only) == (
        "cuda",
        2,
        True,
    )


def test_the_image_has_the_installed_beam():
    assert f"_sdk:{version('apache-beam')} " in (DEPLOY / "Dockerfile").read_text()


def test_the_cron_job_names_real_options():
    cron = yaml.safe_load((DEPLOY / "flink_cronjob.yaml").read_text())
    [launcher] = cron["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    parser = curate.make_parser()
    runner = choose_runner(parser, parser.parse_some(launcher["args"])[1])
    assert runner.name == "flink" and runner.outlives_launcher


@pytest.mark.parametrize("flag", ["--flink_master=[local]", "--environment_type=LOOPBACK"])
def test_no_wait_is_refused_where_the_job_would_die_with_the_launcher(flag, capsys, tmp_path):
    places = [f"--input={tmp_path}", f"--output={tmp_path}/out"]
    assert curate.main(["--config=run_configs/flink.yaml", "--no-wait", flag, *places]) == 2
    assert "--no-wait needs" in capsys.readouterr().err


def test_a_flink_master_that_is_down_is_named(flags, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        master = f"127.0.0.1:{closed.getsockname()[1]}"
        config = ["--config=run_configs/flink.yaml", f"--flink_master={master}"]
        assert curate.main([*config, *flags[:3]]) == 1
    assert f"Flink does not answer at {master}" in capsys.readouterr().err
