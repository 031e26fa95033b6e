"""`report.html` and the data set card, from the manifest and the merged statistics."""

import re
from datetime import UTC, datetime
from typing import Any

import yaml

from edusieve.models.classifiers.source import PUBLISHED, SMALL
from edusieve.models.keep import Keep
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.statistics import Excerpt, Statistics
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.outputs.distributions import Distribution, agreement
from edusieve.transforms.outputs.other_cuts import other_cuts, why_no_command
from edusieve.transforms.outputs.render import render
from edusieve.transforms.outputs.tally import MOST_COMPARED, measures
from edusieve.transforms.stages.decontaminate import Decontaminate
from edusieve.version import __version__

_MOST_DUMPS, _MOST_SITES = 200, 10
_PUBLIC = re.compile(
    r"hf://datasets/[^/]+/[^/]+|s3://commoncrawl(?=/)|https://data\.commoncrawl\.org(?=/)"
)


def write_report_and_card(job: Job, manifest: dict[str, Any], statistics: Statistics) -> None:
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
    settings, dumps = manifest["settings"], statistics.groups("dump")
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
    seen, strata = set(), {}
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
