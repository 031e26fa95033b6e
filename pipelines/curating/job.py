"""Turn `curate`'s options into its stages, refusing what could not end well."""

import json
from dataclasses import asdict, replace

from edusieve.models.classifiers import loading
from edusieve.models.classifiers.interface import Classifier
from edusieve.models.classifiers.source import PUBLISHED
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Compute, chosen_gpus
from edusieve.models.prefilter.prefilter import Prefilter
from edusieve.pipelines.curating.chunk_size import usual_chunk_size
from edusieve.pipelines.curating.options import CurateOptions, Model
from edusieve.pipelines.curating.recipe import ANOTHER_MODEL, CurateRecipe
from edusieve.pipelines.curating.rules import Rules, make_rules
from edusieve.pipelines.running.lasting import with_inherited
from edusieve.pipelines.running.parts import check_parts
from edusieve.transforms.duplicates.saved import SavedDuplicates
from edusieve.transforms.duplicates.settings import MODES, Dedup
from edusieve.transforms.engine.job import Job, Running
from edusieve.transforms.engine.tasks import PAGE_BYTES
from edusieve.transforms.inputs import storage
from edusieve.transforms.inputs.aside import Aside
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.outputs.report import ScoreReport
from edusieve.transforms.stages.block_sites import BlockSites
from edusieve.transforms.stages.conditions import Threshold
from edusieve.transforms.stages.decontaminate import Decontaminate
from edusieve.transforms.stages.deduplicate import Deduplicate
from edusieve.transforms.stages.empty_text import EmptyText
from edusieve.transforms.stages.prefilter import PREFILTER, SkipByLearnt, SkipUnlikely
from edusieve.transforms.stages.score import Models, Score
from edusieve.transforms.stages.users import UserStage, user_stages
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.lender import Lender, fingerprints
from edusieve.transforms.state.output import Output, Record


def make_job(
    options: CurateOptions,
    lenders: list[Lender],
    local: bool,
    ledger: Ledger,
    record: Record | None,
    files: list[InputFile],
) -> Job:
    run, output = options.run, ledger.output
    if not (run.part or options.asked.scored_only):
        check_parts(lenders, files, "--scores")
    earlier = [one for one in (record, *(lender.record for lender in lenders)) if one]
    block, lists = with_inherited("block_sites", run.block_sites, earlier, BlockSites.of)
    decontaminate, benchmarks = with_inherited(
        "decontaminate", options.benchmarks, earlier, Decontaminate.of
    )
    users = user_stages(run.stages or (), changes_text=False)
    wanted = options.models or [Model(None, PUBLISHED)]
    if record:
        wanted = [one.as_made(Lender(output, record).models.get(one.name, {})) for one in wanted]
    models = _pin(wanted, options.max_tokens)
    added = [column for stage in users for column in stage.columns]
    aside = Aside.of("score", "int_score", *models.schema.names, *added)
    rules = make_rules(options.asked, models, users, aside, ledger.columns(), files)
    prefilter = _prefilter(options, models, rules)
    compute, gpus = _compute(options, models, local)
    pages = sum(file.size for file in files) // PAGE_BYTES
    compute = replace(compute, pages=min(pages, run.limit or pages))

    on_gpu = bool(gpus) if local else options.device.startswith("cuda")
    usual = usual_chunk_size(files, run.part, on_gpu, local)
    usual = earlier[0]["settings"]["chunk_size"] if earlier else usual
    recipe = _in_full(rules.recipe, options, models, prefilter, users, usual)
    recipe = replace(
        recipe,
        block_sites=block.checksums if block else [],
        decontaminate=decontaminate.digests if decontaminate else None,
    )
    if record:
        _check_output(recipe, Lender(output, record))
    for lender in lenders:
        _check_lender(recipe, lender)
    sources = [(output, recipe.settings), *((one.output, one.settings) for one in lenders)]
    score = Score(models, compute, sources, bool(recipe.scored_only))

    stages = [
        block,
        EmptyText(),
        rules.where,
        *users,
        _deduplicate(recipe, output, lenders),
        prefilter or _to_learn(recipe, rules, score, output),
        score,
        rules.keep,
        decontaminate,
        rules.top,
    ]
    return Job(
        recipe,
        tuple(filter(None, stages)),
        ScoreReport(models, [recipe.by, recipe.keep], decontaminate),
        output,
        Running(
            run.limit, run.on_conflict, run.verify, options.score_only or bool(run.part), gpus=gpus
        ),
        aside,
        tuple(lender.output for lender in lenders),
        {
            "models": [asdict(_pinned(name, one)) for name, one in models.named.items()],
            **lists,
            **benchmarks,
        },
    )


def _in_full(
    asked: CurateRecipe,
    options: CurateOptions,
    models: Models,
    prefilter: SkipUnlikely | None,
    users: list[UserStage],
    chunk_size: int,
) -> CurateRecipe:
    """With the defaults filled in, and fingerprints in place of names."""
    dedup = asked.dedup if asked.dedup in MODES else None
    if asked.dedup_within and not dedup:
        raise EdusieveError("--dedup-within needs --dedup exact or --dedup near.")
    return replace(
        asked,
        **options.run.settings(users),
        text_column=asked.text_column or "text",
        chunk_size=asked.chunk_size or chunk_size,
        model=models.fingerprints.get(None, models.fingerprints),
        precision=asked.precision or "auto",
        dedup=dedup,
        dedup_within=dedup and (asked.dedup_within or "all"),
        prefilter=prefilter.checksum if prefilter else None,
        audit_share=options.audit_share if prefilter or asked.recall else None,
        scored_only=asked.scored_only or None,
    )


