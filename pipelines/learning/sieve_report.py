"""What `sieve` says about a finished filter: on the terminal, in its card and in its report."""

from typing import Any

from edusieve.models.classifiers.source import ModelRef
from edusieve.models.keep import CUT
from edusieve.models.sieve.filter_audit import SETTLED
from edusieve.models.sieve.sieve import Sieve
from edusieve.pipelines.cli.learning import describe_spending
from edusieve.transforms.outputs.model_folder import model_card
from edusieve.transforms.outputs.render import render

_NAMES = {"balanced_accuracy": "balanced accuracy", "f1": "F1"}
_MISTAKES, _EXAMPLES = 15, 6
_STILL_CHANGING = 0.1


def describe(report: dict[str, Any]) -> list[str]:
    learning, cost = report["learning"], report["filter"]
    price = cost.get("dollars_per_million_pages")
    yours = f", and {learning['yours']:,} yours" if learning["yours"] else ""
    return [
        f"Learned from {learning['labels']:,} labels, {learning['passed']:,} of them PASS{yours}. "
        f"The filter keeps {learning['kept_share']:.1%} of pages.",
        *_describe_audit(report["audit"]),
        *_audit_advice(report),
        *_outlook(report["curve"]),
        *describe_spending(report["oracle"]),
        f"A million pages by filter: {cost['hours_per_million_pages']:,.2f} hours on "
        + cost["hardware"]
        + (" (--machine-price gives the cost)." if price is None else f", ${price:,.2f}."),
    ]


def _describe_audit(audit: dict[str, Any] | None) -> list[str]:
    if not audit:
        return ["Not audited: its quality is unknown. Raise --budget or --audit-share."]
    lines = [
        f"From a weighted audit of {audit['pages']:,} pages that it never saw "
        f"({audit['confidence']:.0%} intervals):"
    ]
    for name, figure in audit["figures"].items():
        shown = "{value:.2f}  ({low:.2f} to {high:.2f})".format(**figure) if figure else "unknown"
        lines.append(f"  {_NAMES.get(name, name):<18} {shown}")
    return lines


def _audit_advice(report: dict[str, Any]) -> list[str]:
    """How to narrow its intervals, and what became of the user's corrections."""
    if not (audit := report["audit"]):
        return []
    lines = []
    goal = f"narrow recall's interval to {SETTLED}"
    if audit["pages_to_settle"] is None:
        lines.append(f"The held-out pages hold too few PASS to {goal}. Raise --pool-size.")
    elif more := audit["pages_to_settle"] - audit["pages"]:
        lines.append(f"About {more:,} more audit calls (--budget, --audit-share) would {goal}.")
    changed = report["learning"]["yours_in_audit"]
    if changed and audit["checked"]:
        lines.append(f"Every page of the audit was checked, and {changed:,} labels were corrected.")
    elif changed:
        lines.append(
            f"The {changed:,} labels changed in the audit do not count in its favour until all of "
            "its rows are read: in labels.csv, change `audit` from yes to checked in each."
        )
    return lines


def _outlook(curve: list[dict[str, Any]]) -> list[str]:
    if len(curve) < 2:
        return []
    changed = curve[-2]["changed"]
    verdict = "It is still learning: raise --budget, or add --labels"
    if changed < _STILL_CHANGING:
        verdict = "It has nearly settled: another --encoder may do more than further labels"
    return [f"The last quarter of the labels changed {changed:.0%} of its kept pages. {verdict}."]


def card(report: dict[str, Any], encoder: ModelRef) -> bytes:
    about = (
        "Above 2.5 means PASS.\nIt was made by `edusieve sieve`.\n\n"
        "`labels.csv`, `report.html` and `_state/` hold the text of pages. The model needs\n"
        "none of them, so leave them out if you publish it."
    )
    training = {"encoder": report["encoder"]}
    source = "The labels are the maker's own."
    if report["oracle"]["calls"]:
        training |= {"prompt": report["prompt"], "oracle": report["oracle"]["model"]}
    if report["oracle"]["calls"] or report["learning"]["yours"] < report["learning"]["labels"]:
        source = "The oracle's labels are model-labelled, and the audit cannot see its mistakes."
    results = "\n".join(describe(report))
    return model_card(encoder, training, about=about, source=source, results=results)


def html(report: dict[str, Any], sieve: Sieve) -> bytes:
    wrong = [entry for entry in sieve.rows if entry.disagreement > 0]
    wrong.sort(key=lambda entry: -entry.disagreement)
    # The labelled pages were chosen for being hard, so the examples come from the others.
    others = [entry for entry in sieve.entries if not entry.is_known]
    kept = [entry for entry in others if entry.score > CUT]
    dropped = [entry for entry in others if entry.score <= CUT]
    facts = report | {
        "advice": _audit_advice(report),
        "outlook": _outlook(report["curve"]),
        "spending": describe_spending(report["oracle"]),
        "labelled": len(sieve.rows),
        "wrong": len(wrong),
        "wrongly_kept": [entry for entry in wrong if not entry.passes][:_MISTAKES],
        "wrongly_dropped": [entry for entry in wrong if entry.passes][:_MISTAKES],
        "examples": {
            "Just kept": sorted(kept, key=lambda entry: entry.score)[:_EXAMPLES],
            "Just dropped": sorted(dropped, key=lambda entry: -entry.score)[:_EXAMPLES],
            "Kept, at random": kept[:_EXAMPLES],
            "Dropped, at random": dropped[:_EXAMPLES],
        },
    }
    return render("filter.html", facts)
