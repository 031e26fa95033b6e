import json
import signal
import time

import pytest

from edusieve.pipelines import status
from tests.curating import write
from tests.support import fineweb


@pytest.fixture
def look(space, capsys):
    def as_json():
        capsys.readouterr()
        assert status.main([str(space.output), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return as_json


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_a_run_is_followed_from_its_start_through_a_kill_to_its_end(space, look, capsys):
    (space.input / "a.parquet").write_bytes(b"PAR1")
    write(fineweb(6000), space.input / "b.parquet")
    process = space.start("--chunk-size=20")
    while not (list(space.output.glob("_scores/*")) and look()["pages_per_second"]):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
    process.send_signal(signal.SIGSTOP)
    running = look()
    assert (running["state"], running["phase"]) == ("running", "Scoring")
    assert 0 < running["pages"]["done"] == 6000 - running["pages"]["left"]
    assert running["files"] == {"done": 0, "left": 2} and running["seconds_left"] >= 0
    assert "a.parquet" in running["problems"][0]

    process.kill()
    process.communicate()
    before, stopped = files_of(space.output), look()
    assert (stopped["state"], stopped["seconds_left"]) == ("stopped", None)
    assert status.main([str(space.output)]) == 0
    assert "Run the same command again" in capsys.readouterr().out
    assert files_of(space.output) == before

    assert (space.run(), look()["state"]) == (1, "incomplete")
    assert space.run("--exclude=a.parquet") == 0
    done = look()
    assert (done["state"], done["files"]) == ("complete", {"done": 1, "left": 0})
    assert done["pages"] == {"done": 6000, "left": 0, "kept": len(space.table())}


def test_a_finished_part_has_nothing_left(space, look):
    write(fineweb(40), space.input / "a.parquet")
    assert space.run("--part=1/2", "--chunk-size=10") == 0
    found = look()
    assert (found["state"], found["files"]) == ("incomplete", {"done": 1, "left": 0})
    assert found["pages"] == {"done": 20, "left": 0, "kept": 0}


def test_a_jobs_folder_and_a_folder_of_shards_are_known(space, capsys):
    write(fineweb(3), space.input / "a.parquet")
    assert space.run(output=space.output / "curate") == 0
    for place in (space.output, space.output / "curate/data"):
        capsys.readouterr()
        assert status.main([str(place)]) == 0
        assert "curate: curate, complete" in capsys.readouterr().out


def test_a_folder_that_is_no_output_is_refused(space, capsys):
    assert status.main([str(space.input)]) == status.main([str(space.output)]) == 2
    assert "No `prepare`, `curate` or `export` has written" in capsys.readouterr().err
