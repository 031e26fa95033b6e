"""A few dropped pages beside their survivors, for the report."""

import re
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import accumulate
from typing import Any

from edusieve.transforms.duplicates.matching.findings import PAIRS, Match
from edusieve.transforms.engine.phase import FILE_ERRORS
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.state.entries import Entry, Status
from edusieve.transforms.state.ledger import Ledger

_SHOWN = 10_000  # characters of each page
_WORD = re.compile(r"\w{1,20}\s*|\S\s*|\s+")


def quote(
    matches: list[Match], earlier: list[dict[str, Any]], ledger: Ledger, text_column: str
) -> list[dict[str, Any]]:
    """Only this run's new files are read. Earlier pairs fill up, while their files are held."""
    held = ledger.having(Status.ACCEPTED, Status.TAKEN)
    files = {entry.url: entry for entry in sorted(held, key=lambda entry: entry.listed)}
    pairs: list[dict[str, Any]] = []
    for match in matches:
        if not {match["file"], match["matched_file"]} <= files.keys():
            continue
        ours, theirs = files[match["file"]], files[match["matched_file"]]
        with suppress(*FILE_ERRORS):  # Scoring reports it.
            text, url = _read(ours, match["row"], text_column)
            other, other_url = _read(theirs, match["matched_row"], text_column)
            pairs.append(
                match
                | {
                    "keys": [ours.key, theirs.key],
                    "urls": [url, other_url],
                    "characters": [len(text), len(other)],
                    "texts": _compared(text, other),
                }
            )
    keys, shown = {entry.key for entry in held}, {pair["keys"][0] for pair in pairs}
    pairs += [one for one in earlier if set(one["keys"]) <= keys and one["keys"][0] not in shown]
    return pairs[:PAIRS]


def _read(entry: Entry, row: int, text_column: str) -> tuple[str, str | None]:
    """A page's text and its URL."""
    columns, types = [text_column, "url"], schemas.decode(entry.columns)
    [table] = formats.read(entry.file, start=row, stop=row + 1, columns=columns, types=types)
    [text] = formats.texts(entry.file, table, text_column)
    return text or "", schemas.as_text(table["url"])[0].as_py()


def _compared(ours: str, theirs: str) -> list[list[str]]:
    """The start of each text, in pieces that are by turns the same in both and different."""
    # More is compared than is shown, or what one text has later would look missing from it.
    words = [_WORD.findall(text[: 2 * _SHOWN]) for text in (ours, theirs)]
    runs = SequenceMatcher(None, words[0], words[1]).get_opcodes()
    if runs and runs[0][0] != "equal":
        runs.insert(0, ("equal", 0, 0, 0, 0))
    return [
        _start_of(["".join(words[0][start:stop]) for _, start, stop, _, _ in runs]),
        _start_of(["".join(words[1][start:stop]) for _, _, _, start, stop in runs]),
    ]


def _start_of(pieces: list[str]) -> list[str]:
    starts = accumulate(map(len, pieces), initial=0)
    return [one[: _SHOWN - at] for one, at in zip(pieces, starts, strict=False) if at < _SHOWN]
