"""Account for every page, and fail the job if any is missing."""

import time
from collections.abc import Iterator, Sequence

from edusieve.models.errors import EdusieveError
from edusieve.transforms.engine.job import Job, Manifest
from edusieve.transforms.engine.phase import Phase
from edusieve.transforms.engine.records import remove_unfinished_samples, remove_unused_texts
from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.finding.common_crawl import origin
from edusieve.transforms.outputs import manifest
from edusieve.transforms.outputs.manifest import totals
from edusieve.transforms.phases.find_duplicates import tidy_duplicates
from edusieve.transforms.stages.block_sites import BlockSites
from edusieve.transforms.stages.deduplicate import Deduplicate
from edusieve.transforms.state import upstream
from edusieve.transforms.state.chunks import remove_chunks
from edusieve.transforms.state.entries import LIVE, Status
from edusieve.transforms.state.ledger import Ledger


class WriteManifest(Phase):
    name = "manifest"

    def __init__(self, job: Job, across_files: Sequence[Phase] = ()) -> None:
        """The output is not complete while one of the phases `across_files` is due."""
        super().__init__(job)
        self._across_files = across_files

    def commit(self, ledger: Ledger, results: list[None]) -> None:
        if problems := self.finish(ledger)["problems"]:
            raise EdusieveError(f"{self.output.url} is not complete. {problems[0]}")

    def finish(self, ledger: Ledger) -> Manifest:
        running = self.job.running
        statistics = totals(ledger)
        if (block := self.job.find(BlockSites)) and (shown := ledger.notes.get("duplicates")):
            block.erase_copies(shown)
        described = manifest.describe(self.job, ledger, statistics)
        errors = sorted({entry.error for entry in ledger.having(*LIVE) if entry.error})
        gaps = list(_gaps(ledger))
        if not errors and (ledger.outdated() or any(p.is_due(ledger) for p in self._across_files)):
            gaps.append(
                "Some shards have not caught up with the other inputs. Run the same command again."
            )
        problems = errors + ([] if running.score_only or running.limit else gaps)
        problems += [
            f"edusieve did not write {self.output / name}. Move it away, and run again."
            for name in ledger.strangers()
        ]
        pages = described["pages"]
        if (accounted := pages["kept"] + sum(pages["dropped"].values())) != pages["read"]:
            problems.append(f"{pages['read']} pages were read, but {accounted} are accounted for.")
        partial = ledger.notes["beyond_limit"] or self.job.recipe.part
        described |= {"complete": not (problems or gaps or partial), "problems": problems}
        self._tidy(ledger, described["complete"])
        seconds = round(time.time() - self.job.started, 1)
        described["last_run"] |= {"id": self.output.run, "seconds": seconds}
        manifest.publish(self.job, described, statistics)
        return described

    def _tidy(self, ledger: Ledger, complete: bool) -> None:
        if complete and (replaced := ledger.having(Status.REPLACED)):
            self.output.check_claim()
            in_use = {entry.key for entry in ledger.having(*LIVE)}
            remove_chunks(self.output, {entry.key for entry in replaced} - in_use)
            for entry in replaced:
                del ledger.entries[entry.id]
        if stage := self.job.find(Deduplicate):
            tidy_duplicates(ledger, stage.saved)
        ledger.save()
        remove_unused_texts(self.job, ledger)
        if self.job.recipe.settings.get("recall"):
            remove_unfinished_samples(self.job, ledger)
        for folder in ledger.folders:
            self.output.prune(folder)


def _gaps(ledger: Ledger) -> Iterator[str]:
    """Whatever keeps the shards from holding all of the files that were taken up."""
    mend = "Put it in --input, or pass --forget."
    accepted = ledger.having(Status.ACCEPTED)
    held = {entry.url for entry in accepted}
    for entry in [*ledger.having(Status.TAKEN), *ledger.with_shards()]:
        if entry.error:
            continue
        if entry.limit:
            yield f"A --limit trial wrote part of {entry.url}. {mend}"
        elif entry.status == Status.TAKEN and entry.url in held:
            # --forget would take the rows of the earlier file at that path too.
            yield (
                f"Pages that {entry.url} held before are missing. Put that file in --input under "
                "another name, or pass --on-conflict replace or --exclude to go on without them."
            )
        elif entry.id not in ledger.receipts:
            yield f"A run took up {entry.url}, and did not finish it. {mend}"
        elif not ledger.written(entry):
            cause = "The benchmarks or the cut changed" if entry.benchmarks else "The cut has moved"
            yield f"{cause}, and the rows of {entry.url} cannot follow without it. {mend}"
        elif not ledger.finished(entry):
            yield f"A shard of {entry.url} is missing or altered. {mend}"
    yield from upstream.problems(ledger)
    raw = {origin(entry.file): entry.url for entry in accepted if formats.is_raw(entry.file)}
    for entry in accepted if raw else []:
        if formats.is_wet(entry.file) and (twin := raw.get(origin(entry.file))):
            yield f"{entry.url} gave the same pages as {twin}. Pass --forget with one of them."
