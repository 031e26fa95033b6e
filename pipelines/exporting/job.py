"""Turn `export`'s options into its job, refusing what could not end well."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace

import pyarrow as pa

from edusieve.models.errors import EdusieveError, RuleError
from edusieve.pipelines.exporting.inputs import Input
from edusieve.pipelines.exporting.options import ExportOptions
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
from edusieve.transforms.stages.empty_text import EmptyText
from edusieve.transforms.state.entries import Entry
from edusieve.transforms.state.output import Output

_FORMATS: dict[str, Callable[..., Format]] = {"parquet": Parquet, "jsonl": JsonLines}
_FORMATS |= {"megatron": Megatron, "nanotron": Nanotron}
_SEEN_FILES, _SEEN_ROWS = 50, 1000  # from which the launcher learns the columns
_MOST_NAMED = 50  # of the inputs, in the card


def stages_of(options: ExportOptions, inputs: list[Input]) -> list[Stage]:
    """These drop pages as they are read. A new fingerprint in one makes the export stale."""
    return [EmptyText()]


def make_job(
    options: ExportOptions, inputs: list[Input], tokenizer: Tokenizer | None, output: Output
) -> tuple[Export, dict[str, tuple[Entry, int]]]:
    """The job, and by id each file with the number of its input."""
    recipe = replace(options.recipe(), tokenizer=tokenizer.fingerprint if tokenizer else None)
    settings = {name: value for name, value in recipe.settings.items() if value is not None}
    stages, names = stages_of(options, inputs), [one.name for one in inputs]
    how = digest(settings)
    files: dict[str, tuple[Entry, int]] = {}
    for source, one in enumerate(inputs):
        for file in one.files:
            entry = Entry("", "", file)
            made_from = digest(file.url, file.stamp, how, [s.fingerprint(entry) for s in stages])
            files.setdefault(canonical(file.url), (Entry(made_from, made_from, file), source))
    found = list(files.values())
    told = list({tuple(one.outputs) or one.name: one for one in inputs}.values())[:_MOST_NAMED]
    sources = [{"name": one.name, "steps": list(one.steps())} for one in told]
    described = asdict(tokenizer) if tokenizer else None
    seen = _sample(found, _SEEN_FILES if recipe.columns or recipe.repeat else 3)
    columns = _columns([entry.file for entry, _ in seen], recipe)
    export = Export(
        recipe,
        output,
        tuple(stages),
        _repeat(recipe.repeat, columns, names) if recipe.repeat and found else None,
        _FORMATS[recipe.format](*filter(None, [tokenizer])),
        names,
        digest(how, names, described, [(entry.id, source) for entry, source in found]),
        {"settings": settings, "license": options.license, "tokenizer": described}
        | {"sources": sources},
    )
    for entry, source in seen:
        _try_out(export, entry, source)
    return export, {entry.id: (entry, source) for entry, source in found}


def _sample(files: list[tuple[Entry, int]], count: int) -> list[tuple[Entry, int]]:
    """About so many, evenly spread, and one of each input."""
    each = list({source: (entry, source) for entry, source in files}.values())
    chosen = [*files[:: 1 + len(files) // count], *each[:: 1 + len(each) // count]]
    return list({entry.id: (entry, source) for entry, source in chosen}.values())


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
