"""Made-up pages, and matching without Beam."""

import random
import string
from itertools import count
from unittest import mock

import numpy as np
import pyarrow as pa

from edusieve.transforms.duplicates import findings
from edusieve.transforms.duplicates.matching import by_file, save, steps
from edusieve.transforms.duplicates.plan import Plan, Source
from edusieve.transforms.duplicates.saved import SavedDuplicates
from edusieve.transforms.duplicates.settings import Dedup
from edusieve.transforms.duplicates.signatures import sign
from edusieve.transforms.inputs.storage import Folder, digest


def words(length, seed):
    rng = random.Random(str(seed))
    return ["".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(length)]


def page(seed, length=200):
    return " ".join(words(length, seed))


def edited(text, places, seed="edit"):
    found = text.split()
    for place in places:
        found[place] = words(1, (seed, place))[0]
    return " ".join(found)


def jaccard(first, second):
    ours, theirs = (
        set(zip(*(text.split()[skip:] for skip in range(5)), strict=False))
        for text in (first, second)
    )
    return 1.0 if first == second else len(ours & theirs) / len(ours | theirs)


class Corpus:
    """Remembers each file's last verdicts, as an output does."""

    def __init__(self, folder, mode="near", within="all", chunk_size=1000):
        self.dedup = Dedup(mode, within)
        self.saved = SavedDuplicates(Folder(str(folder)), chunk_size)
        self.files, self.standing, self._runs = {}, {}, count()

    def put(self, url, texts, dumps=None):
        """A page that is None was dropped by an earlier screen."""
        key, size = digest(url, texts), self.saved.chunk_size
        ids = [f"{url}:{row}" for row in range(len(texts))]
        table = pa.table({"id": ids, "dump": dumps or ["d"] * len(texts)})
        for start in range(0, len(texts), size):
            some = texts[start : start + size]
            wanted = np.array([text is not None for text in some])
            signatures = sign(self.dedup, start, table[start : start + size], some, wanted)
            self.saved.save_signatures(key, start, start + len(some), signatures)
        self.files[url] = key, texts
        return self

    def sources(self, gone=()):
        return [
            Source(key, url, len(texts), url not in gone, self.standing.get(url, ""))
            for url, (key, texts) in self.files.items()
        ]

    def match(self, gone=(), part_pages=10**6, finish=True, twice=False):
        """The id of each present file's dropped pages, with that of its survivor."""
        scratch = f"scratch/{next(self._runs)}"
        with mock.patch("edusieve.transforms.duplicates.plan.PART_PAGES", part_pages):
            plan = Plan(self.dedup, self.saved, self.sources(gone), scratch)
        parts = list(range(len(plan.parts)))
        for step in [*steps(self.dedup), save]:
            results = [step(plan, part) for part in (parts[::-1] + parts if twice else parts)]
        self.verdicts = by_file(results)
        self.groups = findings.top(g for part in parts for g in findings.largest(plan, part))
        self.rows = []
        for url, (key, _) in self.files.items():
            if key in self.verdicts:
                for span in self.verdicts[key].split():
                    self.rows += self.saved.matches(key, span).to_pylist()
                if finish:
                    self.standing[url] = self.verdicts[key]
        for row in self.rows:
            assert row["id"] == f"{row['file']}:{row['row']}"
            assert row["matched_id"] == f"{row['matched_file']}:{row['matched_row']}"
        return {row["id"]: row["matched_id"] for row in self.rows}

    def text(self, page_id):
        url, row = page_id.split(":")
        return self.files[url][1][int(row)]
