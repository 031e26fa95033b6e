"""C4's edits: no citation marks, and no lines that are scraps or notices."""

import re

from edusieve.transforms.stages.cleaning.notation import MARK, Prose

_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)\]")
# A number in brackets right after a word may be an index, and after a space a list or a reference.
_SURE_CITATION = re.compile(r"\[(?:edit|citation needed|(?<=[.,;!?\"\u201d]\[)\d+(?:\]\[\d+)*)\]")
_ON_COOKIES = ("cookie policy", "uses cookies", "use cookies", "use of cookies")
_ASKS_FOR_SCRIPTS = re.compile(r"enabl|disabl|turn o|requires javascript|javascript is required")
_MIN_LINE_WORDS = 3
_MAX_WORD_CHARS = 1000
_MAX_NOTICE_CHARS = 300


def fineweb(lines: list[str], *, spaced: bool) -> list[str]:
    lines = [_CITATION.sub("", line) for line in without_scraps(lines, spaced=spaced)]
    return [one for one in lines if not (_is_policy(one.lower()) or "javascript" in one.lower())]


def standard(prose: Prose, *, spaced: bool) -> list[str]:
    """A line with code or maths stays. On such a page, so does a short one before a full one."""
    kept = []
    next_is_full = False
    for line in filter(None, map(str.strip, reversed(prose.lines))):
        is_full = MARK in line or not (_is_scrap(line, spaced) or _is_notice(line))
        if is_full or (next_is_full and prose.kinds and not _is_notice(line)):
            kept.append(_SURE_CITATION.sub("", line) if "[" in line else line)
        next_is_full = is_full
    return kept[::-1]


def without_scraps(lines: list[str], *, spaced: bool) -> list[str]:
    return [line for line in map(str.strip, lines) if not _is_scrap(line, spaced)]


def _is_scrap(line: str, spaced: bool) -> bool:
    if len(line.split(maxsplit=_MIN_LINE_WORDS) if spaced else line) < _MIN_LINE_WORDS:
        return True
    return spaced and len(line) > _MAX_WORD_CHARS and max(map(len, line.split())) > _MAX_WORD_CHARS


def _is_notice(line: str) -> bool:
    """A lesson may be about JavaScript, and a long paragraph about cookies."""
    if len(line) > _MAX_NOTICE_CHARS:
        return False
    line = line.lower()
    return _is_policy(line) or ("javascript" in line and bool(_ASKS_FOR_SCRIPTS.search(line)))


def _is_policy(line: str) -> bool:
    is_about_cookies = "cookie" in line and any(map(line.__contains__, _ON_COOKIES))
    return is_about_cookies or "terms of use" in line or "privacy policy" in line
