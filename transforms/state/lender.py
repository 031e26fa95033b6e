"""Another output, as a source of saved scores or cleaned pages."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from edusieve.models.errors import EdusieveError
from edusieve.models.keep import Keep
from edusieve.transforms.inputs import storage
from edusieve.transforms.inputs.pages import text_hashes
from edusieve.transforms.inputs.sample import Page
from edusieve.transforms.state.chunks import SavedScores, Scores
from edusieve.transforms.state.entries import Entry, Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import Output, Record
from edusieve.transforms.state.reuse import EarlierScores, Hints


@dataclass(frozen=True)
class Lender:
    output: Output
    record: Record

    @classmethod
    def load(cls, url: str, command: str = "curate") -> Self:
        output = Output(storage.canonical(url).removesuffix("/_scores"))
        if (record := output.record()) is None or record["command"] != command:
            kind, option = ("scores", "--scores") if command == "curate" else ("pages", "--parts")
            raise EdusieveError(
                f"{url} holds no saved {kind}. Give {option} the output of a `{command}` run."
            )
        return cls(output, record)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.record["settings"])

    @property
    def keep(self) -> Keep:
        return Keep.of(self.settings["threshold"], self.settings["min_score"])

    @property
    def fingerprints(self) -> dict[str | None, str]:
        return fingerprints(self.settings)

    @property
    def models(self) -> dict[str | None, dict[str, Any]]:
        """By name, what pins each model again."""
        described = [dict(model) for model in self.record["models"]]
        return {model.pop("name"): model for model in described}

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.output)

    @property
    def entries(self) -> list[Entry]:
        return self.ledger.having(Status.TAKEN, Status.ACCEPTED, Status.COPY)

    def scores(self, pages: Sequence[Page], fingerprint: str) -> np.ndarray:
        """One model's, with NaN where it saved none for that very text. Texts must be whole."""
        saved = SavedScores(self.output, fingerprint, self.settings)
        hints = Hints(self.ledger)
        size = self.settings["chunk_size"]
        scores = Scores(np.full(len(pages), np.nan), text_hashes([page.text for page in pages]))
        chunks = defaultdict(list)
        for index, page in enumerate(pages):
            chunks[page.file, page.row - page.row % size].append(index)

        def fill(chunk: tuple[Any, int]) -> None:
            places = [(saved, key) for key in hints(Entry("", "", chunk[0]))]
            EarlierScores(places, chunk[1]).fill(scores, np.array(chunks[chunk]))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(fill, chunks))
        return scores.values


def fingerprints(settings: dict[str, Any]) -> dict[str | None, str]:
    """Each model's, by its name."""
    models = settings["model"]
    return dict(models) if isinstance(models, dict) else {None: models}
