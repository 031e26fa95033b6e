"""What `curate` tells of its output: in the manifest, in `report.html` and in the card."""

import re
from collections import Counter
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
import yaml

from edusieve.models.classifiers.interface import Classifier
from edusieve.models.classifiers.source import PUBLISHED, SMALL
from edusieve.models.keep import Keep
from edusieve.models.prefilter.prefilter import SETTINGS
from edusieve.transforms.engine.batch import Batch
from edusieve.transforms.engine.job import Job, Manifest, Report
from edusieve.transforms.engine.stage import Chunk
from edusieve.transforms.engine.statistics import Excerpt, Statistics
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.outputs.distributions import Distribution, agreement
from edusieve.transforms.outputs.other_cuts import other_cuts, why_no_command
from edusieve.transforms.outputs.render import render
from edusieve.transforms.outputs.tally import MOST_COMPARED, Tally, measures, tally_speed
from edusieve.transforms.stages.conditions import KeepIf, Threshold
from edusieve.transforms.stages.decontaminate import BENCHMARK, Decontaminate
from edusieve.transforms.stages.prefilter import AUDITED, PREFILTER, SkipUnlikely
from edusieve.transforms.stages.score import Models
from edusieve.transforms.stages.top import RANK, Top
from edusieve.transforms.state.chunks import Work
from edusieve.transforms.state.entries import LIVE
from edusieve.transforms.state.ledger import Ledger
from edusieve.version import __version__

_AFTER_SCORING = [*Threshold.reasons, *KeepIf.reasons, *Decontaminate.reasons, *Top.reasons]
_MOST_DUMPS, _MOST_SITES = 200, 10
_PUBLIC = re.compile(
    r"hf://datasets/[^/]+/[^/]+|s3://commoncrawl(?=/)|https://data\.commoncrawl\.org(?=/)"
)


class ScoreReport(Report):
    def __init__(
        self, models: Models, rules: list[str | None], benchmarks: Decontaminate | None
    ) -> None:
        """`rules` are --by and then --keep."""
        self._models = models
        self._tally = Tally(models.schema, tuple(filter(None, rules)))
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
        _write_report_and_card(job, manifest, statistics)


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


def _write_report_and_card(job: Job, manifest: dict[str, Any], statistics: Statistics) -> None:
    output, settings, models = job.output, manifest["settings"], manifest["models"]
    keep = None if settings["keep"] else Keep.of(settings["threshold"], settings["min_score"])
    benchmarks = job.find(Decontaminate)
    facts = {
        "manifest": manifest,
        "statistics": statistics,
        "settings": settings,
        "models": models,
        "pages": manifest["pages"],
        "last": manifest["last_run"],
        "keep": keep,
        "prefix": f"{models[0]['name']}_" if models and models[0]["name"] else "",
        "reasons": job.reasons,
        "version": __version__,
        "contaminated": benchmarks.examples(statistics) if benchmarks else [],
    }
    output.write(
        "report.html", render("report.html", facts | _report(output, manifest, statistics, keep))
    )
    output.write("README.md", render("README.md", facts | _card(manifest, statistics)))


def _report(
    output: Folder, manifest: dict[str, Any], statistics: Statistics, keep: Keep | None
) -> dict[str, Any]:
    settings = manifest["settings"]
    dumps = statistics.groups("dump")
    rules = [settings["by"], settings["keep"]]
    only_rule = None if manifest["top"] else keep
    sections, measured = [], []
    for model in manifest["models"]:
        own = measures(model["columns"][bool(model["labels"])], model["labels"], rules)
        measured += own
        scores = [Distribution(measure, statistics, only_rule) for measure in own]
        tables = [(one, list(other_cuts(output.url, manifest, one))) for one in scores if one.pages]
        sections.append((model, tables))
    sites = statistics.sites()
    shown = [site for site in sites[:_MOST_SITES] if site.pages > 1]
    return {
        "url": output.url,
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "sections": sections,
        "no_command": why_no_command(manifest),
        "agreement": list(agreement(measured, statistics)),
        "uncompared": measured[MOST_COMPARED:],
        "sites": shown,
        "other_sites": max([statistics.unlisted, *(site.most for site in sites[len(shown) :])]),
        "excerpts": _distinct(statistics),
        "dumps": dict(list(dumps.items())[:_MOST_DUMPS]),
        "more_dumps": max(0, len(dumps) - _MOST_DUMPS),
    }


def _distinct(statistics: Statistics) -> dict[str, list[Excerpt]]:
    """Each stratum's examples, without those that an earlier one shows."""
    seen = set()
    strata = {}
    for stratum in ("above", "below", "kept", "dropped", *"543210"):
        pages = [page for page in statistics.excerpts[stratum] if page.text not in seen]
        seen |= {page.text for page in pages}
        if pages:
            strata[stratum] = pages
    return strata


def _card(manifest: dict[str, Any], statistics: Statistics) -> dict[str, Any]:
    """The card may be published, so it names no folder, private bucket or host."""
    paths = [item["path"] for item in manifest["inputs"]]
    refs = [model["model"] for model in manifest["models"]]
    return {
        "card_header": card_header(manifest),
        "origins": sorted({found[0] for path in paths if (found := _PUBLIC.match(path))}),
        "files": [_last_part(path) for path in paths],
        "dumps": [name for name in statistics.groups("dump") if name],
        "public": _public,
        "educational": any(ref["name"] in (PUBLISHED, SMALL) for ref in refs),
    }


def _public(name: str) -> str:
    """A hub name as it is, and of a path or URL only its end."""
    return name if re.fullmatch(r"\w[\w.-]*/[\w.-]+(/[\w.-]+)?", name) else _last_part(name)


def _last_part(url: str) -> str:
    return re.split(r"[/\\]", url.partition("?")[0].rstrip("/"))[-1]


def card_header(manifest: dict[str, Any]) -> str:
    folders = sorted({shard["path"].split("/")[1] for shard in manifest["shards"]})
    paths = {folder: f"data/{folder}/*.parquet" for folder in folders}
    configs = [
        {"config_name": name, "data_files": [{"split": "train", "path": path}]}
        for name, path in (paths | {"default": "data/*/*.parquet"}).items()
    ]
    configs.sort(key=lambda config: config["config_name"] != "default")
    header = {"task_categories": ["text-generation"], "tags": ["edusieve"], "configs": configs}
    return yaml.safe_dump(header, sort_keys=False)
