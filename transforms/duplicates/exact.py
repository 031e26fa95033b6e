"""Equal texts meet at their home, and all take the fate of the first.

A table of fates gives each `page` its `survivor`, which is itself unless it is dropped.
"""

import numpy as np
import pyarrow as pa

from edusieve.transforms.duplicates.arrays import lowest, positions, unpack


def short_hashes(pages: pa.Table) -> np.ndarray:
    return unpack(pages["text"])[:, 0]


def fates_of(pages: pa.Table, survivors: pa.Table, similarity: np.ndarray) -> pa.Table:
    return pa.table(
        {
            "page": pages["page"],
            "survivor": survivors["page"],
            "survivor_id": survivors["id"],
            "survivor_text": short_hashes(survivors),
            "similarity": similarity.astype(np.float32),
        }
    )


def is_dropped(fates: pa.Table) -> np.ndarray:
    return fates["survivor"].to_numpy() != fates["page"].to_numpy()


def is_first(pages: pa.Table) -> np.ndarray:
    return _firsts(pages) == np.arange(len(pages))


def settle(pages: pa.Table, *known: pa.Table) -> pa.Table:
    """The fate of each page. The first with a text survives, unless a `known` fate drops it."""
    fates = pa.concat_tables([fates_of(pages, pages, np.ones(len(pages))), *known])
    found = positions(pages["page"], fates["page"][len(pages) :])
    rows = np.where(found >= 0, len(pages) + found, np.arange(len(pages)))
    return fates.take(rows[_firsts(pages)]).set_column(0, "page", pages["page"])


def _firsts(pages: pa.Table) -> np.ndarray:
    """For each page, the position of the first with its text."""
    texts = pages["text"].combine_chunks().dictionary_encode().indices.to_numpy()
    ranks = pages["page"].to_numpy()
    firsts = np.flatnonzero(lowest(texts, ranks) == ranks)
    first_of_text = np.zeros(len(pages), np.int64)
    first_of_text[texts[firsts]] = firsts
    return first_of_text[texts]
