"""Turn `export`'s options into its job, refusing what could not end well."""

import re
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from edusieve.models.errors import EdusieveError, RuleError
from edusieve.pipelines.exporting.inputs import Input
from edusieve.pipelines.running.lasting import NONE, absolute, with_inherited
from edusieve.transforms.exporting.formats import JsonLines, Megatron, Nanotron, Parquet
from edusieve.transforms.exporting.job import INPUT_COLUMNS, Export, explain
from edusieve.transforms.exporting.recipe import ExportRecipe
from edusieve.transforms.exporting.tokenizer import Tokenizer
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.inputs.formats import InputError
from edusieve.transforms.inputs.storage import canonical, digest
from edusieve.transforms.sql import trees
from edusieve.transforms.sql.expressions import Expression
from edusieve.transforms.stages.block_sites import BlockSites
from edusieve.transforms.stages.empty_text import EmptyText
from edusieve.transforms.state.entries import Entry
from edusieve.transforms.state.output import MANIFEST, Output

_PAGE_FORMATS = {"parquet": Parquet(), "jsonl": JsonLines()}
_TOKEN_FORMATS = {"megatron": Megatron, "nanotron": Nanotron}
_SEEN_FILES, _SEEN_ROWS = 50, 1000  # from which the launcher learns the columns
_MOST_NAMED = 50  # of the inputs, in the card


def make_job(
    asked: ExportRecipe,
    inputs: list[Input],
    block_sites: list[str],
    tokenizer: Tokenizer | None,
    license: str | None,
    output: Output,
) -> tuple[Export, list[Entry]]:
    # A shell may have spelled out thousands of one output's shards, each as an input.
    upstream = list(dict.fromkeys(holder for one in inputs for holder in one.outputs))
    manifests = {holder: holder.read_json(MANIFEST) for holder in upstream}
    samplings = max((one.get("samplings", 0) for one in manifests.values()), default=0)
    block, own_lists = _block_sites(block_sites, upstream, output)
    recipe = replace(
        asked, tokenizer=tokenizer.fingerprint if tokenizer else None, block_sites=own_lists or None
    )
    stages = (block, EmptyText()) if block else (EmptyText(),)
    about = {
        "settings": {name: value for name, value in recipe.settings.items() if value is not None},
        "tokenizer": asdict(tokenizer) if tokenizer else None,
        "license": license,
        "sources": _sources(inputs),
        "samplings": samplings + bool(recipe.repeat),  # the exports with --repeat so far
    }
    _check_splits(inputs, manifests, recipe)
    files = _files(
        inputs, recipe, [about["settings"], about["tokenizer"], block and block.checksum]
    )
    seen = _sample(files, _SEEN_FILES if recipe.columns or recipe.repeat else 3)
    columns = _columns(seen, recipe)
    export = Export(
        recipe,
        output,
        stages,
        _repeat(recipe.repeat, columns, inputs) if recipe.repeat and files else None,
        _TOKEN_FORMATS[recipe.format](tokenizer) if tokenizer else _PAGE_FORMATS[recipe.format],
        digest([entry.id for entry in files]),
        about,
    )
    for entry in seen:
        _try_out(export, entry)
    return export, files


def _block_sites(
    given: list[str], upstream: list[Output], output: Output
) -> tuple[BlockSites | None, list[str]]:
    """The given lists and the inputs'. An export holds no path, so it notes digests of its own."""
    records = [holder.record() or {} for holder in upstream]
    earlier = [record for record in records if "block_sites" in record]
    own = {digest(absolute(path)) for path in given if path != NONE}
    if NONE not in given:
        inherited = {digest(path) for record in earlier for path in record["block_sites"]}
        before = output.record()
        if before and set(before["settings"].get("block_sites", [])) - own - inherited:
            raise EdusieveError(
                "An earlier run of this export had a block list that is not given now. "
                f"Pass it again, or --block-sites {NONE} and the lists that should stay."
            )
        own -= inherited
    block, _ = with_inherited("block_sites", given, earlier, BlockSites.of)
    return block, sorted(own)


def _check_splits(inputs: list[Input], manifests: dict[Output, Any], recipe: ExportRecipe) -> None:
    """All inputs together may take only one of an export's splits, unless they are made again."""
    folders = {file.url.rpartition("/")[0] for one in inputs for file in one.files}
    for output, manifest in manifests.items():
        splits = manifest["settings"].get("split")
        if not splits or splits == recipe.split:
            continue
        data = f"{canonical(output / 'data')}/"
        inside = [one for one in map(canonical, folders) if one.startswith(data)]
        if len({one.removeprefix(data).partition("/")[0] for one in inside}) > 1:
            raise EdusieveError(
                f"{output.url} has splits, which this would mix. Pass --split {' '.join(splits)} "
                f"again, or take one of them, as in --input {output / 'data/train'}."
            )


def _sources(inputs: list[Input]) -> list[dict[str, Any]]:
    """For the card, which tells of an output once, however many inputs lie in it."""
    distinct = list({tuple(one.outputs) or one.name: one for one in inputs}.values())
    return [{"name": one.name, "steps": list(one.steps())} for one in distinct[:_MOST_NAMED]]


def _files(inputs: list[Input], recipe: ExportRecipe, settings: list[Any]) -> list[Entry]:
    """Each once. Its id is a digest of all that decides what becomes of its pages."""
    tells_inputs_apart = re.search(r"(?i)\binput(_number)?\b", recipe.repeat or "")
    files: dict[str, Entry] = {}
    for number, one in enumerate(inputs, 1):
        key = f"{number}/{one.name}"
        for file in one.files:
            entry = Entry(digest(file.url, file.stamp, key, settings), key, file)
            if files.setdefault(canonical(file.url), entry).key != key and tells_inputs_apart:
                raise EdusieveError(
                    f"{file.url} is in two inputs, so --repeat cannot tell. Keep them apart."
                )
    return list(files.values())


def _sample(files: list[Entry], count: int) -> list[Entry]:
    """About so many, evenly spread, and one of each input."""
    each = list({entry.key: entry for entry in files}.values())
    chosen = [*files[:: 1 + len(files) // count], *each[:: 1 + len(each) // count]]
    return list({entry.id: entry for entry in chosen}.values())


def _columns(files: list[Entry], recipe: ExportRecipe) -> pa.Schema:
    """A wrong --text-column shows in all files. One bad file is for the job to report."""
    columns = pa.schema([])
    errors = []
    for entry in files:
        try:
            layout = formats.inspect(entry.file, _SEEN_ROWS, recipe.text_column)
            formats.require_text(entry.file, layout, recipe.text_column)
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


def _repeat(sql: str, columns: pa.Schema, inputs: list[Input]) -> Expression:
    names = [one.name for one in inputs]
    own = [field for field in columns if field.name not in INPUT_COLUMNS.names]
    repeat = Expression.checked("--repeat", sql, "DOUBLE", pa.schema([*own, *INPUT_COLUMNS]))
    for name in trees.compared_with(sql, "input"):
        if names.count(name) != 1:
            raise EdusieveError(
                f"--repeat compares `input` with '{name}', which must name exactly one input. "
                f"They are: {', '.join(names[:_MOST_NAMED])}. `input_number` counts them from 1."
            )
    return repeat


def _try_out(export: Export, entry: Entry) -> None:
    """Refuse a stage or a --repeat that fails on a file's first pages."""
    try:
        for table in formats.read(entry.file, stop=100):
            export.place(entry, table, Counter())
    except InputError:
        pass  # The job reports it.
    except RuleError as error:
        raise EdusieveError(explain(entry, error)) from None
