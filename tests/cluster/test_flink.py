"""The commands from the installed wheel, on a JobManager and two TaskManagers."""

import json
import os
import re
import signal
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.portable_runner import PortableMetrics
from google.protobuf import json_format

from edusieve.transforms.stages.cleaning import tokens
from tests.cluster.flink import wait_for
from tests.crawls import articles, response, save_warc
from tests.curating import write
from tests.exporting import gpt2_pages, megatron_pages
from tests.pipelines.curating.test_decontaminate import ITEMS
from tests.pipelines.preparing.test_crawl import NAME, make_mirror
from tests.support import fineweb, save, texts, tiny_classifier

pytestmark = pytest.mark.cluster
PAGES, CHUNK = 6000, 100
ON_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
ONLY_THE_LAUNCHER_SEES_THIS = """
import pathlib
pathlib.Path(__file__).unlink(missing_ok=True)

def not_site_5(page):
    return "//site5." not in page["url"]
"""


class Run:
    """One command, which can be started again and again."""

    def __init__(self, folder, environment, *flags, enter=(), command="curate"):
        self.output, self._folder, self._environment = folder / "out", folder, environment
        self._enter = enter
        self._command = ["edusieve", command, f"--output={self.output}", *flags]

    def start(self, *flags, through=()):
        self.process = subprocess.Popen(
            [*self._enter, *through, *self._command, *flags],
            cwd=self._folder,
            env=self._environment | {"TERM": "xterm", "COLUMNS": "120"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A shell's background jobs ignore Ctrl-C, and their children would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        return self

    def finish(self):
        try:
            self.said = self.process.communicate(timeout=600)[0]
        finally:
            self.process.kill()
        print(self.said)
        assert "Traceback" not in self.said
        return self.process.returncode

    def until_midway(self):
        def saved():
            assert self.process.poll() is None, self.process.stdout.read()
            return len(list(self.output.glob("_scores/*/*/*.parquet")))

        assert wait_for(saved, "the first scores", pause=0.05) < PAGES // CHUNK
        return self

    @property
    def manifest(self):
        return json.loads((self.output / "manifest.json").read_text())

    @property
    def result(self):
        paths = sorted(path for path in (self.output / "data").rglob("*") if path.is_file())
        shards = {path.relative_to(self.output): pq.read_table(path) for path in paths}
        return shards, self.manifest | {"last_run": None}


@pytest.fixture(scope="module")
def flags(tmp_path_factory, model):
    """One input file, so that only its chunks can spread the work."""
    table = fineweb(PAGES, dump=["CC-MAIN-2024-10", "CC-MAIN-2024-18"] * (PAGES // 2))
    pages = save(table, tmp_path_factory.mktemp("in") / "000_00000.parquet", row_group_size=500)
    return [f"--input={pages}", f"--model={model}", f"--chunk-size={CHUNK}", "--device=cpu"]


@pytest.fixture(scope="module")
def direct(tmp_path_factory, installed, flags):
    run = Run(tmp_path_factory.mktemp("direct"), installed, *flags)
    assert run.start().finish() == 0
    assert 0 < run.manifest["pages"]["kept"] < run.manifest["pages"]["read"] == PAGES
    return run


@pytest.fixture
def run(tmp_path, installed, flags, cluster, job_server):
    cluster.top_up()
    return Run(
        tmp_path,
        installed,
        *flags,
        "--config=run_configs/flink.yaml",
        f"--flink_job_server_jar={job_server}",
        enter=cluster.enter,
    )


def metrics(cluster):
    found = cluster.get(f"jobs/{cluster.jobs()[0]['jid']}/accumulators")["user-task-accumulators"]
    [text] = [item["value"] for item in found if item["name"] == "__metricscontainers"]
    found = PortableMetrics(
        json_format.Parse(text, beam_job_api_pb2.GetJobMetricsResponse())
    ).query()
    return {m.key.metric.name: m.attempted for m in found["counters"] + found["distributions"]}


def restarts(cluster):
    history = cluster.get(f"jobs/{cluster.jobs()[0]['jid']}/exceptions")["exceptionHistory"]
    return len(history["entries"])


def test_both_workers_share_one_file_and_match_the_direct_runner(run, direct, cluster):
    assert run.start(through=["python", "-c", ON_A_TERMINAL]).finish() == 0
    assert run.result == direct.result
    assert run.manifest["last_run"]["workers"] == 2
    assert re.search(rf"[1-9][\d,]* of {PAGES:,} pages, .*/s", run.said)
    assert f"Kept {direct.manifest['pages']['kept']:,} of {PAGES:,} pages" in run.said
    counted, kept = metrics(cluster), direct.manifest["pages"]["kept"]
    pages = [counted[f"pages_{name}"] for name in ("scored", "read", "kept", "dropped")]
    assert pages == [PAGES, PAGES, kept, PAGES - kept]
    assert counted["tokens_kept"] == direct.manifest["tokens_kept"]
    assert counted["tokens_scored"] > PAGES and counted["batch_ms"].count >= PAGES // CHUNK

    jobs = len(cluster.jobs())
    assert run.start().finish() == 0
    assert "Nothing new" in run.said and len(cluster.jobs()) == jobs


def test_several_models_and_then_a_top_share_match_the_direct_runner(
    tmp_path, installed, flags, cluster, job_server, model
):
    cluster.top_up()
    other = tiny_classifier(tmp_path / "other", seed=1)
    first = [flags[0], f"--model=edu={model}", f"--model=other={other}", "--chunk-size=1000"]
    first += ["--where=token_count > 40", "--keep=edu_int_score >= 3 and other_score > 1"]
    on_flink = ["--config=run_configs/flink.yaml", f"--flink_job_server_jar={job_server}"]
    results = []
    for name, more, enter in (("direct", [], ()), ("flink", on_flink, cluster.enter)):
        (one := tmp_path / name / "one").mkdir(parents=True)
        (two := tmp_path / name / "two").mkdir()
        scored = Run(one, installed, *first, *more, enter=enter)
        top = [f"--scores={scored.output}", "--top=10%", "--by=other_score", "--per=dump"]
        cut = Run(two, installed, *top, *more, enter=enter)
        assert scored.start().finish() == cut.start().finish() == 0
        assert 0 < cut.manifest["pages"]["kept"] < scored.manifest["pages"]["kept"]
        assert cut.manifest["last_run"]["scored"] == 0
        results.append((scored.result, cut.result))
    assert results[0] == results[1]


def test_recall_benchmarks_and_a_takedown_match_the_direct_runner(run, installed, flags, tmp_path):
    question, answer = ITEMS["trivia"]
    write(pa.table({"question": [question], "answer": [answer]}), items := tmp_path / "quiz.jsonl")
    planted = [f"{text} {question} {answer}" for text in texts(40, seed=1)]
    more = save(fineweb(40, seed=1, text=planted), tmp_path / "planted.parquet")
    (sites := tmp_path / "sites.txt").write_text("example.org/0/0\n")
    given = [
        f"--input={more}",
        "--recall=0.9",
        f"--decontaminate={items}",
        f"--block-sites={sites}",
    ]
    (folder := tmp_path / "direct").mkdir()
    direct = Run(folder, installed, *flags)
    for lines in (1, 300):
        sites.write_text("".join(f"example.org/0/{n}\n" for n in range(lines)))
        assert direct.start(*given).finish() == run.start(*given).finish() == 0
        assert (run.result[0], run.manifest["pages"]) == (
            direct.result[0],
            direct.manifest["pages"],
        )
    assert {"prefilter", "contaminated", "blocked_site"} <= run.manifest["pages"]["dropped"].keys()
    assert run.manifest["last_run"]["removed"] > run.manifest["last_run"]["scored"] == 0


def test_the_same_duplicates_go_as_on_the_direct_runner(run, installed, flags, tmp_path):
    # Capitals make a near copy of each page that is long enough for one.
    copies = [text.upper() if row % 2 else text for row, text in enumerate(texts(PAGES // 2))]
    more = save(fineweb(len(copies), seed=1, text=copies), tmp_path / "copies.parquet")
    near = [f"--input={more}", "--dedup=near"]
    (folder := tmp_path / "direct").mkdir()
    direct = Run(folder, installed, *flags)
    assert direct.start(*near).finish() == run.start(*near).finish() == 0
    assert run.result == direct.result
    ours, theirs = (pq.read_table(one.output / "duplicates") for one in (run, direct))
    assert ours == theirs and set(ours["exact"].to_pylist()) == {True, False}
    assert run.manifest["last_run"]["scored"] == PAGES + len(copies) - len(ours)


def test_a_killed_task_manager_costs_no_row(run, direct, cluster):
    run.start().until_midway()
    cluster.task_managers[0].kill()
    cluster.task_managers[0].wait()
    cluster.top_up()
    assert run.finish() == 0 and restarts(cluster)
    assert run.result == direct.result
    assert run.manifest["last_run"]["scored"] == PAGES


def test_a_killed_python_worker_costs_no_row(run, direct, cluster):
    run.start().until_midway()
    os.kill(cluster.newest_python_worker(), signal.SIGKILL)
    assert run.finish() == 0 and restarts(cluster)
    assert run.result == direct.result
    assert run.manifest["last_run"]["scored"] == PAGES


def test_ctrl_c_cancels_the_job_and_one_without_a_launcher_finishes_it(run, direct, cluster):
    run.start().until_midway().process.send_signal(signal.SIGINT)
    assert run.finish() == 130
    wait_for(lambda: cluster.jobs()[0]["state"] == "CANCELED", "the job to stop")

    assert run.start("--no-wait").finish() == 0
    assert not run.manifest["complete"] and cluster.get("jars")["files"] == []
    wait_for(lambda: cluster.jobs()[0]["state"] == "FINISHED", "the job to finish")
    assert run.result == direct.result
    assert run.manifest["last_run"]["reused"] > 0


def test_a_half_uploaded_input_fails_the_job_itself(run, cluster, tmp_path):
    (half := tmp_path / "half.parquet").write_bytes(b"PAR1 and then nothing")
    assert run.start(f"--input={half}").finish() == 1
    assert f"Cannot read {half}" in run.said and cluster.jobs()[0]["state"] == "FAILED"
    assert not run.manifest["complete"] and run.manifest["pages"]["read"] == PAGES


def test_an_output_that_only_the_launcher_sees_is_an_error(run):
    run.output.mkdir()
    own_disk = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none out && exec "$@"', "sh"]
    assert run.start(through=own_disk).finish() == 1
    assert f"This worker cannot see {run.output}" in run.said


def test_prepare_matches_the_direct_runner(tmp_path, installed, cluster, job_server):
    for seed in range(4):
        records = [*articles(20, seed), response("Gone", status="404 Not Found")]
        save_warc(tmp_path / f"warcs/{seed}.warc.gz", records)
    (sites := tmp_path / "sites.txt").write_text("site3.example.com\n")
    flags = [f"--input={tmp_path / 'warcs'}", f"--block-sites={sites}", "--save-dropped"]
    flags.append(f"--stage={(stage := tmp_path / 'mine.py')}:not_site_5")
    stage.write_text(ONLY_THE_LAUNCHER_SEES_THIS)
    (tmp_path / "direct").mkdir()
    # This also puts GPT-2's tokenizer in the hub's cache: the cluster has no network.
    direct = Run(tmp_path / "direct", installed, *flags, command="prepare")
    assert direct.start().finish() == 0
    pages = direct.manifest["pages"]
    assert pages["read"] == 84 and pages["kept"] > 60
    assert (pages["dropped"]["blocked_site"], pages["dropped"]["http_status"]) == (1, 4)
    assert pages["dropped"]["not_site_5"] == 1

    stage.write_text(ONLY_THE_LAUNCHER_SEES_THIS)
    cluster.top_up()
    flags += ["--config=run_configs/flink.yaml", f"--flink_job_server_jar={job_server}"]
    run = Run(tmp_path, installed, *flags, enter=cluster.enter, command="prepare")
    assert run.start().finish() == 0
    assert run.result == direct.result
    assert metrics(cluster)["pages_kept"] == pages["kept"]


def test_a_crawl_is_prepared_by_its_name(tmp_path, installed, cluster, job_server):
    make_mirror(tmp_path / "mirror", 6)
    cluster.top_up()
    flags = [f"--crawl={NAME}", f"--crawl-root={tmp_path / 'mirror'}", "--rules=none"]
    flags += ["--config=run_configs/flink.yaml", f"--flink_job_server_jar={job_server}"]
    tokens.vocabulary_file()  # The cluster has no network, and finds it in the hub's cache.
    run = Run(tmp_path, installed, *flags, enter=cluster.enter, command="prepare")
    assert run.start().finish() == 0
    assert run.manifest["complete"] and run.manifest["pages"]["kept"] == 18


def test_export_gives_the_direct_runners_files(tmp_path, installed, cluster, job_server):
    for seed in range(600):  # These make two tasks.
        save(fineweb(3, seed), tmp_path / f"pages/{seed}.parquet")
    (tokenizer := tmp_path / "gpt2").mkdir()  # The cluster has no network.
    (tokenizer / "tokenizer.json").write_bytes(tokens.vocabulary_file().read_bytes())
    (tokenizer / "config.json").write_text('{"eos_token_id": 50256}')
    flags = [f"--input={tmp_path / 'pages'}", "--shuffle", "--split=validation=5%"]
    flags += ["--format=megatron", f"--tokenizer={tokenizer}", "--shard-size=20kB"]
    (tmp_path / "direct").mkdir()
    direct = Run(tmp_path / "direct", installed, *flags, command="export")
    cluster.top_up()
    flags += ["--config=run_configs/flink.yaml", f"--flink_job_server_jar={job_server}"]
    run = Run(tmp_path, installed, *flags, enter=cluster.enter, command="export")
    assert direct.start().finish() == run.start().finish() == 0
    assert run.manifest | {"last_run": None} == direct.manifest | {"last_run": None}  # With hashes.
    expected = gpt2_pages(text for seed in range(600) for text in texts(3, seed))
    assert sorted(megatron_pages(run.output)) == sorted(expected)
    assert metrics(cluster)["pages_read"] == 1800 and not (run.output / "_state/export").exists()
