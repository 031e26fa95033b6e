"""Among different texts, drop each page that is like a survivor ahead of it.

A shared band only makes two pages worth comparing. A page is dropped for a page that stays, and
that it was itself compared with, so no chain of matches can swallow it.
"""

from itertools import groupby

import numpy as np
import pyarrow as pa

from edusieve.transforms.duplicates import exact
from edusieve.transforms.duplicates.arrays import distinct, lowest, positions, unpack
from edusieve.transforms.duplicates.plan import Plan
from edusieve.transforms.duplicates.signatures import similarity

ALIKE = 0.8
_PAIRS_AT_ONCE = 20_000
# Bounds the work in a family of many pages that share only a template.
_LATEST_SURVIVORS = 64


def send_bands(plan: Plan, part: int) -> None:
    """Of the pages that have come to their home, only the first with each text takes part."""
    pages = plan.exchange.receive("texts", part)
    plan.exchange.keep("arrived", part, pages.select(["page", "id", "text"]))
    pages = pages.filter(exact.is_first(pages) & unpack(pages["sketch"]).any(axis=1))
    plan.exchange.keep("sketches", part, pages.drop_columns("bands"))
    # As one more band, this leads a dropped page back to its survivor, whatever came since.
    bands = np.column_stack([unpack(pages["bands"]), pages["earlier_text"]])
    table = pa.table({"band": bands.ravel(), "page": np.repeat(pages["page"], bands.shape[1])})
    plan.exchange.send("bands", part, table, table["band"])


def pair(plan: Plan, part: int) -> None:
    """Each open page is to be compared with the first page in each of its bands."""
    table = plan.exchange.receive("bands", part)
    bands, pages = table["band"].to_numpy(), table["page"].to_numpy()
    candidates = lowest(np.unique(bands, return_inverse=True)[1], pages)
    wanted = (pages != candidates) & plan.is_open(pages)
    pages, candidates = pages[wanted], candidates[wanted]
    plan.exchange.send("pairs", part, pa.table({"page": pages, "candidate": candidates}), pages)
    requests = distinct(pa.table({"page": candidates, "asker": pages % len(plan.parts)}))
    plan.exchange.send("requests", part, requests, requests["page"])


def answer(plan: Plan, part: int) -> None:
    """Sends each candidate's sketch to the parts that asked for it."""
    pages = plan.exchange.kept("sketches", part)
    pairs = distinct(plan.exchange.receive("pairs", part))
    requests = distinct(plan.exchange.receive("requests", part))
    plan.exchange.keep("own-pairs", part, pairs)
    plan.exchange.keep("asked", part, requests.select(["page"]))
    answers = pages.take(positions(requests["page"], pages["page"]))
    # A page that has no candidate itself is sure to survive.
    answers = answers.append_column("sure", pa.array(positions(answers["page"], pairs["page"]) < 0))
    plan.exchange.send("candidates", part, answers, requests["asker"])


def verify(plan: Plan, part: int) -> None:
    """Drops the pages that are like a sure survivor. The rest go on to meet their family."""
    pages = plan.exchange.kept("sketches", part)
    candidates = plan.exchange.receive("candidates", part)
    pairs = plan.exchange.kept("own-pairs", part)
    ours = positions(pairs["page"], pages["page"])
    theirs = positions(pairs["candidate"], candidates["page"])
    asked = positions(plan.exchange.kept("asked", part)["page"], pages["page"])
    unsure = np.intersect1d(ours, asked)
    ours, theirs, scores = _best_alike(pages, candidates, ours, theirs)

    sure = candidates["sure"].to_numpy()[theirs]
    fates = exact.fates_of(pages.take(ours[sure]), candidates.take(theirs[sure]), scores[sure])
    plan.exchange.keep("verified", part, fates)

    # Others may be dropped for a page that proved to be like none of its own candidates.
    heads = pages.take(np.setdiff1d(unsure, ours))
    followers = _joining(pages.take(ours[~sure]), candidates.take(theirs[~sure]))
    members = pa.concat_tables([_joining(heads, heads), followers])
    plan.exchange.send("families", part, members, members["family"])


def choose(plan: Plan, part: int) -> None:
    """A page is in one family only, so going through each in order tells who survives."""
    members = plan.exchange.receive("families", part)
    members = members.sort_by([("family", "ascending"), ("page", "ascending")])
    families = members["family"].to_numpy()
    sketches = unpack(members["sketch"])
    parents = positions(members["parent"], members["page"])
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
    fates = exact.fates_of(members.take(ours), members.take(theirs), scores)
    plan.exchange.send("chosen", part, fates, fates["page"])


STEPS = [send_bands, pair, answer, verify, choose]


def dropped(plan: Plan, part: int) -> pa.Table:
    """After all the steps, the fates of the near copies whose home is this part."""
    verified = plan.exchange.kept("verified", part)
    return pa.concat_tables([verified, plan.exchange.receive("chosen", part)])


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
    members = members.append_column("family", pa.array(unpack(parents["family"])[:, 0]))
    return members.append_column("parent", parents["page"])
