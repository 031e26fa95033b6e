import logging
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

from edusieve.models.errors import EdusieveError
from edusieve.transforms.engine.pool import Pool, Seat
from tests.curating import ROOT
from tests.transforms.engine import calls


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def test_each_worker_has_its_own_gpu_and_few_calls_still_spread(caplog):
    caplog.set_level(logging.INFO)
    with closing(Pool([Seat(3, "0", 2), Seat(3, "GPU-b", 2)])) as pool:
        items, pids, gpus, cores, helpers = zip(*pool.map(calls.seat, "ab"), strict=True)
    assert (items, gpus, cores, helpers) == (("a", "b"), ("0", "GPU-b"), ("3", "3"), (2, 2))
    assert caplog.messages == ["Loaded."]
    assert len(set(pids)) == 2 and not any(map(is_alive, pids))


def test_calls_go_to_whichever_worker_is_free(tmp_path):
    with closing(Pool([Seat()] * 2)) as pool:
        slow, *others = pool.map(partial(calls.wait_for_the_last, tmp_path), range(10))
    assert len(set(others)) == 1 and slow not in others


@pytest.mark.parametrize(
    "how, kind, message",
    [
        ("killed", EdusieveError, "signal 9 .* fewer --workers"),
        ("exits", EdusieveError, "ended with status 3"),
        ("refuses", EdusieveError, "^Mend it.$"),
        ("stubborn", RuntimeError, "StubbornError: 503 busy"),
    ],
)
def test_a_failure_ends_the_work_at_once_with_its_cause(how, kind, message):
    with closing(Pool([Seat()] * 2)) as pool:
        pids = [found[1] for found in pool.map(calls.seat, "ab")]
        with pytest.raises(kind, match=message):
            pool.map(calls.fail, ["sleeps", how])
        assert not any(map(is_alive, pids))


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_no_worker_or_helper_outlives_its_launcher(tmp_path, sent):
    script = f"""
import signal
from edusieve.transforms.engine.pool import Pool, Seat
from tests.transforms.engine import calls
signal.signal(signal.SIGINT, signal.default_int_handler)
Pool([Seat(helpers=1)]).map(calls.stay, [{str(tmp_path)!r}])
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as launcher:
        while len(pids := [path.name for path in tmp_path.iterdir()]) < 2:
            assert launcher.poll() is None
            time.sleep(0.02)
        launcher.send_signal(sent)
    deadline = time.monotonic() + 60
    while any(map(is_alive, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
