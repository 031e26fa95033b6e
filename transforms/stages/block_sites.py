"""The user's lists of what to drop: sites with their subdomains, and single pages."""

import codecs
import hashlib
import io
import ipaddress
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa

from edusieve.models.errors import EdusieveError, RuleError
from edusieve.models.urls import filesystem
from edusieve.transforms.duplicates.arrays import is_among
from edusieve.transforms.engine.batch import BLOCKED, INTERNAL, Pages
from edusieve.transforms.engine.stage import Stage, once_a_process
from edusieve.transforms.engine.statistics import Statistics
from edusieve.transforms.inputs import schemas, storage
from edusieve.transforms.state.entries import Entry

BLOCKED_BY = f"{INTERNAL}blocked_by"
_COMPARED = 1900  # characters of a URL. The report's examples keep no more than 2,000.
_PLAIN = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
_SITE = re.compile(r"(?:https?://|\*?\.)?([^\s/:*?#]+)(?::\d+)?/?(?:#.*)?", re.IGNORECASE)
_PAGE = re.compile(r"(?:https?://)?[^\s/:*?#]+(?::\d+)?[/?].*(?<!\*)", re.IGNORECASE)
_ADDRESS_RANGE = re.compile(r"[\d.]+/\d\d?")


@dataclass(frozen=True)
class SiteList:
    """Only a list's place and checksum travel to workers, and each process loads it once."""

    url: str
    checksum: str

    @classmethod
    def at(cls, url: str) -> Self:
        url = storage.canonical(url)
        with _reading(url):
            sites = cls(url, storage.checksum(url))
        _hashes(sites)  # A bad line stops the command before any worker starts.
        return sites

    def has(self, hashes: np.ndarray) -> np.ndarray:
        return is_among(hashes, _hashes(self))


@dataclass(frozen=True)
class BlockSites(Stage):
    """A line is known by its hash, so that an output can remember it and not name the site."""

    lists: tuple[SiteList, ...]
    reasons = {BLOCKED: "On a block list"}
    columns = {BLOCKED_BY: pa.uint64()}
    reads_text = False

    @classmethod
    def of(cls, urls: Sequence[str]) -> Self:
        return cls(tuple(map(SiteList.at, urls)))

    def __call__(self, pages: Pages) -> None:
        if not pages.has("url"):
            raise no_url()
        lines = self.lines(schemas.as_text(pages.select(self.reads)["url"]).to_pylist())
        pages.set(BLOCKED_BY, lines)
        pages.drop(np.where(lines != 0, BLOCKED, ""))

    def reads(self, column: str) -> bool:
        return column == "url"

    def fingerprint(self, entry: Entry) -> str:
        return self.checksum

    @property
    def checksums(self) -> list[str]:
        return sorted({one.checksum for one in self.lists})

    @property
    def checksum(self) -> str:
        return storage.digest(self.checksums) if self.lists else ""

    def lines(self, urls: Sequence[str | None]) -> np.ndarray:
        """For each URL the hash of a line that blocks it, or 0."""
        names = [_names_of(url) for url in urls]
        hashes = np.frombuffer(b"".join(_hash(name) for own in names for name in own), np.uint64)
        listed = self._listed(hashes)
        lines = np.zeros(len(urls), np.uint64)
        lines[np.repeat(np.arange(len(urls)), list(map(len, names)))[listed]] = hashes[listed]
        return lines

    def has(self, lines: Sequence[int]) -> bool:
        """Whether all of these are on the lists."""
        return bool(self._listed(np.array(lines, np.uint64)).all())

    def erase(self, statistics: Statistics) -> None:
        """Take out the examples that show a blocked page, and the names of blocked sites."""
        for pages in statistics.excerpts.values():
            pages[:] = compress(pages, self.lines([page.source for page in pages]) == 0)
        sites = list(statistics.counts["sites"])
        for site in compress(sites, self.lines(sites)):
            del statistics.counts["sites"][site], statistics.counts["sites_listed"][site]

    def erase_copies(self, shown: dict[str, list[dict[str, Any]]]) -> None:
        """The same for what a report shows of duplicates. A page's id may be its URL."""
        pairs, groups = shown["pairs"], shown["largest_groups"]
        pairs[:] = [one for one in pairs if "urls" in one and not self.lines(one["urls"]).any()]
        groups[:] = compress(groups, self.lines([group["id"] for group in groups]) == 0)

    def _listed(self, hashes: np.ndarray) -> np.ndarray:
        return np.any([np.zeros(len(hashes), bool), *(one.has(hashes) for one in self.lists)], 0)


def no_url() -> RuleError:
    return RuleError(
        "has no `url` column, so --block-sites cannot judge its pages. "
        "Add one, or leave the file out with --forget."
    )


def _names_of(url: str | None) -> list[str]:
    """What a list may call a page: its address, a domain above it, or its host after `www.`"""
    url = (url or "").strip()
    try:
        parts = urlsplit(url if re.match(r"[\w+.-]+://", url) else f"//{url.lstrip('/')}")
        host = _ascii(parts.hostname or "")
    except ValueError:
        return []
    page = f"{host.removeprefix('www.')}{parts.path.rstrip('/')}?{parts.query}"
    labels = host.split(".")[-127:]  # No domain name has more.
    sites = [".".join(labels[start:]) for start in range(len(labels))]
    return [unquote(page[:_COMPARED]), *sites, f"www.{host}"]


def _ascii(host: str) -> str:
    if not host.isascii():
        with suppress(UnicodeError):
            host = host.encode("idna").decode()
    return host.rstrip(".")


def _hash(site: str) -> bytes:
    return hashlib.blake2b(site.encode(errors="replace"), digest_size=8).digest()


@once_a_process
def _hashes(sites: SiteList) -> np.ndarray:
    """Sorted, at 8 bytes a site where a set of strings takes 100."""
    found = bytearray()
    is_blank = True
    fs, path = filesystem(sites.url)
    with _reading(sites.url), fs.open(path, "rb", compression="infer") as raw:
        stream = io.BufferedReader(raw)
        is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        lines = io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8-sig")
        for number, line in enumerate(lines, 1):
            site = line.strip()
            is_blank = is_blank and not site
            if _PLAIN.fullmatch(site):
                found += _hash(site)
            else:
                found += b"".join(map(_hash, _names_on(site, number)))
        if is_blank:  # It may be what a failed copy left, and would bring every page back.
            raise ValueError("it is empty. If it is meant to block nothing, put a # comment in it")
        if storage.checksum(sites.url) != sites.checksum:
            raise EdusieveError(f"{sites.url} changed after launch. Start the run again.")
    return np.sort(np.frombuffer(found, np.uint64))


def _names_on(line: str, number: int) -> Iterator[str]:
    words = re.sub(r"(^|\s)#.*", "", line.lstrip("\ufeff")).split()
    if len(words) > 1:
        try:
            ipaddress.ip_address(words.pop(0))  # A hosts file.
        except ValueError:
            words = [line]
    for word in words:
        site = _SITE.fullmatch(word)
        if site and _PLAIN.fullmatch(host := _ascii(site[1].lower())):
            yield host
            continue
        is_page = _PAGE.fullmatch(word) and not _ADDRESS_RANGE.fullmatch(word)
        names = _names_of(word) if is_page else []
        if not (names and _PLAIN.fullmatch(names[1])):
            raise ValueError(
                f"line {number}, {line[:80]!r}, is not a site such as example.com, or a page's URL"
            )
        yield names[0]


def _reading(url: str) -> AbstractContextManager[None]:
    advice = "Give --block-sites a text file with one site or URL a line."
    return storage.explained(f"Cannot use {url}", advice)
