"""Turn `prepare`'s options into its stages, refusing what could not end well."""

import logging

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.preparing.options import PrepareOptions
from edusieve.pipelines.preparing.recipe import VERSION, PrepareRecipe, all_thresholds
from edusieve.pipelines.running.lasting import with_inherited
from edusieve.pipelines.running.parts import check_parts
from edusieve.transforms.engine.job import Job, Running
from edusieve.transforms.inputs.aside import Aside
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.outputs.funnel import FunnelReport, spared_rules
from edusieve.transforms.stages.block_sites import BlockSites
from edusieve.transforms.stages.cleaning import language, tokens
from edusieve.transforms.stages.cleaning.addresses import ReplaceAddresses
from edusieve.transforms.stages.cleaning.extraction import Extract
from edusieve.transforms.stages.cleaning.rules import Rules
from edusieve.transforms.stages.users import user_stages
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.lender import Lender
from edusieve.transforms.state.output import Record

log = logging.getLogger(__name__)

_CHUNK_SIZE = 100_000  # One covers a Common Crawl file, in which reading cannot seek.


def make_job(
    options: PrepareOptions,
    parts: list[Lender],
    ledger: Ledger,
    record: Record | None,
    files: list[InputFile],
) -> Job:
    language.check(options.languages)
    earlier = [one for one in (record, *(part.record for part in parts)) if one]
    block, recorded = with_inherited("block_sites", options.run.block_sites, earlier, BlockSites.of)
    users = user_stages(options.run.stages or (), changes_text=True)
    stored = record["settings"] if record else {}
    version = min(stored.get("version", VERSION), VERSION)
    rule_set = options.rules or ("standard" if version > 1 else "fineweb")
    recipe = PrepareRecipe(
        **options.run.settings(users),
        text_column=options.text_column,
        chunk_size=_CHUNK_SIZE,
        version=version,
        languages=options.languages,
        rules=rule_set,
        thresholds=all_thresholds(options.thresholds, options.languages, rule_set),
        block_sites=block.checksums if block else [],
        replace_addresses=not options.keep_addresses,
        drop_opted_out=(version > 1 and not options.keep_opted_out) or None,
    )
    if record and (made := recipe.differences(stored)):
        raise EdusieveError(f"{ledger.output.url} was made with {made}. Use a new --output.")
    for part in parts:
        if made := recipe.differences(part.settings | {"part": recipe.part}):
            raise EdusieveError(f"{part.output.url} was made with {made}. Pass the same here.")
        if not ledger.receipts and part.settings["block_sites"] != recipe.block_sites:
            raise EdusieveError(
                f"{part.output.url} had other block lists, so this would clean its pages again. "
                "Join under the lists as they were, then change them and run this again."
            )
    check_parts(parts, files, "--parts")
    if is_older := version < VERSION:
        log.warning(
            "An older edusieve began %s. It goes on with --rules %s and keeps opted-out pages, but "
            "new files, and any whose shards must be written again, get today's extraction. "
            "For all of today's defaults, use a new --output.",
            ledger.output.url,
            rule_set,
        )
    if not ledger.receipts:
        tokens.vocabulary_file()  # If it cannot be fetched, nothing is written.
    for line in spared_rules(recipe.settings):
        log.info("%s", line)

    stages = [
        block,
        Extract(recipe.text_column, keep_opted_out=not recipe.drop_opted_out),
        language.Language(recipe.languages, recipe.thresholds, by_prose=rule_set != "fineweb"),
        Rules(recipe.thresholds, by_prose=rule_set == "standard") if rule_set != "none" else None,
        *users,
        ReplaceAddresses() if recipe.replace_addresses else None,
        tokens.CountTokens(),
    ]
    run = options.run
    fetches = any(file.is_named for file in files)
    return Job(
        recipe,
        tuple(filter(None, stages)),
        FunnelReport(recipe.replace_addresses, recipe.thresholds),
        ledger.output,
        Running(run.limit, run.on_conflict, run.verify, bool(run.part), fetches, is_older),
        Aside.of(*(column for stage in users for column in stage.columns)),
        tuple(part.output for part in parts),
        recorded,
    )
