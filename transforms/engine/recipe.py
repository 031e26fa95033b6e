"""All that decides an output's rows. An output's first run fixes it."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from edusieve.models.errors import EdusieveError

Settings = dict[str, Any]
# From a setting's stored value and its new one, the words that follow "was made with".
Wording = Callable[[Any, Any], str]


def setting(
    *,
    inherited: str = "",
    decides_scores: bool = False,
    fixed: bool = True,
    said: Wording | None = None,
) -> Any:
    """A field of a recipe, which is None unless it is given.

    `--scores` supplies the settings that are `inherited` under one name, unless one is given.
    One that is not `fixed` may change between runs, and the output follows it.
    """
    about = {"inherited": inherited, "decides_scores": decides_scores, "fixed": fixed, "said": said}
    return field(default=None, metadata=about)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _stages(old: list[str] | None, new: list[str] | None) -> str:
    before, now = ([stage.partition("@")[0] for stage in one or []] for one in (old, new))
    if before == now:
        edited = [name for name, a, b in zip(now, old or [], new or [], strict=True) if a != b]
        return f"other code for the --stage {edited[0]}"
    return " ".join(f"--stage {name}" for name in before) or "no --stage"


@dataclass(frozen=True)
class Recipe:
    """Each field is JSON, and is named as its option and its stored setting are."""

    text_column: str = setting(inherited="text_column", decides_scores=True)
    chunk_size: int = setting()
    stages: list[str] | None = setting(said=_stages)  # noqa: RUF009 (each as NAME@FINGERPRINT)
    block_sites: list[str] | None = setting(fixed=False)  # noqa: RUF009 (the checksum of each list)
    save_dropped: bool | None = setting()
    part: str | None = setting()

    @property
    def settings(self) -> Settings:
        return dict(vars(self))

    def differences(self, stored: Settings, *, deciding_scores: bool = False) -> str:
        """How an output that has these settings was made otherwise, or nothing if it was not."""
        compared = [one for one in fields(self) if one.metadata["fixed"]]
        compared = [one for one in compared if one.metadata["decides_scores"] >= deciding_scores]
        changed = [one for one in compared if stored.get(one.name) != getattr(self, one.name)]
        phrases = []
        # Of rivals such as --threshold and --keep, only the one that it had is worth naming.
        for one in [one for one in changed if stored.get(one.name) is not None] or changed[:1]:
            old = stored.get(one.name)
            said = one.metadata["said"]
            usual = f"{flag(one.name)} {shlex.quote(str(old))}".removesuffix(" True")
            usual = f"no {flag(one.name)}" if old is None else usual
            phrases.append(said(old, getattr(self, one.name)) if said else usual)
        return " and ".join(filter(None, phrases))

    def inherit(self, lenders: Mapping[str, Settings]) -> tuple[Self, Settings]:
        """The recipe with what these outputs supply, and what that was."""
        supplied: Settings = {}
        for names in self._inherited_groups():
            if all(getattr(self, name) is None for name in names):
                supplied |= agreed(names, lenders)
        return replace(self, **supplied), supplied

    def _inherited_groups(self) -> Iterator[list[str]]:
        groups = defaultdict(list)
        for one in fields(self):
            groups[one.metadata["inherited"]].append(one.name)
        return (names for group, names in groups.items() if group)


def agreed(names: list[str], lenders: Mapping[str, Settings]) -> Settings:
    """The values of some settings, which all these outputs must share."""
    first, *others = lenders
    values = {url: {name: one.get(name) for name in names} for url, one in lenders.items()}
    for other in others:
        if values[other] != values[first]:
            options = " or ".join(map(flag, names))
            raise EdusieveError(
                f"{first} and {other} differ in {options}. Pass the one that you want."
            )
    return values[first]
