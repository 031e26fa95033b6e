"""Sign the new pages, match the signatures of all files, and say which pages are copies."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from edusieve.transforms.duplicates import findings
from edusieve.transforms.duplicates.matching import Saved, Step, by_file, save, steps
from edusieve.transforms.duplicates.plan import Plan, Source
from edusieve.transforms.duplicates.saved import SavedDuplicates
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.phase import Phase
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.phases.process_chunks import ProcessChunks
from edusieve.transforms.stages.deduplicate import Deduplicate, Sign
from edusieve.transforms.state.entries import PROCESSED, Entry, Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import THIS_RUN, Output
from edusieve.transforms.state.reuse import Hints


class SignChunks(ProcessChunks):
    """A first pass, with only the stages before `Deduplicate`. No model is loaded."""

    name = "sign"
    needs_models = False

    def __init__(self, job: Job, stage: Deduplicate) -> None:
        super().__init__(job)
        self.stages = (*job.stages[: job.stages.index(stage)], Sign(stage.dedup, stage.saved))
        self.label = "Reading for duplicates"
        self._saved = stage.saved

    def stale(self, ledger: Ledger) -> Iterator[Entry]:
        """Also the files that have lost their signatures."""
        yield from super().stale(ledger)
        signed = self._saved.signed()
        for entry in _matched_files(self.job, ledger):
            starts = range(0, entry.rows, self._saved.chunk_size)
            if entry.workable and any((entry.key, start) not in signed for start in starts):
                yield entry


def matching(job: Job, stage: Deduplicate) -> list[Phase]:
    between = [_Match(job, stage, step) for step in steps(stage.dedup)]
    last = [_SaveVerdicts(job, stage, save), _SumUp(job, stage, findings.summary)]
    return [_ListSources(job, stage), *between, *last]


class _ListSources(Phase):
    """It lists nothing while the last verdicts hold, so a resumed run goes on with the same."""

    name = "list signatures"

    def __init__(self, job: Job, stage: Deduplicate) -> None:
        super().__init__(job)
        self._stage = stage

    def is_due(self, ledger: Ledger) -> bool:
        entries = _matched_files(self.job, ledger)
        last = ledger.notes.get("matched", _note_on([]))
        present = [entry for entry in entries if entry.workable]
        # A file that was away may hold the copy that has to take a lost survivor's place.
        returned = {entry.id for entry in present} & set(last["absent"])
        if returned or last["among"] != _note_on(entries)["among"]:
            return True
        return self._stage.saved.missing((entry.key, entry.verdicts) for entry in present)

    def commit(self, ledger: Ledger, results: list[None]) -> None:
        if self.is_due(ledger):
            sources = list(map(vars, self._sources(ledger)))
            self.output.write_json(f"{_scratch(self.output)}/sources.json", sources)

    def _sources(self, ledger: Ledger) -> Iterator[Source]:
        lender = self._stage.lender
        lent = _lent_verdicts(Ledger(lender)) if lender else None
        # With --score-only, a new version of a file has not yet taken the old one's place.
        at_path = {one.url: ledger.shard_verdicts(one) for one in ledger.having(Status.ACCEPTED)}
        for entry in _matched_files(self.job, ledger):
            is_new = entry.status == Status.TAKEN
            earlier = at_path.get(entry.url, "") if is_new else ledger.shard_verdicts(entry)
            owner = None
            if lender and lent and not earlier:
                earlier = lent(entry)
                owner = lender.url
            fresh = entry.workable and not ledger.finished(entry)
            yield Source(entry.key, entry.url, entry.rows, entry.workable, earlier, owner, fresh)


class _Match(Phase):
    """One step on every part. The signatures themselves go from part to part through files."""

    def __init__(self, job: Job, stage: Deduplicate, step: Step) -> None:
        super().__init__(job)
        self.name = step.__name__
        self._stage, self._step = stage, step

    def plan(self, ledger: Ledger) -> range:
        plan = self._matching_plan()
        return range(len(plan.parts) if plan else 0)

    def work(self, part: int) -> object:
        self.output.check_claim()
        plan = self._matching_plan()
        assert plan is not None
        return self._step(plan, part)

    def _matching_plan(self) -> Plan | None:
        """None if this run listed no sources."""
        scratch = _scratch(self.output)
        if (listed := self.output.read_json(f"{scratch}/sources.json")) is None:
            return None
        sources = [Source(**one) for one in listed]
        return Plan(self._stage.dedup, self._stage.saved, sources, scratch)


class _SaveVerdicts(_Match):
    def commit(self, ledger: Ledger, results: list[Saved]) -> None:
        verdicts = by_file(results)
        taking_part = {entry.id for entry in _matched_files(self.job, ledger)}
        for entry in list(ledger.entries.values()):
            if entry.id not in taking_part:  # Copies have taken the place of its survivors.
                ledger.update(entry, shard_verdicts="")
            elif entry.workable and verdicts.get(entry.key, entry.verdicts) != entry.verdicts:
                # Its chunks may have been saved under other verdicts since it last had these.
                done = entry.done | {PROCESSED: ""}
                ledger.update(entry, verdicts=verdicts[entry.key], done=done)
        if self._matching_plan():
            examples = [match for part in results for match in part.examples]
            shown = ledger.notes.setdefault("duplicates", {"largest_groups": [], "pairs": []})
            text_column = self.job.recipe.text_column
            shown["pairs"] = findings.quote(examples, shown["pairs"], ledger, text_column)


class _SumUp(_Match):
    def commit(self, ledger: Ledger, results: list[findings.Summary]) -> None:
        if self._matching_plan():
            ledger.notes["matched"] = _note_on(_matched_files(self.job, ledger))
            ledger.notes["duplicates"] |= {
                "largest_groups": findings.top(group for part in results for group in part.largest),
                "orphans": dict(sum((part.orphans for part in results), Counter[str]())),
            }


def tidy_duplicates(ledger: Ledger, saved: SavedDuplicates) -> None:
    """At a run's end, remove the verdicts and the tables of matches that no file goes by."""
    entries = ledger.having(Status.TAKEN, Status.ACCEPTED)
    entries = [ledger.update(one, shard_verdicts=ledger.shard_verdicts(one)) for one in entries]
    ledger.save()
    saved.keep_only((entry.key, f"{entry.verdicts} {entry.shard_verdicts}") for entry in entries)
    ledger.output.clear(_scratch(ledger.output))


