"""The best share of the pages that pass, or the best tokens, across all files."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edusieve.models.errors import EdusieveError, RuleError
from edusieve.transforms.engine.batch import INTERNAL, Batch, Pages
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.sql.expressions import Expression
from edusieve.transforms.state.entries import Entry, Quota

MAX_GROUPS = 1000
BELOW_TOP = "below_top"
_MEMORY = "1GB"  # Beyond it, DuckDB sorts on disk.
_RANKS = {"grp": pa.string(), "rank": pa.float64(), "tie": pa.uint64(), "weight": pa.int64()}
GROUP, RANK, TIE, WEIGHT = (INTERNAL + name for name in _RANKS)


@dataclass(frozen=True)
class Top(Stage):
    """It ranks the pages. Once all are ranked, `cut` gives each file a quota to `apply`."""

    by: Expression
    per: Expression | None
    share: Fraction | None
    budget: int | None = None
    tokens: Expression | None = None  # what counts against the budget
    reasons = {BELOW_TOP: "Outside the top share"}
    columns = {INTERNAL + name: kind for name, kind in _RANKS.items()}
    reads_text = False

    def __call__(self, pages: Pages) -> None:
        table = pages.select(self.reads)
        rank = self.by(table).to_numpy()
        unranked = np.isnan(rank)
        weight = self.tokens(table).to_numpy() if self.tokens else np.ones(len(pages))
        if not (weight[~unranked] >= 0).all():
            raise RuleError("has pages without a `token_count`, which --top-tokens needs.")
        group = self.per(table).fill_null("") if self.per else pa.repeat("", len(pages))
        # A whole number names one group, also where a file stores it as a decimal.
        pages.set(GROUP, pc.replace_substring_regex(group, r"^(-?\d+)\.0$", r"\1").to_pylist())
        pages.set(RANK, pa.array(np.nan_to_num(rank), mask=unranked))
        pages.set(TIE, pages.lots)
        pages.set(WEIGHT, np.where(unranked, 0, weight).astype(np.int64))
        pages.drop(np.where(unranked, BELOW_TOP, ""))

    def reads(self, column: str) -> bool:
        return any(one.reads(column) for one in (self.by, self.per, self.tokens) if one)

    def fingerprint(self, entry: Entry) -> str:
        return f"{[one and one.sql for one in (self.by, self.per, self.tokens)]} {entry.columns}"

    def ranks(self, table: pa.Table) -> pa.Table:
        """What `cut` needs of the pages that have a rank."""
        own = table.select(list(self.columns)).rename_columns(list(_RANKS))
        return own.filter(own["rank"].is_valid())

    def apply(self, batch: Batch) -> None:
        """Drop the pages that rank below the last one of the file's quota."""
        taken = np.zeros(len(batch.texts), bool)
        quota = batch.entry.quota or {}
        groups, rank = batch.table[GROUP].to_numpy(), batch.table[RANK].to_numpy()
        tie = batch.table[TIE].fill_null(0).to_numpy()
        for group in quota.keys() & set(groups):
            lowest, last = quota[group]
            reaches = (rank > lowest) | ((rank == lowest) & (tie <= np.uint64(last)))
            taken |= (groups == group) & reaches
        batch.drop(np.where(taken, "", BELOW_TOP))

    def cut(self, ranks: Iterable[tuple[int, pa.Table]]) -> tuple[dict[int, Quota], dict[str, Any]]:
        """From every file's number and ranks: each file's quota, and each group's cut."""
        quotas: defaultdict[int, Quota] = defaultdict(dict)
        cuts: dict[str, dict[str, Any]] = {}
        with tempfile.TemporaryDirectory() as scratch:
            settings: dict[str, Any] = {"memory_limit": _MEMORY, "threads": 2}
            database = duckdb.connect(f"{scratch}/ranks", config=settings)
            for group, total in _gather(database, ranks):
                room = math.ceil(self.share * total) if self.share else self.budget or 0
                cut = cuts[group] = {"of": total, "taken": 0, "lowest": None}
                for part in _best(database, group, room):
                    files, rank, tie = (part[name].to_numpy() for name in ("file", "rank", "tie"))
                    _, from_end = np.unique(files[::-1], return_index=True)
                    for last in len(part) - 1 - from_end:
                        quotas[int(files[last])][group] = (float(rank[last]), int(tie[last]))
                    cut["taken"] += int(part["weight"].to_numpy().sum())
                    cut["lowest"] = float(rank[-1])
            database.close()
        return quotas, cuts


def _gather(
    database: duckdb.DuckDBPyConnection, ranks: Iterable[tuple[int, pa.Table]]
) -> list[tuple[str, int]]:
    database.sql("CREATE TABLE ranks (file INT, grp TEXT, rank DOUBLE, tie UBIGINT, weight BIGINT)")
    for number, table in ranks:
        database.from_arrow(table).project(f"{number}, grp, rank, tie, weight").insert_into("ranks")
    totals = database.sql("SELECT grp, sum(weight) FROM ranks GROUP BY grp ORDER BY grp")
    if len(groups := totals.limit(MAX_GROUPS + 1).fetchall()) > MAX_GROUPS:
        raise EdusieveError(
            f"--per has more than {MAX_GROUPS:,} values. Use a coarser column and a new --output, "
            "with --scores so that no page is scored twice."
        )
    return groups


def _best(database: duckdb.DuckDBPyConnection, group: str, room: int) -> Iterator[pa.RecordBatch]:
    """A group's pages from the best down, while their weights fit."""
    query = "SELECT * FROM ranks WHERE grp = ? ORDER BY rank DESC, tie, file"
    with database.cursor() as cursor:
        for part in cursor.sql(query, params=[group]).to_arrow_reader(1 << 18):
            spent = np.cumsum(part["weight"].to_numpy())
            if fitting := int(np.searchsorted(spent, room, "right")):
                yield part.slice(0, fitting)
            if fitting < len(part):
                return
            room -= int(spent[-1])
