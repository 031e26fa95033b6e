"""The files that an export reads, and what the outputs among its inputs tell of their pages."""

import glob
import logging
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.running.options import LaunchOptions
from edusieve.transforms.engine.batch import BLOCKED
from edusieve.transforms.engine.recipe import flag
from edusieve.transforms.inputs import listing, storage
from edusieve.transforms.inputs.finding.walking import fixed_part
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.state.output import MANIFEST, Output
from edusieve.transforms.state.upstream import state_of

log = logging.getLogger(__name__)

_SHARD = re.compile(r"(.*)/data/[^/]+/(\d+/)?[^/]+")
_FOLDERS = re.compile(r"^(/|.*://)(.*/)?")
# The settings that a card may show. Others, such as block lists, are the maker's own affair.
_TOLD = """languages rules where dedup dedup_within recall threshold min_score keep decontaminate
    top top_tokens by per split repeat""".split()


@dataclass(frozen=True)
class Input:
    place: str  # its folder or file
    files: list[InputFile]
    outputs: list[Output]  # of which those files are shards

    @property
    def name(self) -> str:
        return self.place.rpartition("/")[2]

    def steps(self) -> Iterator[dict[str, Any]]:
        """What edusieve did to its pages. An output further back may have grown since."""
        for output in self.outputs:
            inputs = output.read_json(MANIFEST).get("inputs", [])
            for earlier in _holders(one["path"] for one in inputs):
                yield from (step | {"pages": None} for step in _step(earlier))
            yield from _step(output)


def find_inputs(options: LaunchOptions, output: Output, text_column: str) -> Iterator[Input]:
    shards_of = cache(_shards_of)  # A shell may have spelled out all the shards of one output.
    for given in options.input:
        pattern = listing.absolute(given).rstrip("/")
        is_glob = glob.has_magic(pattern) and not os.path.exists(pattern)
        folder = fixed_part(pattern) if is_glob else pattern
        place = folder.removesuffix("/data")
        whole = Output(storage.canonical(place))
        shards = None if is_glob or whole.url == output.url else shards_of(whole)
        if whole.url == output.url or (shards and output.url.startswith(whole / "data/")):
            raise EdusieveError(f"The shards would lie among those of {given}. Move --output.")
        if shards == []:
            yield Input(place, [], [whole])
            continue
        pattern = storage.canonical(whole / "data") if shards else pattern
        left_out: dict[str, str] = {}
        files = listing.list_inputs(
            [pattern],
            exclude=options.exclude,
            output=output.url,
            text_column=text_column,
            left_out=left_out.__setitem__,
        )
        urls = [file.url for file in files]
        expected = {pattern + shard.removeprefix("data") for shard in shards or []}
        if lost := expected - {*urls, *left_out}:
            raise EdusieveError(f"{min(lost)} is missing. Run the command that made it again.")
        if left_out:
            url, why = min(left_out.items())
            log.info("Left out of %s: %s, such as %s (%s).", given, len(left_out), url, why)
        outputs = [whole] if shards else [one for one in _holders(urls) if shards_of(one)]
        yield Input(place if outputs else folder, files, outputs)


def text_column_of(inputs: list[Input], usual: str) -> str:
    """The one that the outputs among the inputs went by. `prepare` always writes `text`."""
    records = [one.record() or {} for one in {one for each in inputs for one in each.outputs}]
    names = {
        "text" if record["command"] == "prepare" else record["settings"]["text_column"]
        for record in filter(None, records)
    }
    if len(names) > 1:
        raise EdusieveError(
            f"The inputs have their texts in {' and '.join(sorted(names))}. "
            "Export them apart, or name the one to use with --text-column."
        )
    return names.pop() if names else usual


def _holders(urls: Iterable[str]) -> list[Output]:
    """The folders that may be outputs with these files as shards."""
    roots = {found[1] for url in urls if (found := _SHARD.fullmatch(url))}
    return list(map(Output, sorted(roots)))


def _shards_of(folder: Output) -> list[str] | None:
    """None if it is no output. One that is not complete is refused."""
    if (state := state_of(folder)) and state.unfinished:
        raise EdusieveError(
            f"The input {folder.url} is not complete. Finish it, then run this again: "
            f"`edusieve status {shlex.quote(folder.url)}` tells what is left."
        )
    return sorted(state.shards) if state else None


def _step(output: Output) -> Iterator[dict[str, Any]]:
    """What a card tells of an output. Nothing, if it is gone or out of reach."""
    try:
        record = output.record()
        manifest = record and output.read_json(MANIFEST)
    except OSError:
        return
    if not (record and manifest):
        return
    settings = record["settings"]
    # Of a model's path, only the end is told.
    models = [one | {"model": _FOLDERS.sub("", one["model"])} for one in record["models"]]
    words = []
    for one in models:
        words += ["--model", f"{one['name']}={one['model']}" if one["name"] else one["model"]]
    for name in _TOLD:
        if (value := settings.get(name)) is not None:
            values = value if isinstance(value, list | dict) else [value]
            words += [flag(name.replace("languages", "language")), *map(str, values)]
    words += [f"--stage={one.partition('@')[0]}" for one in settings.get("stages") or []]
    yield {
        "command": record["command"],
        "options": shlex.join(words),
        "models": models,
        "pages": manifest["pages"],
        "blocked": manifest["pages"]["dropped"].get(BLOCKED),
    }
