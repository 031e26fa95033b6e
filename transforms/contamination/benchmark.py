"""A benchmark's files as items."""

import glob
import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

from edusieve.models.errors import EdusieveError
from edusieve.transforms.contamination.columns import Columns, Item, Row, flatten
from edusieve.transforms.contamination.index import Index
from edusieve.transforms.inputs import formats, listing
from edusieve.transforms.inputs.finding.walking import fixed_part

_SETTING = re.compile(r",\s*(name|question|choices|answer)=")
_FIRST_ROWS = 1000  # from which the columns are told


@dataclass(frozen=True)
class Benchmark:
    """Only this travels to workers. Each reads the items, and checks them by their digest."""

    name: str
    url: str
    columns: Columns
    digest: str = ""
    indexed: int = 0
    too_short: int = 0
    too_common: int = 0

    @classmethod
    def at(cls, given: str) -> Self:
        """From `PATH[,name=NAME][,question=COLUMN][,choices=COLUMN+COLUMN][,answer=COLUMN]`."""
        path, *rest = _SETTING.split(given)
        settings = dict(zip(rest[::2], rest[1::2], strict=True))
        files = listing.list_inputs([path], labels=True)
        name = settings.pop("name", "") or _name(listing.absolute(path))
        named = {key: tuple(filter(None, names.split("+"))) for key, names in settings.items()}
        first = list(islice(_rows(files), _FIRST_ROWS))
        if not first:
            raise EdusieveError(f"The benchmark {path} has no rows. Check the file.")
        try:
            found = cls(name, listing.absolute(path), Columns.find(first, named))
        except ValueError as error:
            raise EdusieveError(
                f"--decontaminate {path}: {error} after the path. "
                f"Its columns are: {', '.join(first[0])[:1000]}."
            ) from None
        index, digest = found._read()
        if not index.counts["indexed"]:
            raise EdusieveError(
                f"No item of {path} can be matched safely: {index.counts['too_short']:,} are too "
                f"short and {index.counts['too_common']:,} too common, with {found.taken}. "
                "Name other columns after the path, as in ,question=COLUMN,answer=COLUMN."
            )
        return replace(found, digest=digest, **index.counts)

    @property
    def taken(self) -> str:
        roles = {role: getattr(self.columns, role) for role in ("question", "choices", "answer")}
        return ", ".join(f"{role}={'+'.join(names)}" for role, names in roles.items() if names)

    def index(self) -> Index:
        index, digest = self._read()
        if digest != self.digest:
            raise EdusieveError(f"{self.url} changed after launch. Start the run again.")
        return index

    def items(self) -> Iterator[Item]:
        """One for each row, through the files in the order of their names."""
        return map(self.columns.item, _rows(self._files(), self.columns.question))

    def _files(self) -> list[formats.InputFile]:
        try:
            return listing.list_inputs([self.url], labels=True)
        except EdusieveError as error:
            raise EdusieveError(
                f"{error} On a cluster, give --decontaminate a URL that every worker can read."
            ) from error

    def _read(self) -> tuple[Index, str]:
        digest = hashlib.sha256()

        def hashed(item: Item) -> Item:
            digest.update(json.dumps(item).encode())
            return item

        return Index(map(hashed, self.items())), digest.hexdigest()[:20]


def _name(url: str) -> str:
    """A file's name without its ending, or the name of a folder or of the one above a glob."""
    place = fixed_part(url) if glob.has_magic(url) and not os.path.exists(url) else url
    return formats.stem(formats.InputFile(place.rstrip("/"), 0, ""))


def _rows(files: list[formats.InputFile], needed: tuple[str, ...] = ()) -> Iterator[Row]:
    for file in files:
        missing = None
        for table in formats.read(file):
            for row in map(flatten, table.to_pylist()):
                missing = [
                    name for name in (needed if missing is None else missing) if name not in row
                ]
                yield row
        if missing:
            raise EdusieveError(
                f"{file.url} has no column `{missing[0]}`, as the benchmark's first file has. "
                "Give it a --decontaminate of its own."
            )
