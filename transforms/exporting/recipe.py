"""The settings that decide an export's files."""

from dataclasses import dataclass

from edusieve.transforms.engine.recipe import Recipe, Wording, setting


def _listed(option: str) -> Wording:
    return lambda old, new: f"{option} {' '.join(old)}" if old else f"no {option}"


@dataclass(frozen=True)
class ExportRecipe(Recipe):
    shard_size: int = setting()
    shuffle: bool | None = setting()
    seed: int = setting()
    split: list[str] | None = setting(said=_listed("--split"))  # each as NAME=SHARE%
    repeat: str | None = setting()
    columns: list[str] | None = setting(said=_listed("--columns"))
    format: str = setting()
    tokenizer: str | None = setting(said=lambda old, new: "another --tokenizer" if old else "")

    @property
    def shares(self) -> dict[str, float]:
        """Of each split but `train`."""
        pairs = (one.removesuffix("%").split("=") for one in self.split or [])
        return {name: float(percent) / 100 for name, percent in pairs}

    @property
    def by_dump(self) -> bool:
        """Whether each dump has a folder. If not, each split has one."""
        return not (self.shuffle or self.split)
