"""A benchmark's files as items."""

import glob
import hashlib
import json
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

from edusieve.models.errors import EdusieveError
from edusieve.transforms.contamination.columns import Columns, Item, Row, flatten
from edusieve.transforms.contamination.index import Counts, Index
from edusieve.transforms.inputs import formats, listing
from edusieve.transforms.inputs.finding.walking import fixed_part

_SETTING = re.compile(r",\s*(name|question|choices|answer)=")
_FIRST_ROWS = 1000  # from which the columns are told
# By their items' digest. The launcher indexes a benchmark to check it, and may then search by it.
_indexes: dict[str, Index] = {}
_indexing = threading.Lock()


@dataclass(frozen=True)
class Benchmark:
    """Only this travels to workers. Each reads the items, and checks them by their digest."""

    name: str
    url: str
    columns: Columns
    digest: str
    counts: Counts

    @classmethod
    def at(cls, given: str) -> Self:
        """From `PATH[,name=NAME][,question=COLUMN][,choices=COLUMN+COLUMN][,answer=COLUMN]`."""
        path, *rest = _SETTING.split(given)
        settings = dict(zip(rest[::2], rest[1::2], strict=True))
        files = listing.list_inputs([path], labels=True)
        url = listing.absolute(path)
        name = settings.pop("name", "") or _name(url)
        named = {key: tuple(filter(None, names.split("+"))) for key, names in settings.items()}
        first = list(islice(_rows(files), _FIRST_ROWS))
        if not first:
            raise EdusieveError(f"The benchmark {path} has no rows. Check the file.")
        try:
            columns = Columns.find(first, named)
        except ValueError as error:
            raise EdusieveError(
                f"--decontaminate {path}: {error} after the path. "
                f"Its columns are: {', '.join(first[0])[:1000]}."
            ) from None
        digest = _index(map(columns.item, _rows(files, columns.question)))
        counts = _indexes[digest].counts
        if not counts.indexed:
            raise EdusieveError(
                f"No item of {path} can be matched safely, with {columns}. {counts}. "
                "Name other columns after the path, as in ,question=COLUMN,answer=COLUMN."
            )
        return cls(name, url, columns, digest, counts)

    def index(self) -> Index:
        with _indexing:
            if self.digest not in _indexes and _index(self.items()) != self.digest:
                raise EdusieveError(f"{self.url} changed after launch. Start the run again.")
        return _indexes[self.digest]

    def items(self) -> Iterator[Item]:
        """One for each row, through the files in the order of their names."""
        try:
            files = listing.list_inputs([self.url], labels=True)
        except EdusieveError as error:
            raise EdusieveError(
                f"{error} On a cluster, give --decontaminate a URL that every worker can read."
            ) from error
        return map(self.columns.item, _rows(files, self.columns.question))


def _index(items: Iterator[Item]) -> str:
    """Adds their index to `_indexes`, and gives their digest."""
    digest = hashlib.sha256()

    def hashed(item: Item) -> Item:
        digest.update(json.dumps(item).encode())
        return item

    index = Index(map(hashed, items))
    key = digest.hexdigest()[:20]
    _indexes[key] = index
    return key


def _name(url: str) -> str:
    """A file's name without its ending, or the name of a folder or of the one above a glob."""
    place = fixed_part(url) if glob.has_magic(url) and not os.path.exists(url) else url
    return formats.stem(formats.InputFile(place.rstrip("/"), 0, ""))


def _rows(files: list[formats.InputFile], needed: tuple[str, ...] = ()) -> Iterator[Row]:
    for file in files:
        records = (record for table in formats.read(file) for record in table.to_pylist())
        for number, row in enumerate(map(flatten, records)):
            if not (number or row.keys() >= set(needed)):
                raise EdusieveError(
                    f"{file.url} has no column `{needed[0]}`, as the benchmark's first file has. "
                    "Give it a --decontaminate of its own."
                )
            yield row
