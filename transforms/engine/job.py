"""What a command hands to the engine."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from edusieve.models.errors import EdusieveError
from edusieve.transforms.engine.batch import INTERNAL, Batch
from edusieve.transforms.engine.recipe import Recipe
from edusieve.transforms.engine.stage import Chunk, Stage, reasons_of
from edusieve.transforms.engine.statistics import Statistics
from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.aside import Aside
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import Output

Manifest = dict[str, Any]
S = TypeVar("S", bound=Stage)
_WHOLE_FILES = {
    "duplicate_file": "In a copy of another input file",
    "replaced_file": "In a file that another replaced",
}
# The statistics count other things under these names.
_RESERVED = (*_WHOLE_FILES, "kept", "read", "tokens_kept", "scored", "micro_score")
# The engine reads these from the input, so no stage may add one.
_INPUT_COLUMNS = ("text", "id", "dump", "url")


class Report(ABC):
    """What one command tells of its output, beyond the counts that all commands share."""

    @abstractmethod
    def tally(self, statistics: Statistics, batch: Batch, chunk: Chunk) -> None:
        """Count a batch that is being written. It has all its columns and reasons."""

    @abstractmethod
    def describe(self, job: "Job", ledger: Ledger, statistics: Statistics) -> Manifest:
        """The command's own fields of the manifest, and of its `last_run`."""

    @abstractmethod
    def publish(self, job: "Job", manifest: Manifest, statistics: Statistics) -> None:
        """Write `report.html` and the data set card."""


@dataclass(frozen=True)
class Running:
    """How one run goes. Unlike a recipe, this may change from one run to the next."""

    limit: int | None = None
    on_conflict: str | None = None
    verify: bool = False
    score_only: bool = False
    fetches: bool = False  # whether some of its files are a crawl's, known only by name
    has_older_texts: bool = False  # whether cleaning a finished file again would change its pages
    gpus: tuple[str, ...] = ()  # of this machine, each to get a process


@dataclass(frozen=True)
class Job:
    """It travels to every worker, so it holds no list of files."""

    recipe: Recipe
    stages: tuple[Stage, ...]
    report: Report
    output: Output
    running: Running
    aside: Aside  # renames the input columns whose names the stages' columns take
    lenders: tuple[Output, ...] = ()  # whose saved work may be reused
    record: Mapping[str, Any] = field(default_factory=dict)  # for later runs, beside the recipe
    started: float = field(default_factory=time.time)

    def __post_init__(self) -> None:
        reasons = [*_RESERVED, *(reason for stage in self.stages for reason in stage.reasons)]
        columns = [column.casefold() for stage in self.stages for column in stage.columns]
        for kind, names in (("reason", reasons), ("column", [*columns, *_INPUT_COLUMNS])):
            if taken := [name for name, count in Counter(names).items() if count > 1]:
                raise EdusieveError(
                    f"A stage's {kind} `{taken[0]}` is taken. Give it another name."
                )

    def find(self, kind: type[S]) -> S | None:
        return next((stage for stage in self.stages if isinstance(stage, kind)), None)

    @property
    def changes_text(self) -> bool:
        return any(stage.changes_text for stage in self.stages)

    @property
    def reasons(self) -> dict[str, str]:
        return _WHOLE_FILES | reasons_of(self.stages)

    def schema(self, inputs: pa.Schema) -> pa.Schema:
        """The columns of the shards, given those of all inputs together."""
        fields = {column.name: column for column in self.aside.schema(inputs)}
        for stage in self.stages:
            fields = stage.arrange(fields | {n: pa.field(n, t) for n, t in stage.columns.items()})
        return schemas.bare(one for name, one in fields.items() if not name.startswith(INTERNAL))
