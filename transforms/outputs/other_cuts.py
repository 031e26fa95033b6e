"""What other cuts would keep of an output's scored pages, and the commands that make them."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from edusieve.transforms.outputs.distributions import Distribution

_PERCENTS = (1, 5, 10, 20, 30, 50)


@dataclass(frozen=True)
class OtherCut:
    name: str
    lowest: str
    pages: int
    tokens: int | None
    exact_tokens: bool
    current: bool
    command: str


def other_cuts(url: str, manifest: dict[str, Any], scores: Distribution) -> Iterator[OtherCut]:
    """`--scores` inherits the rules, so each command replaces or lifts all but `--where`."""
    settings, measure = manifest["settings"], scores.measure
    topped = settings["top"] or settings["top_tokens"]
    alone = len(manifest["models"]) == 1
    mark = "" if alone and measure.label is None else f"{measure.sql}-"

    column = measure.column.removesuffix("score") + "int_score"
    low = scores.wants_low
    for edge in range(1, 6) if measure.label is None else ():  # It lies just below this grade.
        grade = 5 - edge if low else edge
        rule = f"{column} {'<=' if low else '>='} {grade}"
        flag = ("--threshold", str(grade)) if alone and not low else ("--keep", rule)
        flags = [flag, ("--top", "100%")] if topped else [flag]
        current = not topped and (settings["threshold"] == grade or settings["keep"] == rule)
        pages, tokens = scores.with_grades(range(grade + 1) if low else range(grade, 6))
        command = _command(url, manifest, f"{mark}{'up-to' if low else 'threshold'}-{grade}", flags)
        name = rule if flag[0] == "--keep" else " ".join(flag)
        falls_at = grade + 0.5 if low else grade - 0.5
        yield OtherCut(name, str(falls_at), pages, tokens, True, current, command)

    # A value that starts with a minus would pass for an option.
    ranking = f"0 - {measure.sql}" if low else measure.sql
    for percent in _PERCENTS:
        share = {"keep": "true", "top": f"{percent}%", "by": ranking}
        flags = [(f"--{name}", value) for name, value in share.items()]
        flags += [("--per", "true")] if settings["per"] else []
        current = share.items() <= settings.items() and settings["per"] in (None, "true")
        pages = (scores.pages * percent + 99) // 100
        lowest, about = scores.best(pages)
        command = _command(url, manifest, f"{mark}{'lowest' if low else 'top'}-{percent}", flags)
        name = f"The lowest {percent}%" if low else f"--top {percent}%"
        yield OtherCut(name, lowest, pages, about, False, current, command)


def why_no_command(manifest: dict[str, Any]) -> str | None:
    """Set where `--scores` would read other pages than those that the tables count."""
    paths = [item["path"] for item in _held(manifest)]
    cut_short = any(item["partial"] for item in _held(manifest)[:-1])
    has_ended = "id" in manifest["last_run"]
    if not has_ended or manifest["problems"] or manifest["unfinished"] or cut_short:
        return "Finish this output, and the report will give the command for each cut."
    if len(set(paths)) < len(paths):
        return "No command is given: an input was overwritten, so its pages cannot be cut again."
    if not all(stage["option"] for stage in manifest["stages"]):
        return "No command is given: pass `scores` and the same `stages` to edusieve.curate."
    return None


def _held(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    return [item for item in manifest["inputs"] if item.get("dropped_as") != "replaced_file"]


def _command(url: str, manifest: dict[str, Any], name: str, rule: list[tuple[str, str]]) -> str:
    name = re.sub(r"[^\w-]+", "-", name)
    # What lies beside a bucket is someone else's bucket.
    beside = name if re.fullmatch(r"\w+://[^/]*/?", url) else f"{url}-{name}"
    flags: list[tuple[str, ...]] = [("--scores", url), ("--output", beside), *rule]
    flags += [("--stage", stage["option"] or "") for stage in manifest["stages"]]
    if any(manifest["settings"].get(name) for name in ("prefilter", "recall", "scored_only")):
        flags.append(("--scored-only",))
    if any(item["partial"] for item in _held(manifest)):
        flags.append(("--limit", str(sum(item["rows"] for item in _held(manifest)))))
    return " \\\n  ".join(["edusieve curate", *map(shlex.join, flags)])
