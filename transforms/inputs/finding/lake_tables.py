"""Delta, Hudi and Iceberg tables are refused: their folders also hold deleted and replaced rows."""

import glob
import re

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs import download, formats, storage
from edusieve.transforms.inputs.finding.walking import Found

_TABLES = {
    "Delta": re.compile(r"(.*?)/_delta_log/.*"),
    "Hudi": re.compile(r"(.*?)/\.hoodie/.*"),
    "Iceberg": re.compile(r"(.*)/metadata/v?\d+(-[^/]*)?(\.gz)?\.metadata\.json(\.gz)?"),
}


def refuse_tables(listings: dict[str, list[Found]], chosen: set[str]) -> None:
    """Delta, Hudi and Iceberg tables' files also hold deleted and replaced rows.

    `listings` holds all that each pattern reaches, and `chosen` the URLs that are to be read.
    """
    urls, places = [], set[str]()
    for pattern, listed in listings.items():
        urls += [one.file.url for one in listed]
        indexed = [
            file.url for file, *_ in listed if file.url in chosen and formats.is_indexed(file)
        ]
        # A folder's listing shows the tables below it. One above it is the same for all its files.
        places.update(*map(_log_folders, indexed if glob.has_magic(pattern) else indexed[:1]))
    urls += [f"{place}/{name}" for place in places for name in _names_in(place)]
    for kind, mark in _TABLES.items():
        for root in sorted({match[1] for match in map(mark.fullmatch, urls) if match}):
            if any(url.startswith(f"{root}/") for url in chosen):
                raise EdusieveError(
                    f"{root} holds a table in the {kind} format, whose files also have deleted and "
                    "replaced rows. Export its current rows as plain Parquet, for instance with "
                    f'spark.read.format("{kind.lower()}").load(TABLE).write.parquet(FOLDER), '
                    "or leave it out with --exclude."
                )


def _log_folders(url: str) -> list[str]:
    """Where a table that holds this file would keep its log."""
    if "::" in url or url.startswith("http"):  # Neither can be listed from a file's URL.
        return []
    folder = re.sub(r"(/[^/=]+=[^/]*)*/[^/]*$", "", url)
    places = [f"{folder}/_delta_log", f"{folder}/.hoodie"]
    above_data = url.rpartition("/data/")[0]
    return [*places, f"{above_data}/metadata"] if above_data else places


def _names_in(folder: str) -> list[str]:
    try:
        fs, path = storage.filesystem(folder)
        found = download.retried(folder, lambda: fs.ls(path, detail=False))
    except download.RefusedError:
        raise
    except Exception:  # Mostly it is not there. Access may also end at the input's own folder.
        return []
    return [name.rstrip("/").rpartition("/")[2] for name in found]
