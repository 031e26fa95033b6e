"""Tell the files that may hold pages from those that are known not to, or must not be read."""

import glob
import json
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import cache

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs import download, formats, storage
from edusieve.transforms.inputs.finding import globs
from edusieve.transforms.inputs.finding.walking import Found, fixed_part
from edusieve.transforms.inputs.formats.base import InputFile, open_file
from edusieve.transforms.inputs.storage import CLAIM, Folder

# Why, and a pattern for the whole name.
_NAMES = {
    "a marker": r"_success|_(committed|started)_[^.]*|_(common_)?metadata|.*_\$folder\$|.*\.lock",
    "a checksum or an index": r".*\.(crc|md5|sha\d*|idx|index|cdxj?|paths(\.gz)?)"
    r"|((md5|sha\d*)sums?|checksums?)(\.txt)?|.*\.index\.json|cdx-\d+\.gz",
    "documentation": r"(readme|licen[cs]e|notice|changelog|citation|copying|authors|datasheet)"
    r"(\.(txt|rst)|.*\.md)?|(?-i:[A-Z_]+)\.md|(index|report)\.html?"
    r"|.*\.(png|jpe?g|gif|svg|cff|bib)",
    "code or settings": r".*\.(py|sh|ipynb|slurm|sbatch|ya?ml|toml|ini|cfg|dvc)|(make|docker)file"
    r"|requirements\.txt|dataset_(infos?|dict)\.json",
    "a log": r".*\.log|(nohup|slurm-[\d_]+)\.(out|err)",
    "a cache": r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow|\._.*|thumbs\.db",
}
_TOOL_FOLDER = re.compile(
    r"(?:^|/)(_(temporary|state|scores|spark_metadata)|__(MACOSX|pycache__)|\.(git|hg|svn|dvc|zfs)"
    r"|\.(cache|venv|ipynb_checkpoints|snapshots?|(Trash|spark-staging|hive-staging)[^/]*))/"
)
_DATATROVE = re.compile(
    r"(.*)/(executor\.(json|pik)|(stats|ranks_to_run|stats/\d+)\.json|completions/\d+|slurm_logs/.*)"
)
_DUPLICATES = re.compile(r"(^|/)duplicates/[0-9a-f]{20}-[0-9a-f]{20}\.parquet$")
_BESIDE_SHARDS = {
    "dropped": "pages that edusieve dropped",
    "contaminated": "edusieve's table of pages that hold a benchmark's item",
    "prefilter": "the prefilter that edusieve learnt",
}
# Tools write these beside their data, and people also keep pages under such names.
_DOUBTFUL = re.compile(r"_?(manifest|metadata|state|stats|config|schema)\.json", re.IGNORECASE)
_DOUBTFUL_BYTES = 16 << 20
# By format, a file in a table's log. The first group is the table's folder.
_TABLES = {
    "Delta": re.compile(r"(.*?)/_delta_log/.*"),
    "Hudi": re.compile(r"(.*?)/\.hoodie/.*"),
    "Iceberg": re.compile(r"(.*)/metadata/v?\d+(-[^/]*)?(\.gz)?\.metadata\.json(\.gz)?"),
}


def sort_out(
    listed: list[Found], pattern: str, exclude: Sequence[str], text_column: str
) -> tuple[list[Found], dict[str, str]]:
    """The files to read, and why each other file or folder is left out."""
    side = _SideFiles(listed, text_column)
    outputs = side.outputs(pattern)
    chosen, left_out = [], {}
    for one in listed:
        file, below, _ = one
        if output := next(filter(file.url.startswith, outputs), None):
            left_out[output] = "an output of edusieve"
        elif globs.matches(file.url, below or file.name, exclude):
            left_out[file.url] = "excluded"
        elif folder := _TOOL_FOLDER.search(below):
            left_out[file.url.removesuffix(below[folder.end() :])] = "a tool's folder"
        elif below and (why := side.why(file, below)):
            left_out[file.url] = why
        else:
            chosen.append(one)
    return chosen, left_out


class _SideFiles:
    """Judges the files of one listing, since some are known only by their neighbours."""

    def __init__(self, listed: list[Found], text_column: str) -> None:
        self._listed = listed
        urls = [one.file.url for one in listed]
        self._datatrove = {url.rpartition("/")[0] for url in urls if url.endswith("/executor.json")}
        self._dolma = {url.rpartition("/documents/")[0] for url in urls if "/documents/" in url}
        self._is_output = cache(lambda url: Folder(url).read(CLAIM))
        self._text = re.compile(re.escape(json.dumps(text_column)).encode() + rb'\s*:\s*"')

    def outputs(self, pattern: str) -> list[str]:
        """Other runs' outputs below the input, unless the pattern asks for their shards."""
        if glob.has_magic(pattern) and "/data/" in pattern[len(fixed_part(pattern)) :]:
            return []
        roots = {
            file.url.rsplit("/", depth)[0]
            for file, below, _ in self._listed
            for shape, depth in ((f"*/{CLAIM}", 2), ("*/data/*/*.parquet", 3))
            if fnmatch(below, shape)
        }
        return [f"{root}/" for root in roots if self._is_output(root)]

    def why(self, file: InputFile, below: str) -> str | None:
        """Why a file at this path below the input is not data, or None if it may be."""
        *folders, name = below.split("/")
        for why, pattern in _NAMES.items():
            if re.fullmatch(pattern, name, re.IGNORECASE):
                return why
        logs = _DATATROVE.fullmatch(file.url)
        if logs and (logs[1] in self._datatrove or logs[1].endswith("/logs")):
            return "datatrove's log"
        if "attributes" in folders and file.url.rpartition("/attributes/")[0] in self._dolma:
            return "Dolma's attributes"
        if _DUPLICATES.search(below):
            return "edusieve's table of duplicates"
        for folder, why in _BESIDE_SHARDS.items():
            if folder in folders and self._is_output(file.url.rpartition(f"/{folder}/")[0]):
                return why
        is_data = "." in name.lstrip(".") and formats.is_readable(file, labels=True)
        if is_hidden(below) and (not is_data or name.endswith(".json")):
            return "hidden"
        if not file.size and not is_data:
            return "empty"
        if _DOUBTFUL.fullmatch(name) and not self._holds_pages(file):
            return "a description of the data"
        return None

    def _holds_pages(self, file: InputFile) -> bool:
        """A description is one JSON object, with no text in it."""
        if file.size > _DOUBTFUL_BYTES:
            return True
        with open_file(file) as source:
            content = source.read()
        try:
            is_one_object = isinstance(json.loads(content or "{}"), dict)
        except (ValueError, RecursionError):
            return True
        return not is_one_object or bool(self._text.search(content))


def is_hidden(below: str) -> bool:
    return any(part.startswith(".") for part in below.split("/"))


def refuse_tables(listings: dict[str, list[Found]], chosen: set[str]) -> None:
    """Delta, Hudi and Iceberg tables' files also hold deleted and replaced rows.

    `listings` holds all that each pattern reaches, and `chosen` the URLs that are to be read.
    """
    urls = [one.file.url for listed in listings.values() for one in listed]
    places: set[str] = set()
    for pattern, listed in listings.items():
        files = [one.file for one in listed if one.file.url in chosen]
        indexed = [file.url for file in files if formats.is_indexed(file)]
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
