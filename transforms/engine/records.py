"""A chunk's record holds what the stages made of each page.

It lists a digest for each stage, of that stage and all before it. So a later run, a later phase or
another output goes on from the last stage whose digest it finds there.
"""

from collections.abc import Sequence
from itertools import accumulate

import pyarrow as pa

from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.state.chunks import WITH_TEXTS, SavedChunks
from edusieve.transforms.state.entries import LIVE, Entry, Status
from edusieve.transforms.state.ledger import Ledger

COLUMN = "column:"  # In a record, a stage's columns have this prefix.


def digests(job: Job, stages: Sequence[Stage], entry: Entry) -> list[str]:
    """One for each stage. A stage with an empty fingerprint has the digest of the one before."""
    renamed = [name for name in schemas.decode(entry.columns).names if job.aside.name(name) != name]
    prints = [stage.fingerprint(entry) for stage in stages]
    chain = accumulate(prints, lambda a, b: digest(a, b) if b else a, initial=digest(renamed))
    return list(chain)[1:]


def load(records: SavedChunks, entry: Entry, start: int, columns: list[str]) -> pa.Table | None:
    """Some of the columns that stages gave a chunk, under their own names."""
    found = records.read(entry.key, start)
    names = [COLUMN + name for name in columns]
    if not (found and set(names) <= set(found[0].column_names)):
        return None
    return found[0].select(names).rename_columns(columns).slice(0, entry.rows - start)


def records_of(job: Job) -> list[SavedChunks]:
    """Where chunks are saved: in the job's own output, and then in each lender."""
    place = [WITH_TEXTS] if job.changes_text else []
    return [SavedChunks(output, *place) for output in (job.output, *job.lenders)]


def remove_texts(job: Job, entry: Entry) -> None:
    """Once a file's shards are written, the records that hold its new texts are not needed."""
    for start in range(0, entry.rows + 1, job.recipe.chunk_size) if job.changes_text else ():
        job.output.remove(records_of(job)[0].name(entry.key, start))


def remove_unused_texts(job: Job, ledger: Ledger) -> None:
    """Those of forgotten files and of copies, and any that a killed run left."""
    taken = ledger.having(Status.TAKEN, Status.ACCEPTED) if job.changes_text else []
    in_use = {entry.key for entry in taken if not ledger.finished(entry)}
    for name in job.output.sizes(WITH_TEXTS):
        if name.split("/")[-2] not in in_use:
            job.output.remove(name)
    job.output.prune(WITH_TEXTS)


def remove_unfinished_samples(job: Job, ledger: Ledger) -> None:
    """A stopped `--recall` leaves texts in its records, which only finishing the file replaces."""
    in_use = {entry.key for entry in ledger.having(*LIVE)}
    records = SavedChunks(job.output)
    for entry in ledger.having(Status.DROPPED, Status.REPLACED):
        for start in () if entry.sketch or entry.key in in_use else records.starts(entry.key):
            job.output.remove(records.name(entry.key, start))
