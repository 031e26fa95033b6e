"""All that decides `curate`'s rows. The device is not among it, so a run resumes on any."""

from dataclasses import dataclass

from edusieve.transforms.engine.recipe import Recipe, setting

ANOTHER_MODEL = "another model"


def _prefilter(old: str | None, new: str | None) -> str:
    if not old:
        return "no --prefilter"
    return "another --prefilter" if new else "a --prefilter"


@dataclass(frozen=True)
class CurateRecipe(Recipe):
    # The one unnamed model's fingerprint, or each model's by its name.
    model: str | dict[str | None, str] = setting(said=lambda old, new: ANOTHER_MODEL)
    precision: str = setting(inherited="precision", decides_scores=True)
    where: str | None = setting(inherited="where")
    dedup: str | None = setting(inherited="dedup")
    dedup_within: str | None = setting(inherited="dedup")
    prefilter: str | None = setting(said=_prefilter)  # its fingerprint
    recall: float | None = setting()
    audit_share: float | None = setting()
    scored_only: bool | None = setting()
    threshold: int | None = setting(inherited="rule")
    min_score: float | None = setting(inherited="rule")
    keep: str | None = setting(inherited="rule")
    decontaminate: dict[str, str] | None = setting(fixed=False)  # each benchmark's digest
    top: str | None = setting(inherited="top")
    top_tokens: int | None = setting(inherited="top")
    by: str | None = setting(inherited="by")
    per: str | None = setting(inherited="per")
