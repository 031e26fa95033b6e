"""`prepare`, `curate` and `export` from Python. Options go through the commands' own parsers."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack

from edusieve.models.errors import EdusieveError, first_line
from edusieve.pipelines.cli import console
from edusieve.pipelines.running.job_file import COMMANDS
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.inputs import storage
from edusieve.transforms.stages.users import PageFunction
from edusieve.transforms.state.output import MANIFEST

Place = str | os.PathLike[str]
Places = Place | Sequence[Place]
# After a dry run into a new folder.
_UNWRITTEN: dict[str, Any] = {"complete": False, "problems": []}
_UNWRITTEN["pages"] = {"read": 0, "kept": 0, "dropped": {}}


class _Launch(TypedDict, total=False):
    config: Place
    exclude: Places
    block_sites: Places
    text_column: str
    dry_run: bool
    workers: int
    verify: bool
    no_wait: bool
    runner: str  # Beam's other options pass too, but have no types here.


class _Shared(_Launch, total=False):
    stages: Sequence[PageFunction | Stage | str]
    stage: Places
    save_dropped: bool
    limit: int
    forget: Places
    on_conflict: Literal["add", "replace"]
    part: str
    estimate: bool
    machine_price: float
    scores: Places


class _Prepare(_Shared, total=False):
    crawl: str | Sequence[str]
    crawl_root: Place
    files: int
    parts: Places
    language: str | Sequence[str]
    rules: Literal["standard", "fineweb", "none"]
    thresholds: Mapping[str, float | Literal["off"] | None]
    keep_addresses: bool
    keep_opted_out: bool


class _Curate(_Shared, total=False):
    model: Places
    models: Mapping[str, Place | Mapping[str, Place | int]]
    max_tokens: int
    device: str
    precision: str
    scored_only: bool
    score_only: bool
    recall: float
    prefilter: Place
    audit_share: float
    chunk_size: int
    where: str
    dedup: Literal["exact", "near", "off"]
    dedup_within: Literal["all", "dump"]
    threshold: int
    min_score: float
    keep: str | bool
    decontaminate: Places
    top: str
    top_tokens: int | str
    by: str
    per: str


class _Export(_Launch, total=False):
    format: Literal["parquet", "jsonl", "megatron", "nanotron"]
    tokenizer: Place
    shard_size: int | str
    shuffle: bool
    seed: int
    split: str | Sequence[str]
    repeat: str | float
    columns: str | Sequence[str]
    license: str


class Manifest(Mapping[str, Any]):
    """An output's `manifest.json`, whose fields can all be looked up by name."""

    def __init__(self, output: str) -> None:
        self.output = storage.canonical(output)
        self._fields: dict[str, Any] = storage.Folder(self.output).read_json(MANIFEST) or _UNWRITTEN
        self.complete: bool = self._fields["complete"]
        self.problems: list[str] = self._fields["problems"]
        self.pages: dict[str, Any] = self._fields["pages"]  # read, kept, and dropped by reason
        self.data = f"{self.output}/data"  # the folder of shards

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"Manifest(data={self.data!r}, complete={self.complete}, pages={self.pages})"


def prepare(
    input: Places | None = None, output: Place | None = None, **options: Unpack[_Prepare]
) -> Manifest:
    """Turn raw crawls into clean pages, as `edusieve prepare` does."""
    return _run("prepare", {"input": input, "output": output, **options})


def curate(
    input: Places | None = None, output: Place | None = None, **options: Unpack[_Curate]
) -> Manifest:
    """Score pages and write those that pass, as `edusieve curate` does."""
    return _run("curate", {"input": input, "output": output, **options})


def export(
    input: Places | None = None, output: Place | None = None, **options: Unpack[_Export]
) -> Manifest:
    """Lay pages out for a hub or a trainer, as `edusieve export` does."""
    return _run("export", {"input": input, "output": output, **options})


def _run(name: str, given: dict[str, Any]) -> Manifest:
    command, kind = COMMANDS[name]
    parser = command.make_parser()
    stages = given.pop("stages", None) if parser.has("--stage") else None
    texts = {key: _as_text(value) for key, value in given.items() if value is not None}
    options, beam_flags = parser.parse_into(kind, parser.as_flags(texts, "The call", []))
    if stages is not None:
        stages = (
            stages if isinstance(stages, Iterable) and not isinstance(stages, str) else [stages]
        )
        stages = [str(one) if isinstance(one, os.PathLike) else one for one in stages]
        named = [*options.run.stage, *stages] or ["none"]
        options = replace(options, run=replace(options.run, stage=named))
    try:
        with console.only_our_warnings():
            command.run(options, beam_flags)
    except OSError as error:
        raise EdusieveError(f"{first_line(error)}. Put that right, and call this again.") from error
    return Manifest(options.run.output)


def _as_text(value: Any) -> Any:
    """As a config file would give it."""
    if isinstance(value, Mapping):
        return {str(name): _as_text(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set | Iterator):
        return [_as_text(item) for item in value]
    return json.dumps(value) if isinstance(value, bool | None) else str(value)
