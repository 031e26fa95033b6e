"""The files that a `*.paths.gz` list names, such as the one that makes up a Common Crawl dump."""

import gzip
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, zip_longest
from typing import TypeVar

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs import download, formats, storage
from edusieve.transforms.inputs.download import COMMON_CRAWL
from edusieve.transforms.inputs.finding.walking import Found, walk
from edusieve.transforms.inputs.formats.base import BY_NAME, InputFile

T = TypeVar("T")

_IN_A_CRAWL = re.compile(r"(?:(.*)/)?(crawl-data/[^/]+/.+)")
_ARC_CRAWLS = ("CC-MAIN-2008-2009", "CC-MAIN-2009-2010", "CC-MAIN-2012")
_ARC = "holds ARC files, which edusieve cannot read. Choose a crawl from 2013 on."


class UnreachableListError(EdusieveError):
    """Its server gives no answer."""


def is_list(pattern: str) -> bool:
    return pattern.lower().endswith(".paths.gz")


def list_of(crawl: str, root: str | None) -> str:
    """Where a crawl's list of WARC files lies."""
    if crawl in _ARC_CRAWLS:
        raise EdusieveError(f"{crawl} {_ARC}")
    if not re.fullmatch(r"\w[\w.-]*" if root else r"CC-MAIN-20\d\d-\d\d", crawl):
        raise EdusieveError(f"--crawl takes a name such as CC-MAIN-2024-10, not {crawl}.")
    return f"{storage.canonical(root or COMMON_CRAWL)}/crawl-data/{crawl}/warc.paths.gz"


def expand(lists: Sequence[str], root: str | None, sample: int | None) -> dict[str, list[Found]]:
    """For each list its files, or as many as make `sample` in all."""
    urls = {one: _urls(storage.canonical(one), root) for one in lists}
    if sample:
        by_turns = chain.from_iterable(zip_longest(*map(evenly_spread, urls.values())))
        taken = set(islice(filter(None, by_turns), sample))
        urls = {one: [url for url in named if url in taken] for one, named in urls.items()}
    return {one: _files(named) for one, named in urls.items()}


def evenly_spread(items: Sequence[T]) -> list[T]:
    """In an order whose every start lies evenly among them: 0, 1/2, 1/4, 3/4, 1/8 and so on."""
    bits = len(items).bit_length()
    fractions = (int(f"{number:0{bits}b}"[::-1], 2) for number in range(1 << bits))
    places = dict.fromkeys(fraction * len(items) >> bits for fraction in fractions)
    return [items[place] for place in places] if items else []


def _files(urls: list[str]) -> list[Found]:
    by_name = {url: found for url in urls if (found := _by_name(url))}
    with ThreadPoolExecutor(16) as threads:
        others = threads.map(_look_up, [url for url in urls if url not in by_name])
        return [*by_name.values(), *chain.from_iterable(others)]


def _by_name(url: str) -> Found | None:
    """A crawl's files never change, so nothing is asked about them, and any mirror will do."""
    if not (path := _IN_A_CRAWL.fullmatch(url)):
        return None
    file = InputFile(url, 0, BY_NAME, path[2])
    return Found(file, path[2], path[2]) if formats.is_raw(file) else None


def _look_up(url: str) -> list[Found]:
    advice = "Check that it is there, and your access."
    with storage.explained(f"A list names {url}, which cannot be used", advice):
        return walk(url)


def _urls(url: str, root: str | None) -> list[str]:
    lines = list(dict.fromkeys(filter(None, map(str.strip, _read(url).splitlines()))))
    if not lines or lines[0].endswith(".arc.gz"):
        raise EdusieveError(f"{url} {_ARC if lines else 'names no file. Check the list.'}")
    folder = url.rpartition("/")[0]
    if root:
        root = storage.canonical(root)
    elif mirror := _IN_A_CRAWL.fullmatch(url):
        root = mirror[1]
    else:
        root = folder if os.path.isdir(f"{folder}/crawl-data") else COMMON_CRAWL
    return [_url_of(line, root if line.startswith("crawl-data/") else folder) for line in lines]


def _url_of(line: str, folder: str) -> str:
    storage.refuse_credentials(line)
    return line if "://" in line or line.startswith("/") else f"{folder}/{line}"


def _read(url: str) -> str:
    with storage.explained(f"Cannot read {url}", "Check the list and your access."):
        try:
            with download.Download(url, may_be_wrong=True) as stream:
                return gzip.decompress(stream.readall()).decode("utf-8-sig")
        except download.RefusedError as refusal:
            raise UnreachableListError(f"{refusal}. Check the URL and your access.") from None
        except FileNotFoundError:
            raise EdusieveError(
                f"There is no {url}. Check the crawl's name, such as CC-MAIN-2024-10, and any "
                "--crawl-root, which is the folder above crawl-data/."
            ) from None
