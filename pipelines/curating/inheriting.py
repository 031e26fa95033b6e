"""What `--scores` supplies where an option is not given."""

import logging
import os
from dataclasses import replace
from typing import Any

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.curating.options import CurateOptions, Model
from edusieve.transforms.engine.recipe import Settings, agreed, flag
from edusieve.transforms.inputs import storage
from edusieve.transforms.state.claim import reaching
from edusieve.transforms.state.entries import Entry, Status
from edusieve.transforms.state.lender import Lender
from edusieve.transforms.state.output import MANIFEST, Output

log = logging.getLogger(__name__)


def inherit(
    options: CurateOptions, lenders: list[Lender]
) -> tuple[CurateOptions, list[Entry] | None]:
    """The options in full and, if no input is given, the files that the lenders hold."""
    output = Output(storage.canonical(options.run.output))
    with reaching(output.url):
        record = output.record() if not os.path.isfile(output.url) else None
    own = [Lender(output, record)] if record else []  # Its first run has chosen already.
    asked, inherited = options.asked.inherit(_settings(own or lenders))
    prefilter = _prefilter_of_parts(lenders) if options.prefilter is None else {}
    models = options.models or _models(lenders)
    if len(models) > 1 and "threshold" in inherited:  # A threshold is about one model.
        asked = replace(asked, threshold=None, min_score=None)
        inherited |= {"threshold": None, "min_score": None}
    inherited |= prefilter
    if options.run.stages is None and not own:
        _require_stages(lenders)
    usual = {"text_column": "text", "precision": "auto", "dedup_within": "all"}
    shown = [f"{flag(k)} {v}" for k, v in inherited.items() if v not in (None, usual.get(k))]
    if shown:
        log.info("From --scores: %s.", ", ".join(shown))

    run, files = options.run, None
    if not run.input:
        run = replace(run, input=_joined(lenders, "inputs"))
        files = _held(lenders)
    if files is None and not run.exclude:
        run = replace(run, exclude=_joined(lenders, "exclude"))
    return replace(options, run=run, asked=asked, models=models, **prefilter), files


def _settings(lenders: list[Lender]) -> dict[str, Settings]:
    return {lender.output.url: lender.settings for lender in lenders}


def _require_stages(lenders: list[Lender]) -> None:
    """Code runs only when the user names it, and leaving it out would keep other pages."""
    for lender in lenders:
        if names := [stage.partition("@")[0] for stage in lender.settings.get("stages") or []]:
            raise EdusieveError(
                f"{lender.output.url} was made with your own stages: {', '.join(names)}. Name them "
                "again with --stage, or pass --stage none to score and keep what they dropped."
            )


def _prefilter_of_parts(lenders: list[Lender]) -> dict[str, Any]:
    """Without it, a join would score all that its parts skipped."""
    parts = [lender for lender in lenders if lender.settings.get("part")]
    if not (parts and agreed(["prefilter", "audit_share"], _settings(parts))["prefilter"]):
        return {}
    manifest = parts[0].output.read_json(MANIFEST)  # Without one, it is refused as unfinished.
    path = manifest and manifest["prefilter"]["path"]
    return {"prefilter": path, "audit_share": parts[0].settings["audit_share"]}


def _models(lenders: list[Lender]) -> list[Model]:
    models: dict[str | None, tuple[Model, str]] = {}
    for lender in lenders:
        for name, settings in lender.models.items():
            found = Model(name, **settings).as_made(settings), lender.fingerprints[name]
            if models.setdefault(name, found)[1] != found[1]:
                raise EdusieveError(
                    "The outputs in --scores have different models under one name. "
                    "Name each with --model NAME=MODEL."
                )
    return [model for model, _ in models.values()]


def _held(lenders: list[Lender]) -> list[Entry] | None:
    """The lenders' files. None after a trial, which saw only the start of its input."""
    held = []
    for lender in lenders:
        manifest = lender.output.read_json(MANIFEST) or {}
        if manifest.get("last_run", {}).get("limit") and not manifest["complete"]:
            return None
        for entry in lender.ledger.having(Status.TAKEN, Status.ACCEPTED):
            if entry.conflict:
                raise EdusieveError(
                    f"{entry.url} is in conflict in {lender.output.url}. Settle that first, or "
                    "say which files to read with --input."
                )
        held += lender.entries
    # That several outputs each hold a file does not settle whether it fits beside the others'.
    return held if len(lenders) == 1 else [replace(one, status=Status.TAKEN) for one in held]


def _joined(lenders: list[Lender], name: str) -> list[str]:
    return list(dict.fromkeys(item for one in lenders for item in one.record.get(name, [])))
