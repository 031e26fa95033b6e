"""For the report: the survivors for which the most pages were dropped, and matches to show."""

from collections import Counter
from collections.abc import Iterable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edusieve.transforms.duplicates.matching.plan import Plan

Group = dict[str, Any]
Match = dict[str, Any]
PAIRS = 4
_SHOWN = 10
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
    plan.exchange.send("sizes", part, sizes, sizes["row"].to_numpy())


def largest(plan: Plan, part: int) -> list[Group]:
    sizes = plan.exchange.receive("sizes", part)
    sizes = sizes.group_by(_SURVIVOR, use_threads=False).aggregate([("count_all", "sum")])
    sizes = sizes.rename_columns({"count_all_sum": "copies"})
    order = [("copies", "descending"), ("file", "ascending"), ("row", "ascending")]
    return list(sizes.sort_by(order)[:_SHOWN].to_pylist())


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
    plan.exchange.send("texts-left", part, table, table["text"].to_numpy())


def orphans(plan: Plan, part: int) -> Counter[str]:
    """For each absent file, how many of its pages were dropped for a survivor that is now gone."""
    if not plan.has_absent:
        return Counter()
    table = plan.exchange.receive("texts-left", part)
    left = table["text"].filter(table["wanted_by"].is_null())
    return Counter(table["wanted_by"].filter(pc.invert(pc.is_in(table["text"], left))).to_pylist())


def top(groups: Iterable[Group]) -> list[Group]:
    """Of what `largest` found in all parts."""
    return sorted(groups, key=lambda g: (-g["copies"], g["file"], g["row"]))[:_SHOWN]


def examples(plan: Plan, matches: pa.Table) -> list[Match]:
    """Matches whose two pages are both in the files that this run reads anyway."""
    fresh = pa.array({span.source.url for span in plan.spans if span.source.fresh}, pa.string())
    for side in ("file", "matched_file"):
        matches = matches.filter(pc.is_in(matches[side], fresh))
    order = pc.sort_indices(matches, [(name, "ascending") for name in _EXAMPLE_ORDER])
    return list(matches.take(order[:PAIRS]).to_pylist())


def best_examples(matches: Iterable[Match]) -> list[Match]:
    return sorted(matches, key=itemgetter(*_EXAMPLE_ORDER))[:PAIRS]
