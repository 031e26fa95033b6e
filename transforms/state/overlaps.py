"""Which files share pages, and how many. Sketches find candidates, and all their hashes decide."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.state.chunks import SavedChunks
from edusieve.transforms.state.entries import SKETCH_SIZE, Entry, Sketch
from edusieve.transforms.state.ledger import Ledger

# Two sketches may miss each other where one file has this many times the other's pages.
_LOPSIDED = 4
_PROBED_PAGES = 100_000_000
# A page that is in very many files must not make every pair of them a candidate.
_FILES_A_MARK = 32


class Overlaps:
    def __init__(self, entries: Sequence[Entry], ledger: Ledger) -> None:
        self._entries = entries
        self._chunks = SavedChunks(ledger.output)
        # The versions of files that another output holds side by side.
        self._together = set(ledger.notes.get("together", ()))
        self._thinned = set(ledger.notes.get("thinned", ()))
        self._saved = lru_cache(8)(self._load)
        self._linked: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        self._by_mark: defaultdict[object, list[Entry]] = defaultdict(list)
        for entry in entries:
            # A file with no known page can only be found by its size.
            for mark in _marks(entry, by_size=not page_count(entry)):
                self._by_mark[mark].append(entry)
        # All sketches' hashes in order, and for each the place of its file among `entries`.
        sketches = [_smallest(entry) for entry in entries]
        self._sizes = np.array([len(sketch) for sketch in sketches], int)
        self._hashed = np.concatenate([np.empty(0, np.uint64), *sketches])
        order = np.argsort(self._hashed, kind="stable")
        self._owners = np.repeat(np.arange(len(entries), dtype=np.int32), self._sizes)[order]
        self._hashed = self._hashed[order]

    def probe(self, new: Sequence[Entry]) -> None:
        """Look for much smaller files inside large ones, as after joining or splitting."""
        sketched = [entry for entry in self._entries if page_count(entry)]
        fresh = {entry.id for entry in new if page_count(entry)}
        if not fresh:
            return
        fewest = min(map(page_count, sketched))
        fewest_new = min(page_count(entry) for entry in sketched if entry.id in fresh)
        room = _PROBED_PAGES
        # A join is new, and a file that was split has just left the input.
        latest_first = sketched[::-1]
        for large in sorted(latest_first, key=lambda e: (e.id not in fresh, e.listed)):
            smallest = fewest if large.id in fresh else fewest_new
            if not max(SKETCH_SIZE, _LOPSIDED * smallest) <= page_count(large) <= room:
                continue
            room -= page_count(large)
            hits = np.bincount(self._owners_of(self._hashes(large)), None, len(self._entries))
            for number in np.flatnonzero((hits > 0) & (4 * hits >= self._sizes)).tolist():
                self._linked[large.id][self._entries[number].id] = self._entries[number]
                self._linked[self._entries[number].id][large.id] = large

    def near(self, entry: Entry) -> list[Entry]:
        owners = self._owners_of(_smallest(entry), _FILES_A_MARK).tolist()
        found = {self._entries[owner].id: self._entries[owner] for owner in dict.fromkeys(owners)}
        for mark in _marks(entry, by_size=True):
            found |= {other.id: other for other in self._by_mark.get(mark, [])[:_FILES_A_MARK]}
        found.pop(entry.id, None)
        alike = {key: other for key, other in found.items() if _alike(entry, other)}
        return [
            other
            for key, other in (alike | self._linked.get(entry.id, {})).items()
            if key != entry.id
        ]

    def share(self, entry: Entry, other: Entry) -> float:
        """How much of `entry` is in `other`. A file with no pages is in every file."""
        if entry.sketch and entry.sketch == other.sketch:
            return 1.0
        hashes = self._hashes(entry)
        return float(np.isin(hashes, self._hashes(other)).mean()) if len(hashes) else 1.0

    def lost_its_end(self, old: Entry, new: Entry) -> bool:
        """Whether `new` is just the start of `old`, as when a download breaks between two pages."""
        if new.limit or not 0 < page_count(new) < (old.rows if old.kept_only else page_count(old)):
            return False
        before, after = (self._chunks.hashes(one.key)[: one.limit] for one in (old, new))
        before, after = before[before != 0], after[after != 0]
        if old.kept_only:
            after = after[np.isin(after, before)]
        return len(after) < len(before) and np.array_equal(before[: len(after)], after)

    def is_edit(self, old: Entry, new: Entry) -> bool:
        """Whether `new`, at the same path, is a later version of `old`."""
        if old.key == new.key or (new.id in self._thinned and self.share(new, old) > 0):
            return True
        return self.share(old, new) > 0.5 and not self.lost_its_end(old, new)

    def clash(self, one: Entry, other: Entry) -> bool:
        if same_path(one, other):
            return True
        if {version(one), version(other)} <= self._together:
            return False
        have_pages = page_count(one) and page_count(other)
        return bool(have_pages) and max(self.share(one, other), self.share(other, one)) > 0.5

    def _hashes(self, entry: Entry) -> np.ndarray:
        if entry.sketch and len(entry.sketch.smallest) < SKETCH_SIZE:
            return entry.sketch.smallest
        return self._saved(entry.key, entry.limit, entry.sketch or Sketch())

    def _load(self, key: str, limit: int | None, sketch: Sketch) -> np.ndarray:
        hashes = self._chunks.hashes(key)[:limit]
        # The sketch keeps a file whose saved hashes are lost from seeming empty.
        return np.union1d(hashes[hashes != 0], sketch.smallest)

    def _owners_of(self, hashes: np.ndarray, most: int = 1 << 30) -> np.ndarray:
        """For each of these hashes, up to `most` of the files whose sketches have it."""
        starts, stops = (np.searchsorted(self._hashed, hashes, side) for side in ("left", "right"))
        counts = np.minimum(stops - starts, most)
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        return self._owners[np.repeat(starts, counts) + within]


def version(entry: Entry) -> str:
    return digest(*entry.file.version)


def same_path(one: Entry, other: Entry) -> bool:
    return one.url == other.url and not (one.displaced or other.displaced)


def page_count(entry: Entry) -> int:
    return (entry.sketch or Sketch()).pages


def _smallest(entry: Entry) -> np.ndarray:
    return (entry.sketch or Sketch()).smallest


def _marks(entry: Entry, *, by_size: bool) -> list[object]:
    marks: list[object] = [] if entry.displaced else [entry.url]
    marks += [entry.sketch] if page_count(entry) else []
    marks += [entry.first_page] if entry.first_page else []
    return [*marks, ("size", entry.file.size)] if by_size and not entry.file.is_named else marks


def _alike(one: Entry, other: Entry) -> bool:
    """Spares loading the hashes of files that share only a few pages."""
    sketches = [_smallest(one).tolist(), _smallest(other).tolist()]
    if same_path(one, other) or not all(sketches):
        return True
    bound = min((s[-1] for s in sketches if len(s) == SKETCH_SIZE), default=2**64)
    a, b = ({value for value in sketch if value <= bound} for sketch in sketches)
    return 4 * len(a & b) >= min(len(a), len(b))
