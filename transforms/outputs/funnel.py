"""`prepare`'s report and card: where the pages went, step by step, and what each rule costs.

A rule's measure is counted in the bins between a few fixed thresholds, so files' counts add up.
"""

import json
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from edusieve.transforms.engine.batch import Batch
from edusieve.transforms.engine.job import Job, Manifest, Report
from edusieve.transforms.engine.stage import Chunk
from edusieve.transforms.engine.statistics import Statistics, page_name
from edusieve.transforms.outputs.render import render
from edusieve.transforms.outputs.report import card_header
from edusieve.transforms.stages.cleaning import language, notation, rules
from edusieve.transforms.stages.cleaning.addresses import without_addresses
from edusieve.transforms.stages.cleaning.rules import RULES, Rule
from edusieve.transforms.state.ledger import Ledger
from edusieve.version import __version__

Thresholds = Mapping[str, float | None]

_FACTORS = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3)  # of a rule's usual threshold
_USUAL = language.THRESHOLDS | {rule.name: rule.threshold for rule in RULES}
_SIDES = dict.fromkeys(language.THRESHOLDS, rules.BELOW) | {r.name: r.side for r in RULES}
_MOST_LANGUAGES = 20
# Each file's receipt holds examples for some thirty reasons.
_EXAMPLE_CHARACTERS = 240


class Choice(NamedTuple):
    threshold: float | None
    pages: int  # whose measure passes this threshold and no stricter one
    kept: int  # by all rules together
    option: str


class Cost(NamedTuple):
    rule: Rule
    meaning: str
    threshold: float | None
    fails: int
    alone: int
    choices: list[Choice]


class FunnelReport(Report):
    def __init__(self, replace_addresses: bool, thresholds: Thresholds) -> None:
        self._replace_addresses = replace_addresses
        self._thresholds = thresholds

    def tally(self, statistics: Statistics, batch: Batch, chunk: Chunk) -> None:
        languages = batch.table["language"].to_pylist()
        for code, kept in zip(languages, batch.kept.tolist(), strict=True):
            if code:
                statistics.counts[f"language:{code}"].update(read=1, kept=int(kept))
        for text in compress(batch.texts, batch.kept):
            statistics.counts["kept_with"].update(notation.Prose(text or "").kinds, pages=1)
        measures = _measures(batch)
        _count(statistics, measures[~np.isnan(measures).all(axis=1)], self._thresholds)
        scores = dict(zip((rule.name for rule in RULES), measures.T, strict=True))
        scores |= dict.fromkeys(language.THRESHOLDS, np.asarray(batch.table["language_score"]))
        examples = [self._example(batch, row) for row in range(len(batch.texts))]
        for reason in set(batch.reasons):
            statistics.offer(
                reason or "kept",
                batch,
                batch.reasons == reason,
                ranks=batch.page_hash >> np.uint64(11),
                scores=scores.get(reason),
                texts=examples,
                note=lambda row: languages[row] or "",
            )

    def describe(self, job: Job, ledger: Ledger, statistics: Statistics) -> Manifest:
        counted = statistics.counts["kept_with"]
        return {
            "kept_with": {kind: counted[kind] for kind in notation.KINDS},
            "last_run": {"cleaned": ledger.notes["work"].get("written", 0)},
        }

    def publish(self, job: Job, manifest: Manifest, statistics: Statistics) -> None:
        languages = sorted(statistics.groups("language").items(), key=lambda one: -one[1]["read"])
        facts = {
            "manifest": manifest,
            "settings": manifest["settings"],
            "pages": manifest["pages"],
            "stages": list(_steps(job, manifest)),
            "costs": list(_costs(statistics, self._thresholds)),
            "measured": statistics.counts["rules"]["pages"],
            "uncounted": manifest["pages"]["kept"] - statistics.counts["kept_with"]["pages"],
            "excerpts": statistics.excerpts,
            "languages": languages[:_MOST_LANGUAGES],
            "more_languages": len(languages[_MOST_LANGUAGES:]),
            "spared": spared_rules(manifest["settings"]),
            "version": __version__,
            "card_header": card_header(manifest),
        }
        job.output.write("report.html", render("funnel.html", facts))
        job.output.write("README.md", render("funnel.md", facts))

    def _example(self, batch: Batch, row: int) -> str:
        text = (batch.texts[row] or "")[: 4 * _EXAMPLE_CHARACTERS].strip()
        if self._replace_addresses:  # A dropped page has not reached that stage.
            text = without_addresses(text)
        more = "..." if len(text) > _EXAMPLE_CHARACTERS else ""
        # Examples are told apart by their texts.
        return text[:_EXAMPLE_CHARACTERS] + more or page_name(batch, row)


