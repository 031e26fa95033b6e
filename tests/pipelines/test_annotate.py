import json
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edusieve.models.errors import EdusieveError
from edusieve.models.oracle.prompts import Prompt
from edusieve.pipelines import annotate, train
from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.listing import list_inputs
from edusieve.transforms.labels import spreadsheet
from tests.loopback import ChatServer, failure
from tests.servers import SMOL, free_port, serving
from tests.support import fineweb, save


def grade(page):
    return f"It has {len(page)} characters.\nscore: {len(page) % 6}"


@pytest.fixture
def flags(tmp_path):
    for seed in range(3):
        save(fineweb(50, seed), tmp_path / "pages" / f"{seed}.parquet")

    def make(url, *more, budget=30, output=tmp_path / "labels.parquet"):
        given = ["--input", tmp_path / "pages", "--prompt", "edu", "--budget", budget]
        return [str(flag) for flag in [*given, "--oracle-url", url, "--output", output, *more]]

    return make


def read(path):
    (file,) = list_inputs([str(path)], labels=True)
    return pa.concat_tables(formats.read(file)).to_pylist()


@pytest.mark.parametrize("name", ["l.parquet", "l.jsonl", "l.csv", "folder", "memory://l/l.jsonl"])
def test_labels_come_from_every_file_and_a_second_run_is_free(flags, tmp_path, name):
    output = name if "://" in name else tmp_path / name
    with ChatServer(grade) as server:
        assert annotate.main(flags(server.url, output=output)) == 0
        rows = read(output)
        assert annotate.main(flags(server.url, output=output)) == 0
    assert read(output) == rows
    assert len(rows) == len(server.pages) == 30
    assert list(rows[0]) == ["id", "text", "label", "reasoning"]
    assert {row["id"].split(":")[1] for row in rows} == {"0", "1", "2"}
    for row in rows:
        assert (int(row["label"]), row["reasoning"]) == (len(row["text"]) % 6, grade(row["text"]))


def test_train_reads_the_labels(flags, tmp_path, encoder):
    with ChatServer(grade) as server:
        assert annotate.main(flags(server.url, budget=100, output=tmp_path / "labels")) == 0
    given = ["--labels", str(tmp_path / "labels"), "--label-column", "label", "--encoder", encoder]
    assert train.main([*given, "--output", str(tmp_path / "model")]) == 0
    assert (tmp_path / "model" / "config.json").exists()


def test_a_larger_budget_pays_only_for_new_pages(flags, tmp_path, capsys):
    output = tmp_path / "pages" / "labels.parquet"  # Among the input, where it must not be read.
    prices = ["--input-price", 2.5, "--output-price", 10]
    with ChatServer(grade) as server:
        annotate.main(flags(server.url, output=output))
        first = read(output)
        annotate.main(flags(server.url, *prices, budget=40, output=output))
    assert read(output)[:30] == first
    assert len(server.pages) == len(read(output)) == 40
    shown = capsys.readouterr().out
    assert "40 of 40 calls, 16,000 tokens in and 2,000 out, $0.06" in shown
    assert "A million pages by oracle: $1,500.00" in shown


def test_after_a_kill_only_the_calls_in_flight_are_made_again(flags, tmp_path):
    stuck, release = threading.Semaphore(0), threading.Event()
    answered = threading.Semaphore(12)

    def answer(page):
        if not answered.acquire(blocking=False):
            stuck.release()
            release.wait(120)
        return grade(page)

    with ChatServer(answer) as server:
        command = [sys.executable, "-m", "pipelines.annotate"]
        with subprocess.Popen([*command, *flags(server.url, "--concurrency", 3)]) as process:
            try:
                assert all(stuck.acquire(timeout=120) for _ in range(3))
            finally:
                process.kill()
        release.set()
        assert not (tmp_path / "labels.parquet").exists()
        assert annotate.main(flags(server.url)) == 0
    assert len(server.pages) == 30
    assert len(set(server.pages)) == len(read(tmp_path / "labels.parquet")) == 27


