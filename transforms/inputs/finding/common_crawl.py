"""Common Crawl publishes each page three times: in a WARC file, a WET file and a WAT file."""

import re
from collections.abc import Sequence

from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.finding.walking import Found
from edusieve.transforms.inputs.formats.base import COMPRESSED, InputFile

_UNIQUE_NAME = re.compile(r"CC-MAIN-\d{14}-.*\d{5}.*")
_WAT = re.compile(rf".*\.wat{COMPRESSED}", re.IGNORECASE)
_NO_PAGES = {
    "robotstxt": "Common Crawl's robots.txt files",
    "crawldiagnostics": "Common Crawl's failed requests",
}


def origin(file: InputFile) -> str | None:
    """Equal for a WARC file and the WET file that was made from it. None for other formats."""
    if not (formats.is_raw(file) or formats.is_wet(file)):
        return None
    stem = formats.stem(file)
    segment = re.sub(r"/(warc|wet)$", "", file.url.rpartition("/")[0])
    return stem if _UNIQUE_NAME.fullmatch(stem) else f"{segment}/{stem}"


def companions(listed: Sequence[Found], raw: bool) -> dict[str, str]:
    """Why to leave out each file that holds no pages, or the same pages as another that is listed.

    A command that reads `raw` crawls takes the WARC file, and any other takes the WET file.
    """
    folders = {one.file.url.rpartition("/")[0] for one in listed}
    left_out = {}
    for file, below, _ in listed:
        segment, _, kind = file.url.rpartition("/")[0].rpartition("/")
        beside_warc = f"{segment}/warc" in folders
        in_segment = beside_warc or f"{segment}/wet" in folders or f"{kind}/" in below
        if _WAT.fullmatch(file.name):
            left_out[file.url] = "Common Crawl's metadata"
        elif kind in _NO_PAGES and in_segment and formats.is_raw(file):
            left_out[file.url] = _NO_PAGES[kind]
        elif raw and kind == "wet" and beside_warc and not _UNIQUE_NAME.fullmatch(file.name):
            left_out[file.url] = "the text of the WARC files beside it"  # Its name tells no more.
    files = [one.file for one in listed if one.file.url not in left_out and origin(one.file)]
    taken = {origin(file): file for file in files if formats.is_raw(file) == raw}
    for file in files:
        if formats.is_raw(file) != raw and origin(file) in taken:
            left_out[file.url] = f"the same pages as {taken[origin(file)].name}"
    return left_out
