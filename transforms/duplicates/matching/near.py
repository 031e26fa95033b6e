"""Among different texts, drop each page that is like a survivor ahead of it.

A shared band only makes two pages worth comparing. A page is dropped for a page that stays, and
that it was itself compared with, so no chain of matches can swallow it.
"""

from itertools import groupby

import numpy as np
import pyarrow as pa

from edusieve.transforms.duplicates.arrays import distinct, lowest, positions, unpack
from edusieve.transforms.duplicates.matching import exact
from edusieve.transforms.duplicates.matching.plan import OPEN, Plan
from edusieve.transforms.duplicates.signing.minhash import similarity

ALIKE = 0.8
_PAIRS_AT_ONCE = 20_000
# Bounds the work in a family of many pages that share only a template.
_LATEST_SURVIVORS = 64


def send_bands(plan: Plan, part: int) -> None:
    pages, minhash = plan.exchange.kept("pages", part), plan.exchange.kept("minhash", part)
    ranks = pages["page"].to_numpy()
    copies = plan.exchange.receive("texts-matched", part)["page"].to_numpy()
    wanted = exact.firsts(pages) == np.arange(len(pages))
    wanted &= positions(ranks, copies) < 0
    wanted &= unpack(minhash["sketch"]).any(axis=1)
    # As one more band, this leads a dropped page back to its survivor, whatever came since.
    earlier = pages["earlier_text"].to_numpy()
    bands = np.column_stack([unpack(minhash["bands"])[wanted], earlier[wanted]])
    table = pa.table({"band": bands.ravel(), "page": np.repeat(ranks[wanted], bands.shape[1])})
    plan.exchange.send("bands", part, table, bands.ravel())


def pair(plan: Plan, part: int) -> None:
    """Each open page is to be compared with the first page in each of its bands."""
    table = plan.exchange.receive("bands", part)
    bands, pages = table["band"].to_numpy(), table["page"].to_numpy()
    candidates = lowest(np.unique(bands, return_inverse=True)[1], pages)
    wanted = (pages != candidates) & (pages >= OPEN)
    pages, candidates = pages[wanted], candidates[wanted]
    askers = plan.part_of(pages)
    plan.exchange.send("pairs", part, pa.table({"page": pages, "candidate": candidates}), askers)
    requests = distinct(pa.table({"page": candidates, "asker": askers}))
    plan.exchange.send("requests", part, requests, plan.part_of(requests["page"].to_numpy()))


def answer(plan: Plan, part: int) -> None:
    """Sends each candidate's sketch to the parts that asked for it."""
    pages = _sketched(plan, part)
    ranks = pages["page"].to_numpy()
    pairs = distinct(plan.exchange.receive("pairs", part))
    requests = distinct(plan.exchange.receive("requests", part))
    plan.exchange.keep("own-pairs", part, pairs)
    plan.exchange.keep("asked", part, requests.select(["page"]))
    # A page that has no candidate itself is sure to survive.
    pages = pages.append_column("sure", pa.array(positions(ranks, pairs["page"].to_numpy()) < 0))
    answers = pages.take(positions(requests["page"].to_numpy(), ranks))
    plan.exchange.send("candidates", part, answers, requests["asker"].to_numpy())


def verify(plan: Plan, part: int) -> None:
    """Drops the pages that are like a sure survivor. The rest go on to meet their family."""
    pages, candidates = _sketched(plan, part), plan.exchange.receive("candidates", part)
    ranks, pairs = pages["page"].to_numpy(), plan.exchange.kept("own-pairs", part)
    ours = positions(pairs["page"].to_numpy(), ranks)
    theirs = positions(pairs["candidate"].to_numpy(), candidates["page"].to_numpy())
    asked = plan.exchange.kept("asked", part)["page"].to_numpy()
    unsure = np.intersect1d(ours, positions(asked, ranks))
    ours, theirs, scores = _best_alike(pages, candidates, ours, theirs)

    sure = candidates["sure"].to_numpy()[theirs]
    fates = _fates(pages.take(ours[sure]), candidates.take(theirs[sure]), scores[sure])
    plan.exchange.keep("verified", part, fates)

    # Others may be dropped for a page that proved to be like none of its own candidates.
    heads = pages.take(np.setdiff1d(unsure, ours))
    members = [_joining(heads, heads)]
    members.append(_joining(pages.take(ours[~sure]), candidates.take(theirs[~sure])))
    table = pa.concat_tables(members)
    plan.exchange.send("families", part, table, table["family"].to_numpy())


