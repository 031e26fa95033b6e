"""For the report: the survivors for which the most pages were dropped, and matches to show."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edusieve.transforms.duplicates.plan import Plan
from edusieve.transforms.engine.phase import FILE_ERRORS
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.state.entries import Entry, Status
from edusieve.transforms.state.ledger import Ledger

Group = dict[str, Any]
Match = dict[str, Any]
_PAIRS = 4
_GROUPS = 10
_CHARACTERS = 10_000  # that are shown of each page
_WORD = re.compile(r"\w{1,20}\s*|\S\s*|\s+")
# A near match shows more than an exact one, and an early row is quick to read.
_EXAMPLE_ORDER = ("exact", "row", "file")
_SURVIVOR = ["file", "row", "id"]


class Summary(NamedTuple):
    largest: list[Group]
    orphans: Counter[str]


def summary(plan: Plan, part: int) -> Summary:
    return Summary(largest(plan, part), orphans(plan, part))


def send_sizes(plan: Plan, part: int, matches: pa.Table) -> None:
    survivors = pa.table({name: matches[f"matched_{name}"] for name in _SURVIVOR})
    sizes = survivors.group_by(_SURVIVOR, use_threads=False).aggregate([([], "count_all")])
    plan.exchange.send("sizes", part, sizes, sizes["row"])


def largest(plan: Plan, part: int) -> list[Group]:
    sizes = plan.exchange.receive("sizes", part)
    sizes = sizes.group_by(_SURVIVOR, use_threads=False).aggregate([("count_all", "sum")])
    sizes = sizes.rename_columns({"count_all_sum": "copies"})
    order = [("copies", "descending"), ("file", "ascending"), ("row", "ascending")]
    return list(sizes.sort_by(order)[:_GROUPS].to_pylist())


def send_texts(plan: Plan, part: int, texts: np.ndarray) -> None:
    """The texts that the part has, and those that its absent files' pages were dropped for."""
    if not plan.has_absent:
        return
    tables = [pa.table({"text": texts, "wanted_by": pa.nulls(len(texts), pa.string())})]
    for span in plan.parts[part]:
        if not span.source.present:
            verdicts = plan.saved.verdicts(plan.earlier_digest(span))
            wanted = verdicts["survivor_text"].filter(verdicts["dropped"])
            files = pa.repeat(span.source.url, len(wanted))
            tables.append(pa.table({"text": wanted, "wanted_by": files}))
    table = pa.concat_tables(tables)
    plan.exchange.send("texts-left", part, table, table["text"])


def orphans(plan: Plan, part: int) -> Counter[str]:
    """For each absent file, how many of its pages were dropped for a survivor that is now gone."""
    if not plan.has_absent:
        return Counter()
    table = plan.exchange.receive("texts-left", part)
    left = table["text"].filter(table["wanted_by"].is_null())
    return Counter(table["wanted_by"].filter(pc.invert(pc.is_in(table["text"], left))).to_pylist())


def top(groups: Iterable[Group]) -> list[Group]:
    """Of what `largest` found in all parts."""
    return sorted(groups, key=lambda g: (-g["copies"], g["file"], g["row"]))[:_GROUPS]


def examples(plan: Plan, matches: pa.Table) -> list[Match]:
    """Matches whose two pages are both in the files that this run reads anyway."""
    fresh = pa.array({span.source.url for span in plan.spans if span.source.fresh}, pa.string())
    for side in ("file", "matched_file"):
        matches = matches.filter(pc.is_in(matches[side], fresh))
    order = pc.sort_indices(matches, [(name, "ascending") for name in _EXAMPLE_ORDER])
    return list(matches.take(order[:_PAIRS]).to_pylist())


def quote(
    matches: list[Match], earlier: list[dict[str, Any]], ledger: Ledger, text_column: str
) -> list[dict[str, Any]]:
    """The best of all parts' `examples`, each with its two pages side by side.

    Only this run's new files are read. Earlier pairs fill up, while their files are held.
    """
    held = ledger.having(Status.ACCEPTED, Status.TAKEN)
    # A match names its files by their paths, at which the output may hold an earlier file too.
    versions = Counter(entry.url for entry in held)
    files = {entry.url: entry for entry in held if versions[entry.url] == 1}
    pairs: list[dict[str, Any]] = []
    for match in sorted(matches, key=itemgetter(*_EXAMPLE_ORDER))[:_PAIRS]:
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
    keys = {entry.key for entry in held}
    shown = {pair["keys"][0] for pair in pairs}
    pairs += [one for one in earlier if set(one["keys"]) <= keys and one["keys"][0] not in shown]
    return pairs[:_PAIRS]


def _read(entry: Entry, row: int, text_column: str) -> tuple[str, str | None]:
    """A page's text and its URL."""
    columns = [text_column, "url"]
    types = schemas.decode(entry.columns)
    [table] = formats.read(entry.file, start=row, stop=row + 1, columns=columns, types=types)
    [text] = formats.texts(entry.file, table, text_column)
    return text or "", schemas.as_text(table["url"])[0].as_py()


def _compared(ours: str, theirs: str) -> list[list[str]]:
    """The start of each text, in pieces that are by turns the same in both and different."""
    # More is compared than is shown, or what one text has later would look missing from it.
    words = [_WORD.findall(text[: 2 * _CHARACTERS]) for text in (ours, theirs)]
    runs = SequenceMatcher(None, words[0], words[1]).get_opcodes()
    if runs and runs[0][0] != "equal":
        runs.insert(0, ("equal", 0, 0, 0, 0))
    return [
        _start_of(["".join(words[0][start:stop]) for _, start, stop, _, _ in runs]),
        _start_of(["".join(words[1][start:stop]) for _, _, _, start, stop in runs]),
    ]


def _start_of(pieces: list[str]) -> list[str]:
    starts = accumulate(map(len, pieces), initial=0)
    return [
        one[: _CHARACTERS - at] for one, at in zip(pieces, starts, strict=False) if at < _CHARACTERS
    ]
