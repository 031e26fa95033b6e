"""Turn `export`'s options into its job, refusing what could not end well."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import pyarrow as pa

from edusieve.models.errors import EdusieveError, RuleError
from edusieve.pipelines.exporting.inputs import Input
from edusieve.pipelines.exporting.options import ExportOptions
from edusieve.pipelines.running.lasting import NONE, absolute, with_inherited
from edusieve.transforms.engine.batch import Batch
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.exporting.formats import Format, JsonLines, Megatron, Nanotron, Parquet
from edusieve.transforms.exporting.job import INPUT_COLUMNS, Export
from edusieve.transforms.exporting.recipe import ExportRecipe
from edusieve.transforms.exporting.tokenizer import Tokenizer
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.inputs.formats import InputError, InputFile
from edusieve.transforms.inputs.storage import canonical, digest
from edusieve.transforms.sql import trees
from edusieve.transforms.sql.expressions import Expression
from edusieve.transforms.stages.block_sites import BlockSites
from edusieve.transforms.stages.empty_text import EmptyText
from edusieve.transforms.state.entries import Entry
from edusieve.transforms.state.output import MANIFEST, Output, Record

_FORMATS: dict[str, Callable[..., Format]] = {"parquet": Parquet, "jsonl": JsonLines}
_FORMATS |= {"megatron": Megatron, "nanotron": Nanotron}
_SEEN_FILES, _SEEN_ROWS = 50, 1000  # from which the launcher learns the columns
_MOST_NAMED = 50  # of the inputs, in the card


class File(NamedTuple):
    entry: Entry
    source: int  # which input it came from


def _block_sites(
    given: list[str], upstream: list[Output], own: Record | None
) -> tuple[BlockSites | None, list[str]]:
    """The given lists and the inputs'. An export holds no path, so it notes digests of its own."""
    records = (output.record() or {} for output in upstream)
    earlier = [record for record in records if "block_sites" in record]
    inherited = {path for record in earlier for path in record["block_sites"] if NONE not in given}
    paths = {absolute(path) for path in given if path != NONE}
    lost = set(own["settings"].get("block_sites", []) if own else ())
    if NONE not in given and lost - set(map(digest, paths | inherited)):
        raise EdusieveError(
            "An earlier run of this export had a block list that is not given now. Pass it again, "
            f"or --block-sites {NONE} and the lists that should stay."
        )
    block, _ = with_inherited("block_sites", given, earlier, BlockSites.of)
    return block, sorted(map(digest, paths - inherited))


def make_job(
    options: ExportOptions, inputs: list[Input], tokenizer: Tokenizer | None, output: Output
) -> tuple[Export, list[File]]:
    # A shell may have spelled out thousands of one output's shards, each as an input.
    upstream = list(dict.fromkeys(holder for one in inputs for holder in one.outputs))
    manifests = {holder: holder.read_json(MANIFEST) for holder in upstream}
    samplings = max((one.get("samplings", 0) for one in manifests.values()), default=0)
    block, own_lists = _block_sites(options.run.block_sites, upstream, output.record())
    recipe = replace(
        options.recipe(),
        tokenizer=tokenizer.fingerprint if tokenizer else None,
        block_sites=own_lists or None,
    )
    stages: list[Stage] = [*filter(None, [block]), EmptyText()]
    names = [one.name for one in inputs]
    about = {
        "settings": {name: value for name, value in recipe.settings.items() if value is not None},
        "tokenizer": asdict(tokenizer) if tokenizer else None,
        "license": options.license,
        "sources": _sources(inputs),
        "samplings": samplings + bool(recipe.repeat),  # the exports with --repeat so far
    }
    _check_inputs(inputs, manifests, recipe)
    files = _files(inputs, stages, digest(about["settings"], about["tokenizer"]))
    seen = _sample(files, _SEEN_FILES if recipe.columns or recipe.repeat else 3)
    columns = _columns([file.entry.file for file in seen], recipe)
    export = Export(
        recipe,
        output,
        tuple(stages),
        _repeat(recipe.repeat, columns, names) if recipe.repeat and files else None,
        _FORMATS[recipe.format](*filter(None, [tokenizer])),
        names,
        digest(names, [(file.entry.id, file.source) for file in files]),
        about,
    )
    for file in seen:
        _try_out(export, *file)
    return export, files


