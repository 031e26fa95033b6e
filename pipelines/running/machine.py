"""Share this machine's GPUs, cores and memory among worker processes."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pyarrow as pa

from edusieve.models.classifiers import loading
from edusieve.models.classifiers.interface import Classifier
from edusieve.models.classifiers.source import pinned_path
from edusieve.transforms.engine import pool
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.pool import Pool, Seat
from edusieve.transforms.stages.score import Score
from edusieve.transforms.state.ledger import Ledger

log = logging.getLogger(__name__)

# A smaller run is done with its lock-bound work in about the time that processes take to start.
_FEWEST_BYTES, _FEWEST_PAGES = 8 << 20, 2000
_MOST_FILES = 1000
_PROCESS_BYTES = 1 << 30
_CGROUPS, _OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@contextmanager
def working(job: Job, ledger: Ledger, workers: int | None) -> Iterator[None]:
    """Meanwhile, the local runner's steps have processes. `workers` is the option's value."""
    score = job.find(Score)
    gpus = job.running.gpus
    available = cores()
    classifiers = score.models.classifiers if score else ()
    lock_bound = all(classifier.holds_lock for classifier in classifiers)
    on_cores = on_models = core_pool(ledger, workers, classifiers * lock_bound, job.running.limit)
    many = len(ledger.entries) > _MOST_FILES
    del ledger
    if gpus:
        share = max(1, available // len(gpus))
        helpers = len(on_cores.seats) // len(gpus)
        on_models = Pool([Seat(share, gpu, helpers if helpers > 1 else 0) for gpu in gpus])
        log.info("Using one process on each of the GPUs %s.", ", ".join(gpus))
    elif not (workers or lock_bound):
        # One copy of the model uses every core, by threads.
        on_models = Pool([Seat(available)] if many else [])
    with pool.using(on_cores, on_models):
        yield


def core_pool(
    ledger: Ledger, workers: int | None, models: Sequence[Classifier] = (), limit: int | None = None
) -> Pool:
    """A process for each core, of which each holds the `models`. A tiny run gets none."""
    many = len(ledger.entries) > _MOST_FILES  # Beam would hold several copies of all their tasks.
    count = workers or (_fitting(cores(), models) if many or not _is_tiny(ledger, limit) else 1)
    return Pool([Seat(max(1, cores() // count))] * count if count > 1 or many else [])


def load_models(score: Score) -> None:
    """Load them in every process that scores, so that a bad model or device shows now."""
    workers = pool.for_models()
    each = [score.compute] * max(1, len(workers.seats))
    workers.map(partial(loading.setups, score.models.classifiers), each)


def cores() -> int:
    """Arrow counts those that this process may use. A container may have less time than that."""
    quotas = [-(-int(quota) // int(period)) for quota, period in _limits("cpu.max")]
    return int(min([pa.cpu_count(), *quotas]))


def _is_tiny(ledger: Ledger, limit: int | None) -> bool:
    files = [entry.file for entry in ledger.entries.values() if entry.listed]
    size = sum(_FEWEST_BYTES if file.is_named else file.size for file in files)
    return size < _FEWEST_BYTES or (limit or _FEWEST_PAGES) < _FEWEST_PAGES


def _fitting(wanted: int, models: Sequence[Classifier]) -> int:
    """As many processes as memory holds. A fastText model can take gigabytes in each."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = min([memory, *(int(limit) for [limit] in _limits("memory.max"))])
    each = _PROCESS_BYTES + sum(pinned_path(model.ref).stat().st_size for model in models)
    return max(1, min(wanted, memory // each))


def _limits(name: str) -> Iterator[list[str]]:
    """The limits that Docker, Kubernetes or Slurm set on this process, by cgroups 2."""
    with suppress(OSError):
        own = Path(_OWN_CGROUP.read_text().rpartition("::/")[2].strip())
        for group in (own, *own.parents):
            with suppress(OSError):
                words = (_CGROUPS / group / name).read_text().split()
                if words[0] != "max":
                    yield words