def _measures(batch: Batch) -> np.ndarray:
    """A row for each page, which is NaN if the page did not reach the rules."""
    measures = np.full((len(batch.texts), len(RULES)), np.nan)
    if rules.MEASURES in batch.table.column_names:
        for row, values in enumerate(batch.table[rules.MEASURES].to_pylist()):
            measures[row] = np.frombuffer(values) if values else np.nan
    return measures


def spared_rules(settings: dict[str, Any]) -> list[str]:
    """Sentences that say which rules the languages other than English did not meet."""
    wanted = set(settings["languages"])
    if settings["rules"] == "none" or wanted == {"en"}:
        return []
    groups = {rules.ENGLISH: "Pages in other languages than English skip"}
    if unspaced := sorted(rules.UNSPACED if language.ANY in wanted else rules.UNSPACED & wanted):
        groups[rules.SPACED] = f"Those written without spaces ({', '.join(unspaced)}) also skip"
    return [
        f"{who}: {', '.join(rule.name for rule in RULES if rule.holds == holds)}."
        for holds, who in groups.items()
    ]


def _steps(job: Job, manifest: Manifest) -> Iterator[dict[str, Any]]:
    left, dropped = manifest["pages"]["read"], manifest["pages"]["dropped"]
    for reason, meaning in job.reasons.items():
        if count := dropped.get(reason):
            left -= count
            threshold = manifest["settings"]["thresholds"].get(reason)
            cut = "" if threshold is None else f": {_SIDES[reason]} {threshold:,g}"
            yield {"reason": reason, "meaning": meaning + cut, "dropped": count, "left": left}


def _count(statistics: Statistics, measures: np.ndarray, thresholds: Thresholds) -> None:
    """`measures` has a row for each page, with NaN for a rule that does not apply to it."""
    limits = np.array([thresholds.get(rule.name) for rule in RULES], float)
    broken = np.array([rule.drops(measures[:, n], limits[n]) for n, rule in enumerate(RULES)]).T
    passes_others = broken.sum(axis=1, keepdims=True) == broken
    passes_others &= ~np.isnan(measures[:, -1:])  # Tidying left nothing for the last rules.
    statistics.counts["rules"]["pages"] += len(measures)
    for n, rule in enumerate(RULES):
        if rule.name in thresholds:
            ladder = np.array(_ladder(rule, thresholds[rule.name]))
            bins = rule.drops(measures[:, n, None], ladder).sum(axis=1).astype(str)
            measured = bins[~np.isnan(measures[:, n])]
            others_keep = bins[passes_others[:, n]]
            statistics.counts[f"measured:{rule.name}"].update(measured.tolist())
            statistics.counts[f"otherwise_kept:{rule.name}"].update(others_keep.tolist())


def _costs(statistics: Statistics, thresholds: Thresholds) -> Iterator[Cost]:
    changed = {name: value for name, value in thresholds.items() if value != _USUAL[name]}
    for rule in RULES:
        if not (measured := statistics.groups("measured").get(rule.name)):
            continue
        current = thresholds[rule.name]
        kept = 0
        choices = []
        ladder = [*_ladder(rule, current), None]
        for number, threshold in enumerate(ladder):
            kept += statistics.counts[f"otherwise_kept:{rule.name}"][str(number)]
            option = _option(changed | {rule.name: threshold})
            choices.append(Choice(threshold, measured[str(number)], kept, option))
        now, *looser = choices[ladder.index(current) :]
        fails = sum(choice.pages for choice in looser)
        yield Cost(rule, rules.MEANINGS[rule.name], current, fails, kept - now.kept, choices)


def _ladder(rule: Rule, current: float | None) -> list[float]:
    """Round thresholds near the rule's usual one, and the current one, the strictest first."""
    usual = rule.threshold
    if usual >= 1 or not usual:
        near = {usual, *(round((usual or 4) * factor) for factor in _FACTORS)}
    else:
        shares = (usual * f if usual <= 0.5 else 1 - (1 - usual) * f for f in _FACTORS)
        near = {round(share, 4) for share in shares if 0 < share < 1}
    return sorted(near | {usual if current is None else current}, reverse=rule.side == rules.BELOW)


def _option(thresholds: Thresholds) -> str:
    values = {name: "off" if one is None else _plain(one) for name, one in thresholds.items()}
    return f"--thresholds '{json.dumps(values)}'"


def _plain(number: float) -> float:
    return int(number) if number == int(number) else number