def _check_output(recipe: CurateRecipe, earlier: Lender) -> None:
    if made := recipe.differences(earlier.settings):
        url = earlier.output.url
        made = made.replace(ANOTHER_MODEL, _its_models(earlier))
        reusable = not _unusable_scores(recipe, earlier)
        hint = f", with --scores {url} so that no page is scored twice" if reusable else ""
        raise EdusieveError(f"{url} was made with {made}. Use a new --output{hint}.")


def _check_lender(recipe: CurateRecipe, lender: Lender) -> None:
    if made := _unusable_scores(recipe, lender):
        raise EdusieveError(
            f"The scores in {lender.output.url} were made with {made}. "
            "Pass the same, and any more models beside it as NAME=MODEL, or leave --scores out."
        )


def _unusable_scores(recipe: CurateRecipe, earlier: Lender) -> str:
    if set(fingerprints(recipe.settings).values()).isdisjoint(earlier.fingerprints.values()):
        return _its_models(earlier)
    return recipe.differences(earlier.settings, deciding_scores=True)


def _its_models(earlier: Lender) -> str:
    models = []
    for name, model in earlier.models.items():
        own = {key: value for key, value in model.items() if value and key != "model"}
        settings = f" with the settings {json.dumps(own)}" if set(own.values()) - {"all"} else ""
        models.append(f"--model {f'{name}=' if name else ''}{model['model']}{settings}")
    return f"{ANOTHER_MODEL} ({' '.join(models)}, as it was then)"


def _deduplicate(recipe: CurateRecipe, output: Output, lenders: list[Lender]) -> Deduplicate | None:
    if not (recipe.dedup and recipe.dedup_within) or recipe.part:
        return None  # A part sees only its share, so the join drops the copies.
    dedup = Dedup(recipe.dedup, recipe.dedup_within)
    # Only one output can lend its survivors: those of two may be copies of each other.
    same = {"dedup": dedup.mode, "dedup_within": dedup.within}.items()
    lender = next((one.output for one in lenders if same <= one.settings.items()), None)
    return Deduplicate(dedup, SavedDuplicates(output, recipe.chunk_size), lender)


def _pin(wanted: list[Model], max_tokens: int | None) -> Models:
    names = {(model.name or "").casefold() for model in wanted}
    if len(wanted) > 1 and ("" in names or len(names) < len(wanted)):
        raise EdusieveError("Give each of several models a name of its own: --model NAME=MODEL.")
    named = {}
    for model in wanted:
        storage.refuse_credentials(model.model)
        tokens = max_tokens or model.max_tokens
        named[model.name] = loading.pin(
            model.model,
            max_tokens=tokens,
            windows=model.windows,
            template=model.template,
            probs=model.probs,
        )
    models = Models(named)
    if len({name.casefold() for name in models.schema.names}) < 2 * len(named):
        raise EdusieveError("Two models would give columns of one name. Rename one of them.")
    return models


def _pinned(name: str | None, classifier: Classifier) -> Model:
    settings = classifier.max_tokens, classifier.windows, classifier.template, classifier.probs
    return Model(name, classifier.ref.pinned_name, *settings)


def _prefilter(options: CurateOptions, models: Models, rules: Rules) -> SkipUnlikely | None:
    if not options.prefilter:
        return None
    url = storage.canonical(options.prefilter)
    prefilter = Prefilter.load(storage.Folder(url).read)
    if rules.top or not isinstance(rules.keep, Threshold) or prefilter.keep != rules.keep.keep:
        raise EdusieveError(
            f"The prefilter {url} was made for {prefilter.keep}, which is not this run's rule. "
            "Leave it out, or make one for this threshold with `edusieve prefilter`."
        )
    if prefilter.model not in (None, models.classifiers[0].fingerprint):
        raise EdusieveError(
            f"The prefilter {url} was made for another model ({prefilter.model_name}). "
            "Make one for this model with `edusieve prefilter`."
        )
    return SkipUnlikely(url, prefilter.fingerprint, options.audit_share, prefilter.recall)


def _to_learn(
    recipe: CurateRecipe, rules: Rules, score: Score, output: Output
) -> SkipByLearnt | None:
    if not recipe.recall:
        return None
    [model, *_] = score.models.classifiers
    if rules.top or not isinstance(rules.keep, Threshold):
        raise EdusieveError(
            "--recall learns one model's threshold, so it cannot go with --keep or a top share. "
            "Leave one of them out."
        )
    if model.holds_lock or recipe.scored_only:
        raise EdusieveError("--recall saves nothing with fastText or --scored-only. Leave it out.")
    if recipe.part:
        raise EdusieveError(
            "Each part would learn another prefilter. Make one with `edusieve prefilter`, and give "
            "it to all parts as --prefilter in place of --recall."
        )
    made_for = storage.digest(model.fingerprint, str(rules.keep.keep), recipe.recall)
    audit_share = recipe.audit_share or 0.0
    return SkipByLearnt(output / PREFILTER, made_for, audit_share, recipe.recall, score)


def _compute(
    options: CurateOptions, models: Models, local: bool
) -> tuple[Compute, tuple[str, ...]]:
    """What a worker is asked to use, and the GPUs of this machine that each get a worker."""
    device, precision = options.device, options.asked.precision or "auto"
    if not local and "," in device:
        raise EdusieveError("A cluster's worker uses one GPU. Pass --device cuda.")
    if not local:
        return Compute(device, precision), ()
    lock_bound = all(one.holds_lock for one in models.classifiers)
    # Each of those workers sees only its own GPU.
    return Compute(device.partition(":")[0], precision), () if lock_bound else chosen_gpus(device)
