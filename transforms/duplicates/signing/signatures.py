"""All that is remembered of a page in order to find its copies."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from edusieve.transforms.duplicates.settings import Dedup
from edusieve.transforms.duplicates.signing.minhash import minhash
from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.formats.base import dump_column


def sign(
    dedup: Dedup, first_row: int, pages: pa.Table, texts: Sequence[str | None], wanted: np.ndarray
) -> pa.Table:
    """A row for each page that the mask `wanted` chooses. `pages` may give `id` and `dump`."""
    chosen = np.flatnonzero(wanted)
    signed = [texts[index] or "" for index in chosen.tolist()]
    hashes = [hashlib.sha256(text.encode()).digest()[:16] for text in signed]
    ids = schemas.as_text(pages["id"]) if "id" in pages.column_names else None
    columns = {
        "row": pa.array(first_row + chosen, pa.int64()),
        "id": pa.nulls(len(chosen), pa.string()) if ids is None else ids.take(chosen),
        "dump": dump_column(pages).cast(pa.string()).take(chosen),
        "text": pa.array(hashes, pa.binary(16)),
    }
    return pa.table(columns | (minhash(signed) if dedup.near else {}))
