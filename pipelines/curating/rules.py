"""Check `--where`, `--keep` and a top share against the real columns, before any scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import pyarrow as pa

from edusieve.models.errors import EdusieveError
from edusieve.models.keep import Keep
from edusieve.pipelines.curating.recipe import CurateRecipe
from edusieve.pipelines.running.columns import columns_so_far
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.inputs.aside import Aside
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.sql.expressions import Expression, UnknownColumnError
from edusieve.transforms.stages.conditions import KeepIf, Threshold, Where
from edusieve.transforms.stages.score import Models
from edusieve.transforms.stages.top import Top


@dataclass(frozen=True)
class Rules:
    where: Where | None
    keep: KeepIf | Threshold
    top: Top | None
    recipe: CurateRecipe  # with these rules spelled out


def make_rules(
    asked: CurateRecipe,
    models: Models,
    users: Sequence[Stage],
    aside: Aside,
    known: pa.Schema,
    files: Sequence[InputFile],
) -> Rules:
    """`known` are the output's columns so far. Files are read only while a name is missing."""
    added = [column for stage in users for column in stage.columns.items()]
    errors = []
    for inputs in map(aside.schema, columns_so_far(known, files, asked.text_column or "text")):
        try:
            return _rules(asked, models, inputs, pa.schema([*inputs, *added, *models.schema]))
        except UnknownColumnError as error:
            errors.append(error)
    raise max(errors, key=lambda error: len(str(error)))  # It names the most columns.


def _rules(asked: CurateRecipe, models: Models, inputs: pa.Schema, columns: pa.Schema) -> Rules:
    if missing := [name for name in models.reads if name not in inputs.names]:
        raise UnknownColumnError(
            f"A model's template needs the column `{missing[0]}`, and the input has only: "
            f"{', '.join(inputs.names)}. Add it, or set another `template`."
        )
    where = None
    if asked.where:
        where = Where(Expression.checked("--where", asked.where, "BOOLEAN", inputs))
    top = _top(asked, models, columns)
    recipe = replace(asked, by=top.by.sql) if top else replace(asked, top=None, by=None, per=None)
    thresholded = asked.threshold is not None or asked.min_score is not None
    if asked.keep or ((top or asked.top) and not thresholded):
        condition = Expression.checked("--keep", asked.keep or "true", "BOOLEAN", columns)
        return Rules(where, KeepIf(condition), top, replace(recipe, keep=condition.sql))
    if not (column := _one_score(models)):
        raise EdusieveError(
            "With several models, or one with labels, say what to keep with --keep (`--keep true` "
            f"keeps all) or --top. The models' columns are: {_model_columns(models)}."
        )
    keep = Keep.of(asked.threshold, asked.min_score)
    return Rules(where, Threshold(keep, column), top, replace(recipe, threshold=keep.threshold))


def _top(asked: CurateRecipe, models: Models, columns: pa.Schema) -> Top | None:
    if asked.top == "100%":
        return None
    if not (asked.top or asked.top_tokens):
        if asked.by or asked.per:
            raise EdusieveError("--by and --per need --top or --top-tokens.")
        return None
    if not (ranking := asked.by or _one_score(models)):
        raise EdusieveError(
            f"Say what is best with --by. The models' columns are: {_model_columns(models)}."
        )
    by = Expression.checked("--by", ranking, "DOUBLE", columns)
    per = Expression.checked("--per", asked.per, "VARCHAR", columns) if asked.per else None
    if asked.top:
        return Top(by, per, Fraction(asked.top.removesuffix("%")) / 100)
    if "token_count" not in map(str.casefold, columns.names):
        raise UnknownColumnError(
            "--top-tokens needs a `token_count` column, and the input has none. Add one, "
            "for instance with `edusieve prepare`, or take a share of the pages with --top."
        )
    tokens = Expression.checked("`token_count`", "token_count", "DOUBLE", columns)
    return Top(by, per, None, asked.top_tokens, tokens)


def _one_score(models: Models) -> str | None:
    """The column of the run's score, if it has exactly one model with one output."""
    [first, *others] = models.named.values()
    return None if others or first.labels else models.schema.names[0]


def _model_columns(models: Models) -> str:
    return ", ".join(models.schema.empty_table().flatten().column_names)
