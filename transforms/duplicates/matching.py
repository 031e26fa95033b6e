"""From all signatures to a verdict on each page, in parts that meet through files.

A part sends each text of its files to that text's home, which answers with the text's fate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edusieve.models.errors import EdusieveError
from edusieve.transforms.duplicates import exact, findings, near
from edusieve.transforms.duplicates.arrays import constants, pack, positions, unpack
from edusieve.transforms.duplicates.plan import FIXED, OPEN, SURVIVED, Plan, Span
from edusieve.transforms.duplicates.settings import Dedup
from edusieve.transforms.inputs.storage import Folder

Step = Callable[[Plan, int], object]


class Saved(NamedTuple):
    spans: list[tuple[str, int, str]]  # each one's key and start, and the digest of its verdicts
    examples: list[findings.Match]


def steps(dedup: Dedup) -> list[Step]:
    """All that come before `save`. A step runs on every part before the next starts on any."""
    return [load, *(near.STEPS if dedup.near else []), decide]


def load(plan: Plan, part: int) -> None:
    """Reads the many small files once. It sends each text once, so that none is a hot spot."""
    pages = pa.concat_tables(_ranked(plan, span) for span in plan.parts[part]).combine_chunks()
    plan.exchange.keep("pages", part, pages.select(["page", "row", "id", "dump", "text"]))
    pages = pages.drop_columns(["row", "dump"]).filter(exact.is_first(pages))
    plan.exchange.send("texts", part, pages, pages["page"])


def decide(plan: Plan, part: int) -> None:
    """At their home, finds which of the pages that were sent are dropped, and tells their parts."""
    if plan.dedup.near:
        fates = exact.settle(plan.exchange.kept("arrived", part), near.dropped(plan, part))
    else:
        fates = exact.settle(plan.exchange.receive("texts", part))
    fates = fates.filter(exact.is_dropped(fates))
    plan.exchange.send("fates", part, fates, plan.part_of(fates["page"]))


def save(plan: Plan, part: int) -> Saved:
    """Saves the verdicts and the matches of each span of a present file."""
    pages = plan.exchange.kept("pages", part)
    fates = exact.settle(pages, plan.exchange.receive("fates", part))
    verdicts = pa.table(
        {
            "row": pages["row"],
            "dropped": exact.is_dropped(fates),
            "text": exact.short_hashes(pages),
            "survivor_text": fates["survivor_text"],
        }
    )
    numbers = plan.number_of(pages["page"])
    spans = []
    tables = [_matches(plan, pages[:0], fates[:0])]
    for span in plan.parts[part]:
        if span.source.present:
            low, high = np.searchsorted(numbers, [span.number, span.number + len(span.rows)])
            table = _matches(plan, pages[low:high], fates[low:high])
            digest = plan.saved.save_verdicts(span.source.key, verdicts[low:high], table)
            spans.append((span.source.key, span.rows.start, digest))
        else:
            table = plan.saved.matches(span.source.key, plan.earlier_digest(span)) or tables[0]
        tables.append(table)
    matches = pa.concat_tables(tables)
    findings.send_sizes(plan, part, matches)
    findings.send_texts(plan, part, exact.short_hashes(pages))
    return Saved(spans, findings.examples(plan, matches))


def by_file(parts: Iterable[Saved]) -> dict[str, str]:
    """The verdicts of each present file that has rows, by its key."""
    digests = defaultdict(list)
    for key, _, digest in sorted({span for part in parts for span in part.spans}):
        digests[key].append(digest)
    return {key: " ".join(spans) for key, spans in digests.items()}


def _matches(plan: Plan, pages: pa.Table, fates: pa.Table) -> pa.Table:
    """A row for each of the pages that is dropped."""
    dropped = exact.is_dropped(fates)
    pages, fates = pages.filter(dropped), fates.filter(dropped)
    files, rows = plan.locate(pages["page"])
    matched_files, matched_rows = plan.locate(fates["survivor"])
    return pa.table(
        {
            "file": files,
            "row": rows,
            "id": pages["id"],
            "dump": pages["dump"],
            "matched_file": matched_files,
            "matched_row": matched_rows,
            "matched_id": fates["survivor_id"],
            "exact": fates["survivor_text"].to_numpy() == exact.short_hashes(pages),
            "similarity": fates["similarity"],
        }
    )


def _ranked(plan: Plan, span: Span) -> pa.Table:
    """A span's signatures, with each `page` and the text that it was last dropped for."""
    table = _signatures(plan, span)
    if plan.dedup.within == "dump":
        table = _apart_by_dump(table)
    texts = exact.short_hashes(table)
    survived, survivor_texts = _earlier(plan, span, texts)
    ranks = np.where(survived, SURVIVED if span.source.present else FIXED, OPEN)
    numbers = table["row"].to_numpy() - span.rows.start + span.number
    table = table.append_column("page", pa.array(plan.pages(ranks, numbers, texts)))
    table = table.append_column("earlier_text", pa.array(survivor_texts))
    # A page that was dropped from a file that is gone can never take a survivor's place.
    return table if span.source.present else table.filter(survived)


def _signatures(plan: Plan, span: Span) -> pa.Table:
    size = plan.saved.chunk_size
    chunks = []
    for start in span.rows[::size]:
        chunk = plan.saved.signatures(span.source.key, start, min(start + size, span.rows.stop))
        if chunk is None:
            plan.saved.forget_signatures(span.source.key, start)  # So that the next run signs it.
            raise EdusieveError(
                f"The signatures of {span.source.url} are missing or damaged. "
                "Put it in --input and run the command again, or pass --forget."
            )
        chunks.append(chunk)
    return pa.concat_tables(chunks).combine_chunks()


def _apart_by_dump(table: pa.Table) -> pa.Table:
    """Shifts each hash by a number of its dump's, so that no two dumps share one."""
    dumps = table["dump"].fill_null("").combine_chunks().dictionary_encode()
    salts = [constants(dump, 1)[0] for dump in dumps.dictionary.to_pylist()]
    salt = np.array(salts, np.uint64)[dumps.indices.to_numpy(), None]
    for index, name in enumerate(table.column_names):
        if name in ("text", "bands", "family"):
            table = table.set_column(index, name, pack(unpack(table[name]) ^ salt))
    return table


def _earlier(plan: Plan, span: Span, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each text survived in this file, and the text that stood for it."""
    survived = np.zeros(len(texts), bool)
    survivor_texts = texts.copy()
    digests = span.source.earlier.split()
    lender = span.source.lender
    saved = replace(plan.saved, folder=Folder(lender)) if lender else plan.saved
    own = span.rows.start // plan.saved.span_rows
    # In an edited file, a text may have come from any span.
    for index in sorted(range(len(digests)), key=lambda index: index != own):
        verdicts = saved.verdicts(digests[index])
        earlier, dropped = verdicts["text"].to_numpy(), verdicts["dropped"].to_numpy()
        if index == own and np.array_equal(earlier, texts):
            return ~dropped, verdicts["survivor_text"].to_numpy()
        survived |= positions(texts, earlier[~dropped]) >= 0
        found = positions(texts, earlier)
        survivor_texts[found >= 0] = verdicts["survivor_text"].to_numpy()[found[found >= 0]]
    return survived, survivor_texts
