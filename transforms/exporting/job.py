"""What `export` hands to its phases, and where each page goes."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from edusieve.models.errors import RuleError, first_line
from edusieve.transforms.engine.batch import Batch, Pages
from edusieve.transforms.engine.stage import Stage, reasons_of
from edusieve.transforms.exporting.formats import Format
from edusieve.transforms.exporting.recipe import ExportRecipe
from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.formats.base import InputError, dump_column
from edusieve.transforms.inputs.pages import text_hashes
from edusieve.transforms.sql.expressions import Expression
from edusieve.transforms.stages.block_sites import BlockSites
from edusieve.transforms.state.entries import Entry
from edusieve.transforms.state.output import Output
from edusieve.transforms.state.reconcile import dump_folder

TRAIN = "train"
WORK = "_state/export"  # It holds pages and paths, so a finished export has none.
NOT_SAMPLED, COPIED = "not_sampled", "duplicate_file"
# Columns that `--repeat` alone sees.
INPUT_COLUMNS = pa.schema({"input": pa.string(), "input_number": pa.int64()})
_MOST_COPIES = 1000


@dataclass(frozen=True)
class Export:
    """It travels to every worker, so it holds no list of files or inputs.

    An export saves no chunks, so an entry's `key` is free to tell its input, as NUMBER/NAME.
    """

    recipe: ExportRecipe
    output: Output
    stages: tuple[Stage, ...]  # They drop pages as those are read.
    repeat: Expression | None
    format: Format
    made_from: str  # a digest of all that decides the shards
    about: dict[str, Any]  # for the manifest and the card, so with no path
    started: float = field(default_factory=time.time)

    @property
    def reasons(self) -> dict[str, str]:
        own = {NOT_SAMPLED: "Left out by --repeat", COPIED: "In a copy of another input file"}
        return reasons_of(self.stages) | own

    def reads(self, column: str) -> bool:
        """Whether an input column is needed to place a page."""
        readers: list[Any] = [*self.stages, *filter(None, [self.repeat])]
        own = (self.recipe.text_column, "id", "dump")
        return column in own or any(reader.reads(column) for reader in readers)

    def place(self, entry: Entry, table: pa.Table, counts: Counter[str]) -> tuple[np.ndarray, ...]:
        """Each page's folder, and how often it is written there."""
        batch = Batch(entry, 0, table, formats.texts(entry.file, table, self.recipe.text_column))
        for stage in self.stages:
            if isinstance(stage, BlockSites) and "url" not in table.column_names:
                raise RuleError(
                    f"has no `url` column, so the block list {stage.lists[0].url} cannot judge its "
                    "pages. The lists that one input was made with apply to all inputs. Add the "
                    "column, or pass --block-sites none and no list."
                )
            if pages := Pages(batch, stage.columns):
                stage(pages)
        folders = self._folders(batch)
        copies = batch.kept.astype(np.int64)
        training = batch.kept & (self.recipe.by_dump or folders == TRAIN)
        if self.repeat and training.any():
            copies[training] = self._copies(batch, np.flatnonzero(training))
            batch.drop(np.where(copies, "", NOT_SAMPLED))
        counts.update(reason or "kept" for reason in batch.reasons)
        counts["written"] += int(copies.sum())
        return folders, copies

    def _folders(self, batch: Batch) -> np.ndarray:
        if self.recipe.by_dump:
            dumps = dump_column(batch.table).to_pylist()
            names = {dump: dump_folder(dump) for dump in set(dumps)}
            return np.array([names[dump] for dump in dumps], object)
        shares = self.recipe.shares
        places = _fractions(batch.text_hash) if shares else np.zeros(len(batch.texts))
        splits = np.cumsum(list(shares.values())).searchsorted(places, "right")
        return np.array([*shares, TRAIN], object)[splits]

    def _copies(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        assert self.repeat
        number, _, name = batch.entry.key.partition("/")
        for column, value in zip(INPUT_COLUMNS.names, (name, int(number)), strict=True):
            batch.put(column, pa.repeat(value, len(batch.table)))
        wanted = np.asarray(self.repeat(batch.table))[rows]
        wrong = wanted[~((wanted >= 0) & (wanted <= _MOST_COPIES))]
        if len(wrong):
            raise RuleError(
                f"has a page for which --repeat gives {wrong[0]:g}. ".replace("nan", "null")
                + f"It must give 0 to {_MOST_COPIES} for every page: use ELSE or coalesce()."
            )
        if (wanted % 1).any():
            # A sample of a sample needs other draws than the first had.
            salt = f"{self.recipe.seed} {self.about['samplings']}"
            draws = text_hashes([f"{salt} {page}" for page in batch.page_hash[rows]])
            wanted = np.floor(wanted) + (_fractions(draws) < wanted % 1)
        return wanted

    def random(self, *purpose: object) -> np.random.RandomState:
        """NumPy keeps this generator's numbers the same in all of its versions."""
        return np.random.RandomState(text_hashes([repr((self.recipe.seed, purpose))]).view("<u4"))


def explain(entry: Entry, error: Exception) -> str:
    """Why a file's pages cannot be exported. `export` has no --forget."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, RuleError):
        return f"{entry.url} {error}".replace("--forget", "--exclude")
    return f"{entry.url} cannot be converted: {first_line(error)}. Pass --exclude."


def _fractions(hashes: np.ndarray) -> np.ndarray:
    """Evenly spread from 0 to just under 1."""
    return (hashes >> 11) / 2**53
