"""`manifest.json`, built from the receipts of what was really written."""

import json
from collections import Counter

from edusieve.transforms.engine.job import Job, Manifest
from edusieve.transforms.engine.statistics import Statistics
from edusieve.transforms.inputs import schemas
from edusieve.transforms.stages.users import UserStage
from edusieve.transforms.state.entries import DROPPED_AS, LIVE, Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import FORMAT, MANIFEST
from edusieve.transforms.state.receipts import CONTAMINATED, DROPPED, KEPT

_TOTALS = "_state/statistics.json"
_MOST_SITES = 50_000


def begin(job: Job, ledger: Ledger) -> None:
    """Mark the output unfinished, before anything in it changes."""
    statistics = totals(ledger)
    publish(job, describe(job, ledger, statistics), statistics)


def publish(job: Job, manifest: Manifest, statistics: Statistics) -> None:
    job.report.publish(job, manifest, statistics)
    fields = (f"  {json.dumps(name)}: {_as_json(value)}" for name, value in manifest.items())
    job.output.write(MANIFEST, ("{\n" + ",\n".join(fields) + "\n}\n").encode())


def _as_json(value: object) -> str:
    """A list may have an item for each of a dump's files, so an item takes one line."""
    if isinstance(value, list) and value:
        return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
    return json.dumps(value, indent=2, allow_nan=False).replace("\n", "\n  ")


def describe(job: Job, ledger: Ledger, statistics: Statistics) -> Manifest:
    receipts, counts = ledger.receipts, statistics.counts
    inputs = []
    dropped = Counter(counts["pages"])
    for entry in sorted(ledger.having(*LIVE), key=lambda entry: entry.url):
        item = {"path": entry.url, "rows": entry.rows, "partial": entry.limit is not None}
        item |= {"dropped_as": reason} if (reason := DROPPED_AS.get(entry.status)) else {}
        if receipt := receipts.get(entry.id):
            names = [shard.path for shard in receipt.shards_in(KEPT)]
            inputs.append(item | {"rows": receipt.rows, "kept": receipt.kept, "shards": names})
        elif reason and entry.listed and not job.recipe.save_dropped:
            dropped[reason] += entry.rows
            inputs.append(item | {"kept": 0, "shards": []})
    shards = sorted((s for r in receipts.values() for s in r.shards), key=lambda s: s.path)
    owed = [*ledger.having(Status.TAKEN), *ledger.with_shards()]
    columns = ledger.columns()
    own = job.report.describe(job, ledger, statistics)
    running = job.running
    verified = ledger.notes["work"].get("damaged", 0) if running.verify else None
    thinned = set(ledger.notes.get("thinned_shards", []))
    removed = ledger.notes["work"].get("removed", 0)
    users = [stage for stage in job.stages if isinstance(stage, UserStage)]
    return {
        "format_version": FORMAT,
        "complete": False,
        "problems": [],
        "pages": {
            "read": sum(item["rows"] for item in inputs),
            "kept": sum(receipt.kept for receipt in receipts.values()),
            "dropped": {name: n for name, n in sorted(dropped.items()) if n and name != "kept"},
        },
        "tokens_kept": counts["tokens"]["kept"] if counts["tokens"].total() else None,
        "settings": job.recipe.settings,
        "stages": [{"name": stage.name, "option": stage.option} for stage in users],
        **own,
        "last_run": own["last_run"]
        | {"limit": running.limit, "verified": verified, "removed": removed},
        "stored_as_text": schemas.stored_as_text(columns),
        "repaired_characters": sum(entry.repaired for entry in ledger.having(Status.ACCEPTED)),
        # A key named `text` would make this file pass for a page when the output is an input.
        "columns": [{"name": field.name, "type": str(field.type)} for field in job.schema(columns)],
        "inputs": inputs,
        "unfinished": sorted(entry.url for entry in owed if entry.id not in receipts),
        "left_out": [
            {"path": url, "reason": why} for url, why in ledger.notes.get("left_out", {}).items()
        ],
        "shards": [vars(shard) for shard in shards if shard.folder == KEPT],
        "thinned": sorted(thinned.union(*(receipt.thinned for receipt in receipts.values()))),
        "dropped_shards": [vars(shard) for shard in shards if shard.folder == DROPPED],
        "contaminated_shards": [vars(shard) for shard in shards if shard.folder == CONTAMINATED],
    }


def totals(ledger: Ledger, *, save: bool = True) -> Statistics:
    """The whole output's statistics. They are saved, so that a run merges only its new receipts."""
    versions = {ledger.receipt_versions[entry_id]: entry_id for entry_id in ledger.receipts}
    saved = ledger.output.read_json(_TOTALS)
    counted = set(saved["receipts"]) if saved else set()
    if not counted <= versions.keys():  # A file's share cannot be taken out again.
        counted = set()
    whole = Statistics.from_json(saved["statistics"]) if counted else Statistics()
    new = [entry_id for version, entry_id in versions.items() if version not in counted]
    for _, record in ledger.records(new):
        whole.merge(Statistics.from_json(record["statistics"]))
        if len(whole.counts["sites"]) > 2 * _MOST_SITES:
            whole.keep_sites(_MOST_SITES)
    if save and (new or (saved and not counted)):
        statistics = whole.to_json(sites=2 * _MOST_SITES)
        ledger.output.write_json(_TOTALS, {"receipts": list(versions), "statistics": statistics})
    return whole