def choose(plan: Plan, part: int) -> None:
    """A page is in one family only, so going through each in order tells who survives."""
    members = plan.exchange.receive("families", part)
    members = members.sort_by([("family", "ascending"), ("page", "ascending")])
    families, sketches = members["family"].to_numpy(), unpack(members["sketch"])
    parents = positions(members["parent"].to_numpy(), members["page"].to_numpy())
    survivor_of = np.arange(len(members))
    for family, indices in groupby(range(len(members)), key=families.__getitem__):
        survivors: list[int] = []
        for index in indices:
            parent = parents[index]
            if parent >= 0 and families[parent] == family and survivor_of[parent] == parent:
                survivor_of[index] = parent
            elif latest := survivors[-_LATEST_SURVIVORS:]:
                scores = similarity(sketches[index], sketches[latest])
                if scores.max() >= ALIKE:
                    survivor_of[index] = latest[scores.argmax()]
            if survivor_of[index] == index:
                survivors.append(index)

    ours = np.flatnonzero(survivor_of != np.arange(len(members)))
    theirs = survivor_of[ours]
    scores = _compare(members, members, ours, theirs)
    fates = _fates(members.take(ours), members.take(theirs), scores)
    plan.exchange.send("chosen", part, fates, plan.part_of(fates["page"].to_numpy()))


def _sketched(plan: Plan, part: int) -> pa.Table:
    pages = plan.exchange.kept("pages", part).select(["page", "id", "text", "earlier_text"])
    minhash = plan.exchange.kept("minhash", part)
    pages = pages.append_column("family", pa.array(unpack(minhash["family"])[:, 0]))
    return pages.append_column("sketch", minhash["sketch"])


def _compare(left: pa.Table, right: pa.Table, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    our_sketches, their_sketches = unpack(left["sketch"]), unpack(right["sketch"])
    scores = np.zeros(len(ours))
    for start in range(0, len(ours), _PAIRS_AT_ONCE):
        some = slice(start, start + _PAIRS_AT_ONCE)
        scores[some] = similarity(our_sketches[ours[some]], their_sketches[theirs[some]])
    return scores


def _best_alike(
    pages: pa.Table, candidates: pa.Table, ours: np.ndarray, theirs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One alike candidate a page: a sure one if it can, its earlier match, or else the first."""
    scores = _compare(pages, candidates, ours, theirs)
    alike = scores >= ALIKE
    ours, theirs, scores = ours[alike], theirs[alike], scores[alike]
    unsure = ~candidates["sure"].to_numpy()[theirs]
    new = exact.short_hashes(candidates)[theirs] != pages["earlier_text"].to_numpy()[ours]
    order = np.lexsort((candidates["page"].to_numpy()[theirs], new, unsure, ours))
    best = order[np.diff(ours[order], prepend=-1) != 0]
    return ours[best], theirs[best], scores[best]


def _joining(pages: pa.Table, parents: pa.Table) -> pa.Table:
    """A page joins the family of the candidate that it is like."""
    members = pages.select(["page", "id", "text", "sketch"])
    members = members.append_column("family", parents["family"])
    return members.append_column("parent", parents["page"])


def _fates(dropped: pa.Table, survivors: pa.Table, scores: np.ndarray) -> pa.Table:
    fates = exact.as_survivors(survivors).set_column(0, "page", dropped["page"])
    return fates.set_column(4, "similarity", pa.array(scores.astype(np.float32)))