def test_someone_elses_file_is_not_replaced(flags, tmp_path, capsys):
    save(fineweb(3), tmp_path / "labels.parquet")
    with ChatServer(grade) as server:
        assert annotate.main(flags(server.url)) == 2
    assert "did not write it" in capsys.readouterr().err
    assert not server.pages
    assert pq.read_table(tmp_path / "labels.parquet") == fineweb(3)


def write(path, rows):
    if path.suffix == ".parquet":
        save(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        path.write_bytes(spreadsheet.as_csv(rows))
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("name", ["l.parquet", "l.jsonl", "l.csv"])
def test_edits_stay_when_the_budget_is_raised(flags, tmp_path, name):
    output = tmp_path / name
    with ChatServer(grade) as server:
        assert annotate.main(flags(server.url, output=output)) == 0
        write(output, [row | {"label": 4.5, "note": "mine"} for row in read(output)[1:]])
        edited = read(output)
        assert annotate.main(flags(server.url, budget=40, output=output)) == 0
    assert read(output)[:29] == edited
    assert (len(read(output)), len(server.pages)) == (39, 40)


def test_outputs_that_share_their_answers_each_get_all_labels(flags, tmp_path):
    shared = ["--answers", tmp_path / "shared.sqlite"]
    with ChatServer(grade) as server:
        for budget, name in [(10, "a"), (10, "b"), (20, "a"), (20, "b")]:
            given = flags(server.url, *shared, budget=budget, output=tmp_path / name)
            assert (annotate.main(given), len(read(tmp_path / name))) == (0, budget)
    assert len(server.pages) == 20


def test_a_column_of_another_type_is_named(flags, tmp_path, capsys):
    with ChatServer(grade) as server:
        assert annotate.main(flags(server.url, budget=3)) == 0
        table = pq.read_table(path := tmp_path / "labels.parquet")
        pq.write_table(table.set_column(0, "id", [[1, 2, 3]]), path)
        assert annotate.main(flags(server.url, budget=6)) == 2
    assert "Give its columns their types back" in capsys.readouterr().err


def test_every_paid_label_stays_after_a_file_is_added(flags, tmp_path):
    output = tmp_path / "labels.parquet"
    with ChatServer(grade) as server:
        assert annotate.main(flags(server.url)) == 0
        before = read(output)
        save(fineweb(2000, 7), tmp_path / "pages" / "00.parquet")
        assert annotate.main(flags(server.url)) == 0
        assert read(output) == before
        output.unlink()
        assert annotate.main(flags(server.url, budget=5)) == 0
    assert sorted(read(output), key=str) == sorted(before, key=str)
    assert len(server.pages) == 30


def test_another_prompt_and_a_second_run_are_refused(flags, tmp_path, capsys):
    statuses = []

    def answer(page):
        if len(server.pages) == 1:
            statuses.append(annotate.main(flags(server.url)))
        return grade(page)

    with ChatServer(answer) as server:
        assert annotate.main(flags(server.url, "--concurrency", 1)) == 0
        assert annotate.main(flags(server.url, "--prompt", "ai")) == 2
    shown = capsys.readouterr().err
    assert statuses == [2] and "Another run" in shown and "from another prompt" in shown
    assert len(server.pages) == len(read(tmp_path / "labels.parquet")) == 30


def test_saved_replies_are_read_again_by_the_present_rule(flags, tmp_path, monkeypatch):
    replies = ["FAIL. It is too thin to PASS.", "Fine.\nPASS"]
    with ChatServer(lambda page: replies[len(page) % 2]) as server:
        with monkeypatch.context() as patch:
            patch.setattr(Prompt, "verdict", lambda self, reply: self.ending(reply)[0])
            assert annotate.main(flags(server.url, "--prompt", "ai")) == 0
        assert annotate.main(flags(server.url, "--prompt", "ai")) == 0
    assert {row["reasoning"] for row in read(tmp_path / "labels.parquet")} == {replies[1]}
    assert len(server.pages) == 30


def test_the_default_oracle_is_refused_without_a_key_before_any_client_exists():
    with pytest.raises(EdusieveError, match="OPENAI_API_KEY is not set"):
        annotate._parse(["--input", "x", "--prompt", "ai", "--budget", "1", "--output", "y"])


@pytest.fixture
def smol_server():
    serve = [Path(sys.executable).with_name("transformers"), "serve", SMOL, "--host", "127.0.0.1"]
    port = free_port()
    with serving([*serve, "--port", port, "--device", "cpu", "--dtype", "float32"], port):
        yield f"http://127.0.0.1:{port}/v1"


def test_the_protocol_against_a_real_server(smol_server, tmp_path, capsys):
    from edusieve.models.oracle.answers import Answers
    from edusieve.models.oracle.prompts import load_prompt

    pages = save(fineweb(2, text=["The senate voted.", "Cheap shoes."]), tmp_path / "p.parquet")
    flags = ["--input", pages, "--prompt", "politics", "--budget", "2", "--reply-tokens", "4"]
    flags += ["--oracle-url", smol_server, "--output", str(tmp_path / "labels")]
    flags += ["--answers", str(tmp_path / "answers.sqlite")]

    assert annotate.main([*flags, "--oracle-model", SMOL]) == 2
    assert "(cut off)" in capsys.readouterr().err
    answers = Answers(tmp_path / "answers.sqlite", load_prompt("politics"), SMOL)
    usage = answers.usage()
    assert (usage.calls, usage.output_tokens) == (2, 8)
    assert usage.input_tokens > 200
    assert answers.find("Cheap shoes.").text.strip()
    answers.close()

    assert annotate.main([*flags, "--oracle-model", "wrong"]) == 2
    said = capsys.readouterr().err
    assert "requested 'wrong'" in said and "--oracle-model" in said


def test_each_output_goes_on_with_its_own_model(flags, tmp_path):
    def run(name, *more, budget):
        shared = ["--answers", tmp_path / "shared.sqlite", *more]
        return annotate.main(flags(server.url, *shared, budget=budget, output=tmp_path / name))

    with ChatServer(lambda page: f"{server.bodies[-1]['model']}: {grade(page)}") as server:
        assert run("a", "--oracle-model", "a", budget=2) == 0
        assert run("b", "--oracle-model", "b", budget=2) == 0
        assert run("a", budget=3) == run("b", budget=3) == 0
    assert "".join(body["model"] for body in server.bodies) == "aabbab"


@pytest.mark.parametrize(
    "gone",
    [
        failure(404, "The model `old` has been deprecated", "model_not_found"),
        failure(403, "The project has no access to `old`", "model_not_found"),
        failure(400, "The model `old` has been decommissioned"),
        failure(410, "Retired"),
    ],
)
def test_labels_outlive_their_model(flags, tmp_path, capsys, monkeypatch, encoder, gone):
    def answer(page):
        is_gone = server.bodies[-1]["model"] == "old" and len(server.pages) > 20
        return gone if is_gone else grade(page)

    monkeypatch.chdir(tmp_path)
    with ChatServer(answer) as server:
        assert annotate.main(flags(server.url, "--oracle-model", "old", "--concurrency", 1)) == 2
        *_, advice, _, training, _ = capsys.readouterr().err.split("`")
        assert annotate.main(flags(server.url, *advice.split())) == 0
    assert (len(read("labels.parquet")), len(read("NEW"))) == (20, 30)
    assert train.main([*training.split()[1:], "--encoder", encoder, "--output", "model"]) == 0
    assert json.loads(Path("model/metrics.json").read_text())["training"]["labels"] == 50
