"""Turn `--input` patterns into a sorted list of distinct files."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs import formats, storage
from edusieve.transforms.inputs.finding import common_crawl, globs, path_lists, side_files
from edusieve.transforms.inputs.finding.walking import Found, absolute, walk
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.inputs.storage import size_and_stamp

__all__ = ["absolute", "list_inputs", "size_and_stamp", "unchanged"]

log = logging.getLogger(__name__)

_MOST_NAMED = 5


def list_inputs(
    patterns: Sequence[str],
    *,
    exclude: Sequence[str] = (),
    output: str | None = None,
    labels: bool = False,
    raw: bool = False,
    may_be_empty: Container[str] = (),
    text_column: str = "text",
    left_out: Callable[[str, str], object] = lambda url, why: None,
    crawl_root: str | None = None,
    sample: int | None = None,
) -> list[InputFile]:
    """Every file that the patterns name, once. `labels` admits CSV, and `raw` WARC.

    A file is returned, passed to `left_out` with the reason, or refused by name.
    `crawl_root` and `sample` apply to the patterns that are lists of paths.
    """
    roots = [globs.root(pattern) for pattern in patterns]
    exclude = [globs.resolve(pattern, roots) for pattern in exclude]
    lists = path_lists.expand(list(filter(path_lists.is_list, patterns)), crawl_root, sample)
    listings: dict[str, list[Found]] = {}
    found: list[Found] = []
    reasons: dict[str, str] = {}  # why a file or a folder is left out
    for pattern in dict.fromkeys(patterns):
        storage.refuse_credentials(pattern)
        if pattern in lists:
            for one in lists[pattern]:
                if globs.matches(one.file.url, one.file.relative, exclude):
                    reasons[one.file.url] = "excluded"
                else:
                    found.append(one)
            continue
        with storage.explained(f"Cannot list {pattern}", "Check the path and your access."):
            listings[pattern] = _listing(pattern, output, pattern in may_be_empty)
            chosen, others = side_files.sort_out(listings[pattern], pattern, exclude, text_column)
        found += chosen
        reasons |= others
        if not chosen and pattern not in may_be_empty:
            raise EdusieveError(
                f"No input files in {pattern}. Check the path and --exclude. "
                f"edusieve reads {formats.names(labels, raw)}."
            )
        if not chosen:
            log.info("No input files are left in %s.", pattern)
    side_files.refuse_tables(listings, {one.file.url for one in found})
    companions = common_crawl.companions(found, raw)
    reasons |= companions
    # With nothing else to read, the refusal says more than an empty run would.
    found = [one for one in found if one.file.url not in companions] or found
    _refuse_unreadable(found, labels, raw)
    files: dict[object, InputFile] = {}  # A file that was reached in two ways gets the first URL.
    for file, _, identity in sorted(found, key=lambda one: one.file.url):
        files.setdefault(identity, file)
    for url in sorted(reasons.keys() - {file.url for file in files.values()}):
        left_out(_printable(url), reasons[url])
    return sorted(_told_apart(files.values()), key=lambda file: file.url)


def unchanged(file: InputFile) -> bool:
    """Whether the file is still the one that was listed, as far as its store can tell."""
    if file.is_named:
        return True
    try:
        if storage.is_local(file.url):
            return size_and_stamp(file.url)[1] == file.stamp
        info = storage.info(file.url)
    except FileNotFoundError:
        return False
    return storage.stamp(info) == file.stamp if storage.version(info) else info["size"] == file.size


def _listing(pattern: str, output: str | None, may_be_empty: bool) -> list[Found]:
    try:
        listed = walk(pattern)
    except FileNotFoundError:
        # On a store, an emptied folder is gone. On a disk, a missing one may be unmounted.
        if may_be_empty and not storage.is_local(pattern):
            return []
        raise
    return [one for one in listed if not (output and one.file.url.startswith(f"{output}/"))]


def _refuse_unreadable(chosen: list[Found], labels: bool, raw: bool) -> None:
    for file, below, _ in chosen:
        if file.url != _printable(file.url):
            raise EdusieveError(f"The name of {_printable(file.url)} is not UTF-8. Rename it.")
        if formats.is_raw(file) and not raw:
            raise EdusieveError(
                f"{file.url} is a raw crawl. Turn it into pages with `edusieve prepare` first, "
                "or leave it out with --exclude."
            )
        if side_files.is_hidden(below):
            raise EdusieveError(
                f"{file.url} is hidden, yet looks like data. Give it a name with no leading dot, "
                "or leave it out with --exclude."
            )
    if urls := [one.file.url for one in chosen if not formats.is_readable(one.file, labels)]:
        more = f" and {len(urls) - _MOST_NAMED:,} more" if urls[_MOST_NAMED:] else ""
        raise EdusieveError(
            f"Cannot read {', '.join(urls[:_MOST_NAMED])}{more}: edusieve reads "
            f"{formats.names(labels, raw)}, and knows them by their endings. "
            "Rename or convert what holds pages, and leave the rest out with --exclude."
        )


def _told_apart(files: Iterable[InputFile]) -> Iterator[InputFile]:
    """Files at the same path below different inputs get the folders in which they differ."""
    alike = defaultdict(list)
    for file in files:
        alike[file.relative].append(file)
    for group in alike.values():
        if len(group) == 1:
            yield group[0]
            continue
        shared = os.path.commonpath([f"/{file.url}" for file in group])
        for file in group:
            longer = os.path.relpath(f"/{file.url}", shared)
            yield replace(file, below=longer) if longer.endswith(file.relative) else file


def _printable(url: str) -> str:
    return url.encode(errors="replace").decode()
