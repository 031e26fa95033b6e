"""Counts and excerpts of a set of pages: small, and the same in whatever order they merge."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edusieve.transforms.engine.batch import Batch
from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.formats.base import dump_column

_EXCERPT_BYTES = 1000  # about 160 words
_LONGEST_URL = 2000
_SAVED_SITES = 30
_HOST = r"^\s*(?:[a-z][a-z0-9+.-]*:)?//(?:[^/?#]*@)?(?:www\.)?(?P<host>\[[^\]/]+\]|[^/?#:\s]+)"


class Excerpt(NamedTuple):
    rank: float
    score: float | None
    source: str  # the page's URL, or else its id
    text: str
    kept: bool | None = None
    note: str = ""


class Site(NamedTuple):
    name: str
    pages: int
    most: int  # with the pages that it may have in files that do not list it


@dataclass
class Statistics:
    # By group ("pages", "bins:score", "dump:NAME" and so on), then by name within it.
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # By stratum, the pages of lowest rank.
    excerpts: defaultdict[str, list[Excerpt]] = field(default_factory=lambda: defaultdict(list))
    ranges: dict[str, list[float]] = field(default_factory=dict)

    def add(self, batch: Batch) -> None:
        """Count each page once, as kept or under its reason."""
        kept = batch.kept
        tokens = token_counts(batch.table)
        outcomes = np.where(kept, "kept", batch.reasons)
        for outcome in set(outcomes):
            self.counts["pages"][outcome] += int((outcomes == outcome).sum())
            self.counts["tokens"][outcome] += int(tokens[outcomes == outcome].sum())
        dumps = np.array(dump_column(batch.table).fill_null("").to_pylist(), object)
        for dump in set(dumps):
            here, counts = dumps == dump, self.counts[f"dump:{dump}"]
            counts.update(read=int(here.sum()), kept=int((here & kept).sum()))
            counts.update(batch.reasons[here & ~kept].tolist())
            counts.update(tokens_kept=int(tokens[here & kept].sum()))
        if "url" in batch.table.column_names:
            urls = pc.utf8_lower(schemas.as_text(batch.table["url"]).filter(kept))
            hosts = pc.struct_field(pc.extract_regex(urls, _HOST), "host")
            self.counts["sites"].update(host[:253] for host in hosts.drop_null().to_pylist())

    def widen(self, name: str, low: float, high: float) -> None:
        known = self.ranges.get(name, [low, high])
        self.ranges[name] = [min(low, known[0]), max(high, known[1])]

    def offer(
        self,
        stratum: str,
        batch: Batch,
        among: np.ndarray,
        ranks: np.ndarray | None = None,
        scores: np.ndarray | None = None,
        *,
        texts: Sequence[str | None] | None = None,
        note: Callable[[int], str] | None = None,
    ) -> None:
        """Keep those of lowest rank as examples. The batch must have all its reasons by now."""
        if ranks is None:
            # The hash of its text makes each page's rank random, yet the same in every run.
            ranks = batch.text_hash >> np.uint64(11)
        rows = np.flatnonzero(among)
        kept = batch.kept
        most = _room(stratum)
        for row in rows[np.argsort(ranks[rows], kind="stable")].tolist():
            best = self.excerpts[stratum]
            if len(best) == most and ranks[row] > best[-1].rank:
                break
            text = _start_of((texts or batch.texts)[row] or "")
            if len(best) == most and (ranks[row], text) > (best[-1].rank, best[-1].text):
                continue
            score = None if scores is None else float(scores[row])
            about = note(row) if note else ""
            page = Excerpt(
                float(ranks[row]), score, page_name(batch, row), text, bool(kept[row]), about
            )
            self.excerpts[stratum] = _lowest([*best, page])[:most]

    def merge(self, other: Self) -> None:
        for group, counter in other.counts.items():
            self.counts[group].update(counter)
        for stratum, pages in other.excerpts.items():
            own = self.excerpts[stratum]
            room = _room(stratum)
            if len(own) < room or (pages and pages[0].rank <= own[-1].rank):
                self.excerpts[stratum] = _lowest(own + pages)[:room]
        for name, (low, high) in other.ranges.items():
            self.widen(name, low, high)

    def subtract(self, other: Self) -> None:
        """Take out the counts of some of its pages."""
        for group, counter in other.counts.items():
            own = self.counts[group]
            for name in counter.keys() & own.keys():  # Rare sites were never counted.
                own[name] -= counter[name]
                if not own[name]:
                    del own[name]
        for site in self.counts["sites_listed"].keys() - self.counts["sites"].keys():
            del self.counts["sites_listed"][site]

    def sites(self) -> list[Site]:
        """Those with the most kept pages first."""
        ranked = sorted(self.counts["sites"].items(), key=lambda pair: (-pair[1], pair[0]))
        listed = self.counts["sites_listed"]
        return [Site(name, n, n + self.unlisted - listed[name]) for name, n in ranked]

    @property
    def unlisted(self) -> int:
        """The most kept pages that a site can have without being counted."""
        return self.counts["files"]["unlisted"]

    @property
    def older_files(self) -> int:
        """Those whose statistics have no sites, no ranges and only the pages of each bin."""
        return self.counts["files"]["coarse"]

    def keep_sites(self, most: int) -> None:
        """Forget all but the commonest, and raise the bound on the others to cover them."""
        sites, listed = self.counts["sites"], self.counts["sites_listed"]
        if len(sites) > most:
            ranked = [site.name for site in self.sites()]
            rise = max(0, *(sites[name] - listed[name] for name in ranked[most:]))
            self.counts["sites"] = Counter({name: sites[name] for name in ranked[:most]})
            self.counts["sites_listed"] = Counter({n: listed[n] + rise for n in ranked[:most]})
            self.counts["files"]["unlisted"] += rise

    def to_json(self, sites: int = _SAVED_SITES) -> dict[str, Any]:
        self.keep_sites(sites)
        return {"counts": self.counts, "excerpts": self.excerpts, "ranges": self.ranges}

    def groups(self, kind: str) -> dict[str, Counter[str]]:
        """The counts of each dump, each kind of hardware and so on."""
        names = sorted(name for name in self.counts if name.startswith(f"{kind}:"))
        return {name.partition(":")[2]: self.counts[name] for name in names}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        counts = {group: Counter(values) for group, values in record["counts"].items()}
        excerpts = {
            key: [Excerpt(*one) for one in pages] for key, pages in record["excerpts"].items()
        }
        return cls(defaultdict(Counter, counts), defaultdict(list, excerpts), record["ranges"])


def _room(stratum: str) -> int:
    """Every receipt holds its examples, so each of the six grades gets fewer."""
    return 2 if stratum.isdigit() else 3


def _lowest(pages: list[Excerpt]) -> list[Excerpt]:
    distinct: dict[str, Excerpt] = {}
    for page in sorted(pages, key=lambda page: (page.rank, page.text, repr(page))):
        distinct.setdefault(page.text, page)
    return list(distinct.values())


def _start_of(text: str) -> str:
    text = text.strip()
    start = text[:_EXCERPT_BYTES].encode()[:_EXCERPT_BYTES].decode(errors="ignore")
    return start if start == text else f"{start}..."


def page_name(batch: Batch, row: int) -> str:
    for name in ("url", "id"):
        value = batch.table[name][row].as_py() if name in batch.table.column_names else None
        if value not in (None, ""):
            return str(value)[:_LONGEST_URL]
    return f"row {batch.start + row + 1:,} of {batch.entry.file.name}"


def token_counts(table: pa.Table) -> np.ndarray:
    """The input's own token counts, and zeros where it has none."""
    if "token_count" in table.column_names:
        column = table["token_count"]
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return np.nan_to_num(column.to_numpy(), posinf=0, neginf=0).astype(np.int64)
    return np.zeros(len(table), np.int64)
