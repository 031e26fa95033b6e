"""`--part`: the files that fall to one task of a job array, and the check before they are joined.

The files lie end to end, and each part takes an equal stretch. So few files are in several parts.
"""

import glob
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate

from edusieve.models.errors import EdusieveError
from edusieve.models.urls import filesystem, is_local
from edusieve.pipelines.running.options import Part
from edusieve.transforms.engine.tasks import PAGE_BYTES, PART
from edusieve.transforms.inputs import formats, listing, storage
from edusieve.transforms.inputs.formats import InputError, InputFile
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.state.entries import LIVE, PROCESSED
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.lender import Lender

# Every part counts the rows of all files, so that is done only where it is quick.
_MOST_COUNTED, _QUICKLY_READ = 256, 1 << 20
_MOST_NAMED = 20


def find_lenders(patterns: list[str], command: str) -> list[Lender]:
    runs = [Lender.load(url, command) for pattern in patterns for url in _expanded(pattern)]
    return list({run.output.url: run for run in runs}.values())


def _expanded(pattern: str) -> Iterator[str]:
    fs, path = filesystem(listing.absolute(pattern))
    if not glob.has_magic(path) or fs.exists(path):
        yield pattern
        return
    claims = sorted(fs.glob(f"{path.rstrip('/')}/{storage.CLAIM}"))
    if not claims:
        raise EdusieveError(f"{pattern} matches no output. Check the path.")
    for claim in claims:
        folder = claim.removesuffix(f"/{storage.CLAIM}")
        yield folder if is_local(pattern) else f"{pattern.partition('://')[0]}://{folder}"


def take_share(
    part: Part, chunk_size: int, ledger: Ledger, files: Sequence[InputFile]
) -> list[InputFile]:
    """The part's files. The ledger notes which stretch it has of those that it shares."""
    files = sorted(files, key=lambda file: file.version)
    with ThreadPoolExecutor(16) as threads:
        weights = list(threads.map(_rows if len(files) <= _MOST_COUNTED else _guess, files))
    low, high = (sum(weights) * index / part.parts for index in (part.number, part.number + 1))
    taken = []
    shared: dict[str, list[float]] = {}
    for file, weight, end in zip(files, weights, accumulate(weights), strict=True):
        stretch = [min(1.0, max(0.0, 1 - (end - edge) / weight)) for edge in (low, high)]
        # Each part would have to fetch or unpack all of such a file.
        if formats.is_raw(file) or not (is_local(file.url) or formats.is_indexed(file)):
            stretch = [round(at) for at in stretch]
        if stretch[0] < stretch[1]:
            taken.append(file)
            shared |= {file.url: stretch} if stretch != [0, 1] else {}

    before = ledger.notes.get(PART, {"shared": {}})
    versions = {file.version for file in taken}
    for entry in ledger.having(*LIVE):
        if entry.file.version not in versions:
            ledger.retire(entry)
        elif before["shared"].get(entry.url) != shared.get(entry.url):
            ledger.update(entry, done={})
    array = digest([file.version[0] for file in files], weights, chunk_size, part.parts)
    ledger.notes[PART] = {"array": array, "chunk_size": chunk_size, "shared": shared}
    return taken


def check_parts(lenders: Sequence[Lender], files: Sequence[InputFile], option: str) -> None:
    """Refuse to do here, on one machine, what a part has left undone."""
    parts = [lender for lender in lenders if lender.settings.get("part")]
    wanted = {file.version[0] for file in files}
    if unfinished := [one for one in parts if not _is_finished(one, wanted)]:
        names = _some([f"{one.settings['part']} ({one.output.url})" for one in unfinished])
        raise EdusieveError(f"Unfinished parts in {option}: {names}. Run those again, then this.")
    arrays = defaultdict(list)
    for lender in parts:
        arrays[lender.ledger.notes[PART]["array"]].append(lender)
    for members in arrays.values():
        count = Part.of(members[0].settings["part"]).parts
        found = {member.settings["part"] for member in members}
        missing = [name for index in range(count) if (name := f"{index}/{count}") not in found]
        if missing and len(arrays) > 1:
            raise EdusieveError(
                f"No parts {_some(missing)} in {option} go with {members[0].output.url}: the "
                "others saw other files, or another --chunk-size. Run all parts again alike."
            )
        if missing:
            raise EdusieveError(
                f"Parts missing from {option}: {_some(missing)}. Run those, and add their outputs."
            )


def _is_finished(part: Lender, wanted: set[str]) -> bool:
    owed = [
        entry
        for entry in part.entries
        if entry.file.version[0] in wanted and not entry.done.get(PROCESSED)
    ]
    return PART in part.ledger.notes and not owed


def _guess(file: InputFile) -> int:
    return 1 + file.size // PAGE_BYTES


def _rows(file: InputFile) -> int:
    with suppress(InputError):  # The part that takes the file reports it.
        if formats.is_indexed(file):
            return max(1, formats.inspect(file, 0).rows)
        if file.size <= _QUICKLY_READ and not formats.is_raw(file):
            return max(1, formats.inspect(file).rows)
    return _guess(file)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
