"""The phases of a run, in order."""

from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.phase import Phase
from edusieve.transforms.phases.clean_crawl import CleanCrawl
from edusieve.transforms.phases.cut_top import CutTop
from edusieve.transforms.phases.find_duplicates import SignChunks, matching
from edusieve.transforms.phases.identify_files import IdentifyFiles
from edusieve.transforms.phases.inspect_files import InspectFiles
from edusieve.transforms.phases.learn_prefilter import ROUNDS, ScoreSample
from edusieve.transforms.phases.process_chunks import ProcessChunks
from edusieve.transforms.phases.remove_blocked import RemoveBlocked
from edusieve.transforms.phases.write_manifest import WriteManifest
from edusieve.transforms.phases.write_shards import WriteShards
from edusieve.transforms.stages.deduplicate import Deduplicate
from edusieve.transforms.stages.prefilter import SkipByLearnt
from edusieve.transforms.stages.top import Top


def phases_of(job: Job) -> list[Phase]:
    writes = not job.running.score_only
    identify: list[Phase] = [IdentifyFiles(job)] if writes else []
    cut: list[Phase] = [CutTop(job, top)] if (top := job.find(Top)) else []
    block: list[Phase] = [RemoveBlocked(job)] if "block_sites" in job.record else []

    phases = [*block, InspectFiles(job)]
    if job.running.fetches:
        phases += [CleanCrawl(job, patient=False), CleanCrawl(job, patient=True)]
    learns = job.find(SkipByLearnt)
    sample = [ScoreSample(job, learns, number) for number in range(ROUNDS)] if learns else []
    process = [*sample, ProcessChunks(job)]
    if dedup := job.find(Deduplicate):  # A copy of a whole file must take no part in matching.
        phases += [SignChunks(job, dedup), *identify, *matching(job, dedup), *process]
    else:
        phases += [*process, *identify]
    if writes:
        phases += [*cut, WriteShards(job)]
    return [*phases, WriteManifest(job, [*block, *cut])]
