"""Delta, Hudi and Iceberg tables are refused: their folders also hold deleted and replaced rows."""

import glob
import re
from collections.abc import Iterable

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs import formats, retries, storage
from edusieve.transforms.inputs.finding.walking import Found

_MARKS = {
    "Delta": re.compile(r"(.*?)/_delta_log/.*"),
    "Hudi": re.compile(r"(.*?)/\.hoodie/.*"),
    "Iceberg": re.compile(r"(.*)/metadata/v?\d+(-[^/]*)?(\.gz)?\.metadata\.json(\.gz)?"),
}


class LakeTables:
    def __init__(self) -> None:
        self._roots: dict[str, str] = {}
        self._looked_in: set[str] = set()

    def refuse(self, pattern: str, listed: list[Found], chosen: list[Found]) -> None:
        """Raises if a file that was chosen from this pattern's listing lies in a table."""
        self._note(one.file.url for one in listed)
        indexed = [one.file.url for one in chosen if formats.is_indexed(one.file)]
        # A folder's listing shows the tables below it. One above it is the same for all its files.
        for url in indexed if glob.has_magic(pattern) else indexed[:1]:
            self._look_around(url)
        for root, kind in self._roots.items():
            if any(one.file.url.startswith(f"{root}/") for one in chosen):
                raise EdusieveError(
                    f"{root} holds a table in the {kind} format, whose files also have deleted and "
                    "replaced rows. Export its current rows as plain Parquet, for instance with "
                    f'spark.read.format("{kind.lower()}").load(TABLE).write.parquet(FOLDER), '
                    "or leave it out with --exclude."
                )

    def _note(self, urls: Iterable[str]) -> None:
        for url in urls:
            for kind, mark in _MARKS.items():
                if match := mark.fullmatch(url):
                    self._roots[match[1]] = kind

    def _look_around(self, url: str) -> None:
        """For a file that was reached without listing its table's own folder."""
        if "::" in url or url.startswith("http"):  # Neither can be listed from a file's URL.
            return
        folder = re.sub(r"(/[^/=]+=[^/]*)*/[^/]*$", "", url)
        above_data = url.rpartition("/data/")[0]
        places = [f"{folder}/_delta_log", f"{folder}/.hoodie"]
        for place in places + ([f"{above_data}/metadata"] if above_data else []):
            if place not in self._looked_in:
                self._looked_in.add(place)
                self._note(f"{place}/{name}" for name in _names_in(place))


def _names_in(folder: str) -> list[str]:
    try:
        fs, path = storage.filesystem(folder)
        found = retries.retried(folder, lambda: fs.ls(path, detail=False))
    except retries.UnreachableError:
        raise
    except Exception:  # Mostly it is not there. Access may also end at the input's own folder.
        return []
    return [name.rstrip("/").rpartition("/")[2] for name in found]
