"""All that is remembered of a page in order to find its copies. Any change needs a new format.

Its MinHash has bands, which bring alike pages together, and a sketch, by which two are compared.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from edusieve.models.parallel import batched
from edusieve.transforms.duplicates.arrays import constants, mix, pack, runs
from edusieve.transforms.duplicates.settings import Dedup
from edusieve.transforms.duplicates.words import NUMBER, hash_words
from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.formats.base import dump_column

# FineWeb's settings.
SHINGLE_WORDS = 5
BANDS = 14
BAND_HASHES = 8
# Outside these limits a page matches only exactly. Numbers are all alike, so they count for
# nothing: with a limit of 40, the short earnings reports of different firms are joined.
FEWEST_WORDS = 50
MOST_CHARACTERS = 5_000_000

_BINS = 512
_BATCH_CHARACTERS = 200_000  # The arrays of one batch stay in the processor's cache.
_SHINGLE_WEIGHTS = constants("place in a shingle", SHINGLE_WORDS)
_PERMUTATIONS = constants("permutations", BANDS * BAND_HASHES).astype(np.uint32)
_BAND_WEIGHTS = constants("place in a band", BANDS * BAND_HASHES).reshape(BANDS, BAND_HASHES)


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
    return pa.table(columns | (_minhash(signed) if dedup.near else {}))


def _minhash(texts: Sequence[str]) -> dict[str, pa.Array]:
    """Columns that are all zeros for a page that matches only exactly.

    `family` is a page's lowest shingle, which most pages that are like it share.
    """
    bands = np.zeros((len(texts), BANDS), np.uint64)
    sketches = np.zeros((len(texts), 2 * _BINS // 64), np.uint64)
    families = np.zeros((len(texts), 1), np.uint64)
    sized = ((row, len(text)) for row, text in enumerate(texts) if len(text) <= MOST_CHARACTERS)
    for batch in batched(sized, len(texts), _BATCH_CHARACTERS):
        shingles, owners = _shingles([texts[index] for index in batch])
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        rows = np.array(batch)[owners[starts]]
        bands[rows] = _bands(shingles, starts)
        sketches[rows] = _sketches(shingles, owners, len(batch))[owners[starts]]
        families[rows, 0] = mix(np.minimum.reduceat(shingles, starts))
    return {"bands": pack(bands), "sketch": pack(sketches), "family": pack(families)}


def similarity(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Estimates the Jaccard similarity of the shingles behind each pair of sketches."""
    our_low, our_high = np.split(ours, 2, axis=-1)
    their_low, their_high = np.split(theirs, 2, axis=-1)
    our_bins, their_bins = our_low | our_high, their_low | their_high
    differing = (our_low ^ their_low) | (our_high ^ their_high)
    equal = _count(our_bins & ~differing)
    # A third of the bins that hold two different shingles look equal.
    shared = equal - (_count(our_bins & their_bins) - equal) / 2
    return shared / _count(our_bins | their_bins)


def _count(bits: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bits).sum(axis=-1, dtype=np.int64)


def _shingles(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each run of five words, and the text that it is from."""
    words, owners, *_ = hash_words(texts)
    long_enough = np.bincount(owners[words != NUMBER], minlength=len(texts)) >= FEWEST_WORDS
    last = owners[SHINGLE_WORDS - 1 :]
    wanted = np.flatnonzero((owners[: len(last)] == last) & long_enough[last])
    return runs(words, _SHINGLE_WEIGHTS)[wanted], owners[wanted]


def _bands(shingles: np.ndarray, starts: np.ndarray) -> np.ndarray:
    # Odd, because a multiplication would leave 0 the lowest in every permutation.
    short = shingles.astype(np.uint32) | np.uint32(1)
    lowest = [np.minimum.reduceat(short * factor, starts) for factor in _PERMUTATIONS]
    hashes = np.stack(lowest, axis=1).reshape(-1, BANDS, BAND_HASHES)
    return mix((hashes * _BAND_WEIGHTS).sum(axis=2))


def _sketches(shingles: np.ndarray, owners: np.ndarray, pages: int) -> np.ndarray:
    """Two bits for each bin: 0 if it is empty, or else 1 to 3 by its lowest shingle."""
    empty = np.iinfo(np.uint64).max
    lowest = np.full(pages * _BINS, empty, np.uint64)
    bins = (shingles % _BINS).astype(np.int64)
    np.minimum.at(lowest, owners * _BINS + bins, shingles)
    values = np.where(lowest == empty, 0, lowest % 3 + 1).astype(np.uint8).reshape(pages, _BINS)
    return np.packbits(np.hstack([values & 1, values >> 1]), axis=1).view("<u8")
