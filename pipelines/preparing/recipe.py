"""All that decides the pages of an output of `prepare`."""

import difflib
import math
from dataclasses import dataclass

from edusieve.models.errors import EdusieveError
from edusieve.transforms.engine.recipe import Recipe, Wording, setting
from edusieve.transforms.stages.cleaning import language, rules

# Raise this whenever the same settings would give other pages. An older output goes on as it can.
VERSION = 2
THRESHOLDS = language.THRESHOLDS | {rule.name: rule.threshold for rule in rules.RULES}

Thresholds = dict[str, float | None]  # by rule. None switches one off.


def _thresholds(old: Thresholds, new: Thresholds) -> str:
    changed = {name: value for name, value in old.items() if new.get(name, value) != value}
    values = {name: "off" if value is None else f"{value:g}" for name, value in changed.items()}
    return " and ".join(f"the threshold `{name}: {value}`" for name, value in values.items())


def _unless(flag: str) -> Wording:
    """For a setting that this flag switches off."""
    return lambda old, new: f"no {flag}" if old else flag


@dataclass(frozen=True)
class PrepareRecipe(Recipe):
    version: int = setting(said=lambda *_: "a newer edusieve, which cleans pages otherwise")
    languages: list[str] = setting(said=lambda old, _: f"--language {' '.join(old)}")
    rules: str = setting()
    thresholds: Thresholds = setting(said=_thresholds)
    replace_addresses: bool = setting(said=_unless("--keep-addresses"))
    # An output from before this setting has none, and keeps such pages.
    drop_opted_out: bool | None = setting(said=_unless("--keep-opted-out"))


def all_thresholds(given: Thresholds, languages: list[str], rule_set: str) -> Thresholds:
    """The threshold of each rule that these settings apply."""
    names = [] if language.ANY in languages else list(language.THRESHOLDS)
    names += [rule.name for rule in rules.of_set(rule_set)]
    for name, value in given.items():
        if name not in THRESHOLDS:
            close = difflib.get_close_matches(name, THRESHOLDS, 1)
            hint = f"Did you mean {close[0]}?" if close else f"Use: {', '.join(THRESHOLDS)}."
            raise EdusieveError(f"No rule named `{name}` has a threshold. {hint}")
        if name not in names:
            raise EdusieveError(f"`{name}` is not applied with these settings. Leave it out.")
        most = 1 if 0 < THRESHOLDS[name] < 1 else math.inf
        if value is not None and not (0 <= value <= most and math.isfinite(value)):
            allowed = "a share from 0 to 1" if most == 1 else "0 or more"
            raise EdusieveError(f"The threshold of `{name}` must be {allowed}, not {value:g}.")
    return {name: given.get(name, float(THRESHOLDS[name])) for name in names}