def _scratch(output: Output) -> str:
    return f"{THIS_RUN}/{output.run}-matching"


def _matched_files(job: Job, ledger: Ledger) -> list[Entry]:
    """Never a copy of a file, or one in conflict. With --score-only, that is not yet known."""
    entries = ledger.having(Status.ACCEPTED)
    if job.running.score_only:
        taken = [entry for entry in ledger.having(Status.TAKEN) if entry.sketch]
        paths = {entry.url for entry in taken if entry.workable}
        entries = [entry for entry in entries if entry.url not in paths] + taken
    return [entry for entry in entries if entry.workable or entry.id in ledger.receipts]


def _note_on(entries: list[Entry]) -> dict[str, Any]:
    """What the ledger remembers of the files that were last matched."""
    files = sorted((entry.id, entry.url, entry.sketch and entry.sketch.total) for entry in entries)
    return {"among": digest(files), "absent": [one.id for one in entries if not one.workable]}


def _lent_verdicts(lender: Ledger) -> Callable[[Entry], str]:
    hints = Hints(lender)
    by_key = {entry.key: lender.shard_verdicts(entry) for entry in lender.having(Status.ACCEPTED)}
    return lambda entry: next((by_key[k] for k in (entry.key, *hints(entry)) if k in by_key), "")
