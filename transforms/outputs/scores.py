"""What `curate` counts as it writes, and what its manifest says of models and scores."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np

from edusieve.models.classifiers.interface import Classifier
from edusieve.models.prefilter.prefilter import SETTINGS
from edusieve.transforms.engine.batch import Batch
from edusieve.transforms.engine.job import Job, Manifest, Report
from edusieve.transforms.engine.stage import Chunk
from edusieve.transforms.engine.statistics import Statistics
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.outputs.report import write_report_and_card
from edusieve.transforms.outputs.tally import Tally, tally_speed
from edusieve.transforms.stages.conditions import KeepIf, Threshold
from edusieve.transforms.stages.decontaminate import BENCHMARK, Decontaminate
from edusieve.transforms.stages.prefilter import AUDITED, PREFILTER, SkipUnlikely
from edusieve.transforms.stages.score import Models
from edusieve.transforms.stages.top import RANK, Top
from edusieve.transforms.state.chunks import Work
from edusieve.transforms.state.entries import LIVE
from edusieve.transforms.state.ledger import Ledger

_AFTER_SCORING = [*Threshold.reasons, *KeepIf.reasons, *Decontaminate.reasons, *Top.reasons]


class ScoreReport(Report):
    def __init__(
        self, models: Models, rules: list[str | None], benchmarks: Decontaminate | None
    ) -> None:
        """`rules` are --by and then --keep."""
        self._models, self._tally = models, Tally(models.schema, tuple(filter(None, rules)))
        self._benchmarks = benchmarks

    def tally(self, statistics: Statistics, batch: Batch, chunk: Chunk) -> None:
        names = batch.table.column_names
        scored = batch.kept | np.isin(batch.reasons, _AFTER_SCORING)
        statistics.counts["scoring"]["pages"] += int(scored.sum())
        if batch.start == chunk.start:
            tally_speed(statistics, chunk.speed)
        if AUDITED in names:
            audited = scored & np.asarray(batch.table[AUDITED].fill_null(False))
            kept = int((audited & batch.kept).sum())
            statistics.counts["audit"].update(pages=int(audited.sum()), kept=kept)
        if self._benchmarks and BENCHMARK in names:
            self._benchmarks.tally(statistics, batch)
        ranks = batch.table[RANK].to_numpy() if RANK in names else None
        self._tally(statistics, batch, scored, ranks)

    def describe(self, job: Job, ledger: Ledger, statistics: Statistics) -> Manifest:
        models = [_model(name, one) for name, one in self._models.named.items()]
        return {
            "model": models[0]["model"],
            "models": models,
            "int_score_histogram": _histogram(models, statistics),
            "score_ranges": {} if statistics.older_files else statistics.ranges,
            "top": ledger.notes.get("top"),
            "duplicates": ledger.notes.get("duplicates"),
            "contamination": self._benchmarks and self._benchmarks.describe(statistics),
            "prefilter": _recall(job.find(SkipUnlikely), statistics),
            "scored_on": [_setup(*pair) for pair in statistics.groups("hardware").items()],
            "last_run": _last_run(ledger) | {"score_only": job.running.score_only},
        }

    def publish(self, job: Job, manifest: Manifest, statistics: Statistics) -> None:
        write_report_and_card(job, manifest, statistics)


def _model(name: str | None, classifier: Classifier) -> dict[str, Any]:
    return {
        "name": name,
        "model": asdict(classifier.ref),
        "columns": list(classifier.columns(classifier.blank(0), name)),
        "labels": list(classifier.labels),
        "token_cut": classifier.token_cut,
        "windows": classifier.windows,
        "template": classifier.template,
        "sieve": classifier.sieve,
    }


def _histogram(models: list[dict[str, Any]], statistics: Statistics) -> dict[str, int] | None:
    if len(models) != 1 or models[0]["labels"]:
        return None
    grades = statistics.counts[f"grades:{models[0]['columns'][0]}"]
    return {str(grade): grades[str(grade)] for grade in range(6)}


def _setup(name: str, work: Counter[str]) -> dict[str, Any]:
    device, precision, path, *_ = *name.split(" | "), None
    return {"device": device, "precision": precision, "path": path, "pages": work["pages"]}


def _recall(stage: SkipUnlikely | None, statistics: Statistics) -> dict[str, Any] | None:
    if stage is None or not Folder(stage.url).read(SETTINGS):
        return None
    from edusieve.models.prefilter.recall import estimate_recall  # SciPy is slow to import.

    pages, audit = statistics.counts["pages"], statistics.counts["audit"]
    found = estimate_recall(
        kept_through=pages["kept"] + audit["removed"] - audit["kept"],
        unscored=pages[PREFILTER],
        audited=audit["pages"],
        audited_kept=audit["kept"],
    )
    return {
        "path": stage.url,
        "promised_recall": stage.promised_recall,
        "audited": audit["pages"],
        "audited_kept": audit["kept"],
        "recall": found[0] if found else None,
        "recall_interval": list(found[1:]) if found else None,
        "below_promise": bool(found and found[0] < stage.promised_recall),
    }


def _last_run(ledger: Ledger) -> dict[str, Any]:
    workers = Work.by_worker(Work(**one) for one in ledger.notes["work"].get("scoring", []))
    scored = sum(work.scored for work in workers)
    seconds = max(w.ended for w in workers) - min(w.began for w in workers) if workers else 0
    with_score = sum(entry.with_score for entry in ledger.having(*LIVE) if entry.listed)
    return {
        "scored": scored,
        "pages_per_second": round(scored / seconds, 2) if seconds else None,
        "reused": with_score - scored,
        "workers": len(workers),
    }
