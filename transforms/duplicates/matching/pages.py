"""The first and the last step of matching: a part's pages come in, and their verdicts go out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edusieve.models.errors import EdusieveError
from edusieve.transforms.duplicates.arrays import constants, pack, positions, unpack
from edusieve.transforms.duplicates.matching import exact, findings
from edusieve.transforms.duplicates.matching.plan import FIXED, OPEN, SURVIVED, Plan, Span
from edusieve.transforms.inputs.storage import Folder

_MINHASH = ["bands", "sketch", "family"]


class Saved(NamedTuple):
    spans: list[tuple[str, int, str]]  # each one's key and start, and the digest of its verdicts
    examples: list[findings.Match]


def load(plan: Plan, part: int) -> None:
    """Reads the many small files once. Later steps read one file a part."""
    pages = pa.concat_tables(_ranked(plan, span) for span in plan.parts[part]).combine_chunks()
    if plan.dedup.near:
        plan.exchange.keep("minhash", part, pages.select(_MINHASH))
        pages = pages.drop_columns(_MINHASH)
    plan.exchange.keep("pages", part, pages)
    exact.offer(plan, part, pages, exact.as_survivors(pages), "texts")


def save(plan: Plan, part: int) -> Saved:
    """Saves the verdicts and the matches of each span of a present file."""
    pages = plan.exchange.kept("pages", part)
    fates = exact.final_fates(plan, part, pages)
    numbers = plan.number_of(pages["page"].to_numpy())
    verdicts = pa.table(
        {
            "row": pages["row"],
            "dropped": fates["survivor"].to_numpy() != pages["page"].to_numpy(),
            "text": exact.short_hashes(pages),
            "survivor_text": fates["survivor_text"],
        }
    )
    matches = _matches(plan, pages, fates)
    spans, tables = [], [_as_saved(matches[:0], "")]
    for span in plan.parts[part]:
        source = span.source
        if source.present:
            low, high = np.searchsorted(numbers, [span.number, span.number + len(span.rows)])
            own = verdicts[low:high]
            table = _as_saved(matches[low:high].filter(own["dropped"]), source.url)
            digest = plan.saved.save_verdicts(source.key, own, table)
            spans.append((source.key, span.rows.start, digest))
        else:
            table = plan.saved.matches(source.key, plan.earlier_digest(span)) or tables[0]
        tables.append(table)
    matches = pa.concat_tables(tables)
    findings.send_sizes(plan, part, matches)
    findings.send_texts(plan, part, exact.short_hashes(pages))
    return Saved(spans, findings.examples(plan, matches))


def _matches(plan: Plan, pages: pa.Table, fates: pa.Table) -> pa.Table:
    spans, survivors = plan.spans, plan.number_of(fates["survivor"].to_numpy())
    homes = np.searchsorted([span.number for span in spans], survivors, side="right") - 1
    row_zero = np.array([span.number - span.rows.start for span in spans])
    urls = pa.array([span.source.url for span in spans])
    return pa.table(
        {
            "row": pages["row"],
            "id": pages["id"],
            "dump": pages["dump"],
            "matched_file": pa.DictionaryArray.from_arrays(homes, urls),
            "matched_row": survivors - row_zero[homes],
            "matched_id": fates["survivor_id"],
            "exact": fates["survivor_text"].to_numpy() == exact.short_hashes(pages),
            "similarity": fates["similarity"],
        }
    )


def _as_saved(matches: pa.Table, url: str) -> pa.Table:
    index = matches.schema.get_field_index("matched_file")
    matches = matches.set_column(index, "matched_file", matches[index].cast(pa.string()))
    return matches.add_column(0, "file", pa.repeat(url, len(matches)))


def _ranked(plan: Plan, span: Span) -> pa.Table:
    """A span's signatures, with each `page` and the text that it was last dropped for."""
    table = _signatures(plan, span)
    if plan.dedup.within == "dump":
        table = _apart_by_dump(table)
    survived, survivor_texts = _earlier(plan, span, exact.short_hashes(table))
    ranks = np.where(survived, SURVIVED if span.source.present else FIXED, OPEN)
    numbers = table["row"].to_numpy() - span.rows.start + span.number
    table = table.append_column("page", pa.array(ranks + numbers))
    table = table.append_column("earlier_text", pa.array(survivor_texts))
    # A page that was dropped from a file that is gone can never take a survivor's place.
    return table if span.source.present else table.filter(survived)


def _signatures(plan: Plan, span: Span) -> pa.Table:
    source, size = span.source, plan.saved.chunk_size
    chunks = []
    for start in span.rows[::size]:
        chunk = plan.saved.signatures(source.key, start, min(start + size, span.rows.stop))
        if chunk is None:
            plan.saved.forget_signatures(source.key, start)  # So that the next run signs it.
            raise EdusieveError(
                f"The signatures of {source.url} are missing or damaged. "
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
    survived, survivor_texts = np.zeros(len(texts), bool), texts.copy()
    digests, lender = span.source.earlier.split(), span.source.lender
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