def _check_inputs(inputs: list[Input], manifests: dict[Output, Any], recipe: ExportRecipe) -> None:
    tells_inputs_apart = re.search(r"(?i)\binput(_number)?\b", recipe.repeat or "")
    reached = Counter(file.url for one in inputs for file in one.files)
    if tells_inputs_apart and (twice := [url for url in reached if reached[url] > 1]):
        raise EdusieveError(
            f"{twice[0]} is in two inputs, so --repeat cannot tell. Keep them apart."
        )
    for files, output in ((one.files, output) for one in inputs for output in one.outputs):
        splits = manifests[output]["settings"].get("split")
        folders = {file.url.removeprefix(output / "data/").partition("/")[0] for file in files}
        if splits and splits != recipe.split and len(folders) > 1:
            raise EdusieveError(
                f"{output.url} has splits, which this would mix. Pass --split {' '.join(splits)} "
                f"again, or take one of them, as in --input {output / 'data/train'}."
            )


def _sources(inputs: list[Input]) -> list[dict[str, Any]]:
    """For the card, which tells of an output once, however many inputs lie in it."""
    distinct = list({tuple(one.outputs) or one.name: one for one in inputs}.values())
    return [{"name": one.name, "steps": list(one.steps())} for one in distinct[:_MOST_NAMED]]


def _files(inputs: list[Input], stages: list[Stage], settings: str) -> list[File]:
    """Each once. Its id is a digest of all that decides what becomes of its pages."""
    files: dict[str, File] = {}
    for source, one in enumerate(inputs):
        for file in one.files:
            fingerprints = [stage.fingerprint(Entry("", "", file)) for stage in stages]
            key = digest(file.url, file.stamp, settings, fingerprints)
            files.setdefault(canonical(file.url), File(Entry(key, key, file), source))
    return list(files.values())


def _sample(files: list[File], count: int) -> list[File]:
    """About so many, evenly spread, and one of each input."""
    each = list({file.source: file for file in files}.values())
    chosen = [*files[:: 1 + len(files) // count], *each[:: 1 + len(each) // count]]
    return list({file.entry.id: file for file in chosen}.values())


def _columns(files: list[InputFile], recipe: ExportRecipe) -> pa.Schema:
    """A wrong --text-column shows in all files. One bad file is for the job to report."""
    columns, errors = pa.schema([]), list[InputError]()
    for file in files:
        try:
            layout = formats.inspect(file, _SEEN_ROWS, recipe.text_column)
            formats.require_text(file, layout, recipe.text_column)
            columns = schemas.widen(columns, layout.schema)
        except InputError as error:
            errors.append(error)
    if errors and not columns:
        raise errors[0]
    if unknown := [name for name in recipe.columns or [] if files and name not in columns.names]:
        raise EdusieveError(
            f"--columns names `{unknown[0]}`, and the columns are: {', '.join(columns.names)}."
        )
    return columns


def _repeat(sql: str, columns: pa.Schema, names: list[str]) -> Expression:
    own = [field for field in columns if field.name not in INPUT_COLUMNS.names]
    repeat = Expression.checked("--repeat", sql, "DOUBLE", pa.schema([*own, *INPUT_COLUMNS]))
    for name in _compared_with_input(sql):
        if names.count(name) != 1:
            raise EdusieveError(
                f"--repeat compares `input` with '{name}', which must name exactly one input. "
                f"They are: {', '.join(names[:_MOST_NAMED])}. `input_number` counts them from 1."
            )
    return repeat


def _compared_with_input(sql: str) -> Iterator[str]:
    for node in trees.walk(trees.parse(sql)):
        if node["type"].removeprefix("COMPARE_") in ("EQUAL", "NOTEQUAL", "IN", "NOT_IN"):
            sides = node.get("children") or [node["left"], node["right"]]
            if any(side.get("column_names") == ["input"] for side in sides):
                yield from (side["literal"].get("text") for side in sides if "literal" in side)


def _try_out(export: Export, entry: Entry, source: int) -> None:
    """Refuse a stage or a --repeat that fails on a file's first pages."""
    try:
        with suppress(InputError):
            for table in formats.read(entry.file, stop=100):
                texts = formats.texts(entry.file, table, export.recipe.text_column)
                export.place(Batch(entry, 0, table, texts), source, Counter())
    except RuleError as error:
        raise EdusieveError(f"{entry.url} {error}".replace("--forget", "--exclude")) from None
