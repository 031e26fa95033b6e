"""Drop the pages that a cheap model is sure of, and draw the sample from which it learns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa

from edusieve.models.errors import EdusieveError
from edusieve.models.prefilter.prefilter import SETTINGS, Prefilter, fingerprint_of
from edusieve.models.prefilter.student import CHARACTERS
from edusieve.transforms.engine import pool
from edusieve.transforms.engine.batch import INTERNAL, Batch, Pages
from edusieve.transforms.engine.stage import Chunk, Stage
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.stages.score import HAS_SCORE, Score
from edusieve.transforms.state.entries import Entry

PREFILTER, AUDITED, SAMPLED = "prefilter", f"{INTERNAL}audited", f"{INTERNAL}sampled"
_SMALLEST_PIECE = 16


@dataclass(frozen=True)
class SkipUnlikely(Stage):
    """It must come just before scoring, so that its audit is a fair sample of what it drops."""

    url: str
    checksum: str
    audit_share: float
    promised_recall: float
    reasons = {PREFILTER: "Skipped by the prefilter, unscored"}
    columns = {AUDITED: pa.bool_()}

    def __call__(self, pages: Pages) -> None:
        unlikely = ~self._passes(pages.texts)
        lots = pages.batch.text_hash[pages.rows] & np.uint64(0xFFFFFFFF)
        audited = unlikely & (lots < self.audit_share * 2**32)
        pages.set(AUDITED, audited)
        pages.drop(np.where(unlikely & ~audited & ~_has_score(pages), PREFILTER, ""))

    def fingerprint(self, entry: Entry) -> str:
        return f"{self.checksum}:{self.audit_share}"

    def _passes(self, texts: list[str]) -> np.ndarray:
        """One core cannot feed a GPU, so idle processes each take a piece."""
        helpers = pool.for_cores()
        size = max(_SMALLEST_PIECE, -(-len(texts) // max(1, len(helpers.seats))))
        pieces = [texts[start : start + size] for start in range(0, len(texts), size)]
        return np.concatenate(helpers.map(partial(_passes, self.url, self.checksum), pieces))


@dataclass(frozen=True)
class SkipByLearnt(SkipUnlikely):
    """With the prefilter that a run learns and saves at `url`. Without one, it skips nothing.

    Its `checksum` is of what the prefilter is to be made for.
    """

    score: Score

    def stream(self, batches: Iterator[Batch], chunk: Chunk) -> Iterator[Batch]:
        if not (settings := Folder(self.url).read(SETTINGS)):
            return batches
        checksum = fingerprint_of(settings)
        learnt = SkipUnlikely(self.url, checksum, self.audit_share, self.promised_recall)
        return learnt.stream(self.score.noting_saved(batches, chunk), chunk)


@dataclass(frozen=True)
class Sample(Stage):
    """Lets a random share of the pages on to the model, and saves how their texts start."""

    share: float
    score: Score
    reasons = {"not_sampled"}
    columns = {SAMPLED: pa.string()}  # Empty for a page that reached this stage, and is not drawn.

    def __call__(self, pages: Pages) -> None:
        drawn = pages.lots / 2.0**64 < self.share
        pairs = zip(pages.texts, drawn, strict=True)
        pages.set(SAMPLED, [text[:CHARACTERS] if is_drawn else "" for text, is_drawn in pairs])
        pages.drop(np.where(drawn | _has_score(pages), "", "not_sampled"))

    def stream(self, batches: Iterator[Batch], chunk: Chunk) -> Iterator[Batch]:
        return super().stream(self.score.noting_saved(batches, chunk), chunk)

    def fingerprint(self, entry: Entry) -> str:
        return f"sample {self.share}"


def _has_score(pages: Pages) -> np.ndarray:
    """Such a page costs nothing, and dropping it would lose its score."""
    return np.array(pages.column(HAS_SCORE), bool)


def _passes(url: str, checksum: str, texts: list[str]) -> np.ndarray:
    return _prefilter(url, checksum).passes(texts)


@cache
def _prefilter(url: str, checksum: str) -> Prefilter:
    loaded = Prefilter.load(Folder(url).read)
    if loaded.fingerprint != checksum:
        raise EdusieveError(f"The files of {url} changed after launch. Start the run again.")
    return loaded
