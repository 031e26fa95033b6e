"""What the terminal shows while a job runs, and when it ends."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from edusieve.models.errors import JobError
from edusieve.pipelines.cli import console
from edusieve.pipelines.runners.runner import Runner
from edusieve.transforms.engine import progress
from edusieve.transforms.engine.phase import Phase
from edusieve.transforms.state.output import MANIFEST, Output

log = logging.getLogger(__name__)

_MOST_PROBLEMS = 20


def follow(
    output: Output, runner: Runner, phases: Sequence[Phase], *, wait: bool
) -> dict[str, Any] | None:
    """Run a job and show its progress. Returns its manifest, or None if it goes on by itself."""
    failure = None
    try:
        with watching(output):
            runner.run(phases, wait=wait)
    except JobError as error:
        failure = error
    if not wait and not failure:
        log.info("Submitted. `edusieve status %s` shows how far the job has come.", output.url)
        return None
    written: dict[str, Any] | None = output.read_json(MANIFEST)
    if written and written["last_run"].get("id") == output.run:
        return written
    raise failure or JobError("The job ended without writing its manifest. Run it again.")


@contextmanager
def watching(output: Output) -> Iterator[None]:
    stop = threading.Event()

    def watch(meter: console.Meter) -> None:
        while not stop.wait(progress.interval(output)):
            with suppress(Exception):  # A missed look at the store must not end the display.
                if phase := progress.gather(output):
                    meter.tell(phase.label, phase.share, str(phase))

    with console.progress("Starting", total=1) as meter:
        threading.Thread(target=watch, args=[meter], daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def summary(output: Output, manifest: dict[str, Any]) -> int:
    """Print how the run ended, and return its exit status."""
    pages, last, problems = manifest["pages"], manifest["last_run"], manifest["problems"]
    if "cleaned" in last:
        work = f"Cleaned {last['cleaned']:,} pages"
    else:
        work = f"Scored {last['scored']:,} pages and reused {last['reused']:,}"
    print(f"{work} in {last['seconds']} s.")
    if last["removed"]:
        print(f"Removed {last['removed']:,} blocked pages from the shards.")
    if rate := last.get("pages_per_second"):
        print(f"Steady rate, without start-up: {rate:,.1f} pages scored a second.")
    if not (last.get("score_only") or manifest["settings"].get("part")):
        share = pages["kept"] / max(1, pages["read"])
        tokens = f", {manifest['tokens_kept']:,} tokens" if manifest["tokens_kept"] else ""
        print(f"Kept {pages['kept']:,} of {pages['read']:,} pages ({share:.1%}){tokens}.")
        show_dropped(pages["dropped"])
        if not pages["kept"]:
            _show_ranges(manifest.get("score_ranges", {}))
        if manifest.get("prefilter"):
            _show_recall(manifest["prefilter"])
        elif manifest["settings"].get("recall"):
            print("This is a trial, or too few pages pass for --recall to gain: all were scored.")
        _show_changes(manifest)
        print(f"Shards: {output / 'data'}\nReport: {output / 'report.html'}")
    if last["verified"] is not None:
        print(f"Checked the shards of every file: {last['verified']:,} were damaged.")
    if problems:
        return show_problems(output, problems)
    if part := manifest["settings"].get("part"):
        option = "--parts" if "cleaned" in last else "--scores"
        print(f"Part {part} is done. Once all are, join their outputs with {option}.")
    elif not manifest["complete"]:
        option = "--score-only" if last.get("score_only") else "--limit"
        print(f"The output is not complete: run again without {option} to finish it.")
    return 0


def show_problems(output: Output, problems: list[str]) -> int:
    for problem in problems[:_MOST_PROBLEMS]:
        log.error("Error: %s", problem)
    log.error("The output is NOT complete. %s lists why.", output / MANIFEST)
    return console.INCOMPLETE


def show_dropped(pages: dict[str, int]) -> None:
    if pages:
        print(f"Dropped: {', '.join(f'{count:,} {reason}' for reason, count in pages.items())}.")


def show_clashes(columns: list[str]) -> None:
    if columns:
        print(f"Stored as text, since types clash: {console.printable(', '.join(columns))[:300]}.")


def _show_ranges(ranges: dict[str, list[float]]) -> None:
    for name, (low, high) in ranges.items():
        print(f"{console.printable(name)} ran from {low:.3g} to {high:.3g}.")
    if ranges:
        print("The report shows what other cuts would keep.")


def _show_changes(manifest: dict[str, Any]) -> None:
    if left_out := manifest["left_out"]:
        print(f"Left out as excluded or not data: {len(left_out):,}, listed in manifest.json.")
    show_clashes(manifest["stored_as_text"])
    for url, pages in list((manifest.get("duplicates") or {}).get("orphans", {}).items())[:20]:
        log.warning(
            "Put %s in --input to bring back its copies of pages that have since gone: %s.",
            url,
            f"{pages:,}",
        )
    if repaired := manifest["repaired_characters"]:
        print(f"Broken characters replaced by U+FFFD: {repaired:,}.")


def _show_recall(audit: dict[str, Any]) -> None:
    promise = f"{audit['promised_recall']:.1%} promised"
    if audit["recall"] is None:
        print(f"Prefilter recall: too few pages were audited to check the {promise}.")
        return
    low, high = audit["recall_interval"]
    print(
        f"Prefilter recall: {audit['recall']:.1%} (95% interval {low:.1%} to {high:.1%}) "
        f"from {audit['audited']:,} audited pages; {promise}."
    )
    if audit["below_promise"]:
        sure = "is" if high < audit["promised_recall"] else "may be"
        log.warning(
            "WARNING: the prefilter's recall %s BELOW ITS PROMISE on this data. Make a prefilter "
            "from this crawl, or get the lost pages with --scores and no --prefilter.",
            sure,
        )
