"""An export's manifest and card. Once it is complete, no file in its folder names a path."""

import json
import shutil
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import yaml

from edusieve.models.errors import EdusieveError
from edusieve.models.urls import is_local
from edusieve.transforms.exporting.formats import JsonLines, json_features
from edusieve.transforms.exporting.job import TRAIN, WORK, Export
from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.storage import SCRATCH, checksum, digest
from edusieve.transforms.outputs.render import render
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import FORMAT, MANIFEST, THIS_RUN, Output
from edusieve.version import __version__

Json = dict[str, Any]
CARD = "README.md"
_SEAL = "<!-- edusieve renews this card until it is edited: {} -->\n"
_UNWRITTEN: Json = {"pages": {"read": 0, "kept": 0, "dropped": {}, "written": 0}, "shards": []}


def problems(ledger: Ledger) -> list[str]:
    return sorted({entry.error for entry in ledger.entries.values() if entry.error})


def is_there(shard: Json | None, sizes: dict[str, int]) -> bool:
    return shard is not None and shard["files"].items() <= sizes.items()


def is_current(export: Export, ledger: Ledger) -> bool:
    exported = ledger.notes.get("exported")
    if not exported or ledger.notes["owned_from"] != export.made_from:
        return False
    return all(is_there(shard, ledger.sizes) for shard in exported["shards"])


def count_damaged(export: Export, ledger: Ledger) -> int:
    """Of a finished export's shards, by their checksums."""
    shards = ledger.notes["exported"]["shards"]
    with ThreadPoolExecutor(16) as pool:
        found = pool.map(checksum, [export.output / shard["path"] for shard in shards])
    return sum(shard["sha256"] != now for shard, now in zip(shards, found, strict=True))


def remove_shards(output: Output, names: list[str]) -> None:
    for name in names:
        output.remove(name)
    for folder in [*{"/".join(name.split("/")[:2]) for name in names}, "data"]:
        output.prune(folder)


def conclude(export: Export, ledger: Ledger, shards: list[Json], columns: pa.Schema) -> None:
    """Check the shards against the inputs' own row counts, and then forget the inputs."""
    dropped = +Counter(ledger.notes["pages"])  # without the zeros
    kept, written = dropped.pop("kept", 0), dropped.pop("written", 0)
    read = sum(entry.rows for entry in ledger.entries.values())
    rows = sum(shard["rows"] for shard in shards)
    if (read, written) != (kept + dropped.total(), rows):
        raise EdusieveError(
            f"{kept + dropped.total():,} of {read:,} pages were read, and {rows:,} of {written:,} "
            f"rows written. Delete {export.output / WORK}, and run this again."
        )
    folders: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for shard in shards:
        amounts = {name: shard[name] for name in ("rows", "tokens", "bytes") if name in shard}
        folders[shard["path"].split("/")[1]].update(amounts, shards=1)
    exported = {
        "pages": {"read": read, "kept": kept, "dropped": dict(dropped), "written": written},
        "input_files": len(ledger.entries),
        "folders": folders,
        "stored_as_text": schemas.stored_as_text(columns),
        "columns": [{"name": one.name, "type": str(one.type)} for one in schemas.bare(columns)],
        "shards": shards,
    }
    if isinstance(export.format, JsonLines):
        exported["features"] = json_features(pa.struct(columns))["struct"]
    owned = [name for shard in shards for name in shard["files"]]
    ledger.notes = {"owned": owned, "owned_from": export.made_from, "exported": exported}
    ledger.entries.clear()


def publish(export: Export, ledger: Ledger, *, ended: bool = True) -> Json:
    output = export.output
    exported = ledger.notes.get("exported")
    # A killed worker leaves pages in SCRATCH.
    for folder in (WORK, SCRATCH, THIS_RUN) if exported else ():
        output.clear(folder)
        if is_local(output.url):  # Its empty folders are left.
            shutil.rmtree(output / folder, ignore_errors=True)
    manifest: Json = {"format_version": FORMAT, "complete": bool(exported)}
    manifest |= {"problems": problems(ledger)} | export.about | (exported or _UNWRITTEN)
    manifest["last_run"] = {"card_kept": not _write_card(export, manifest)}
    if ended:
        manifest["last_run"].update(id=output.run, seconds=round(time.time() - export.started, 1))
    output.write(MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
    return manifest


def _write_card(export: Export, manifest: Json) -> bool:
    """Unless the user has edited it, which its last line tells."""
    old = (export.output.read(CARD) or b"").decode(errors="replace")
    if old and old != _sealed(old.rpartition("<!--")[0]):
        return False
    facts = {"manifest": manifest, "header": _header(export, manifest), "version": __version__}
    card = _sealed(render("export.md", facts | {"export": export}).decode() + "\n")
    if card != old:
        export.output.write(CARD, card.encode())
    return True


def _sealed(card: str) -> str:
    return card + _SEAL.format(digest(card))


def _header(export: Export, manifest: Json) -> str:
    header: Json = {"license": manifest["license"]} if manifest["license"] else {}
    header |= {"task_categories": ["text-generation"], "tags": ["edusieve"]}
    if manifest["shards"] and not export.recipe.tokenizer:
        ending = export.format.endings[0]
        paths = {folder: f"data/{folder}/**/*{ending}" for folder in manifest["folders"]}
        configs = {"default": paths}
        if export.recipe.by_dump:
            configs = {folder: {TRAIN: path} for folder, path in paths.items()}
            configs["default"] = {TRAIN: f"data/**/*{ending}"}
        header["configs"] = [
            {"config_name": name, "data_files": [{"split": k, "path": v} for k, v in own.items()]}
            | ({"features": manifest["features"]} if "features" in manifest else {})
            for name, own in sorted(configs.items(), key=lambda config: config[0] != "default")
        ]
    return yaml.safe_dump(header, sort_keys=False)
