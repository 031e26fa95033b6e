"""All that is known of older formats. They are upgraded as they are read, and saved by a run."""

from contextlib import suppress
from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from edusieve.models.keep import Keep
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.inputs.aside import Aside
from edusieve.transforms.inputs.formats import InputError, InputFile
from edusieve.transforms.inputs.pages import page_hashes, text_hashes
from edusieve.transforms.inputs.storage import CLAIM, Folder, digest
from edusieve.transforms.state.chunks import ChunkFiles, SavedChunks
from edusieve.transforms.state.entries import PROCESSED, Entry, Sketch, Status, pack
from edusieve.transforms.state.receipts import Shard, clashes, receipt_name, schema_key

Json = dict[str, Any]

_OLD_LEDGER = "_state/catalog.json"
# Format 1 renamed an input's own columns of these names only if they were in lower case.
_SCORES = ["score", "int_score"]
_ASIDE = Aside.of(*_SCORES)
_GROUPS = {"bins": "bins:score", "int_score": "grades:score"}
_GROUPS |= {"int_score_tokens": "grades_tokens:score"}


def run_record(record: Json) -> Json:
    """Format 1 had one command, and one model."""
    models = [{"name": None, "model": record["model"]}] if "model" in record else []
    return {"command": "curate", "models": models} | record


def read_ledger(output: Folder) -> tuple[Json, Json | None]:
    """The ledger of format 1 or 2, and its receipts by entry. A new output has neither."""
    if (old := output.read_json(_OLD_LEDGER)) is None:
        return {"entries": [], "notes": {}}, None
    rows = old if isinstance(old, list) else old["entries"]
    receipts = {row["id"]: output.read_json(receipt_name(row["id"])) for row in rows}
    if isinstance(old, list):
        rows = [_entry_of_format_1(row, receipts[row["id"]]) for row in rows]
    columns = schemas.union(row["columns"] for row in rows if row["status"] == Status.ACCEPTED)
    settings = output.read_json(CLAIM)["settings"]
    upgraded = {}
    for row in rows:
        receipt = receipts[row["id"]]
        # A receipt of format 2 names the cut that it was written by.
        cut = "" if row["quota"] is None else digest(row["quota"])
        if revision := row.pop("revision", 0):
            cut = digest(row["quota"], revision)
        row["done"] = {PROCESSED: "by an older release"} if row.pop("scored", False) else {}
        row["kept_only"] = row.pop("by_shards", False)
        row["shard_verdicts"] = row.pop("standing")
        row.pop("todo", None)
        if sketch := row["sketch"]:
            sketch["packed"] = pack(np.array(sketch.pop("smallest"), np.uint64))
        # A killed run may have upgraded some receipts already.
        if receipt and "made_from" not in receipt and row["status"] == Status.ACCEPTED:
            if "ranges" not in receipt["summary"]:
                _receipt_of_format_1(receipt, settings)
            row["with_score"] = receipt["with_score"]
            upgraded[row["id"]] = _receipt(receipt, Entry.from_json(dict(row)), cut, columns)
    return {"entries": rows, "notes": {} if isinstance(old, list) else old["notes"]}, upgraded


def remove_old_ledger(output: Folder) -> None:
    output.remove(_OLD_LEDGER)


def _entry_of_format_1(row: Json, receipt: Json | None) -> Json:
    limit = row["rows"] if row["partial"] else None
    entry = asdict(Entry(row["id"], row["scores_key"], InputFile(**row["file"]), limit))
    entry |= {"rows": row["rows"], "shards": row["shards"], "standing": ""}
    if not row["file"]["url"]:  # It was forgotten, and a kill may have left its shards.
        return entry | {"status": Status.DROPPED}
    return entry | {"status": Status.ACCEPTED, "columns": receipt["columns"]} if receipt else entry


def _receipt_of_format_1(receipt: Json, settings: Json) -> None:
    """It counted less, under other names, and left it to the rule which pages were kept."""
    keep = Keep.of(settings["threshold"], settings["min_score"])
    summary = receipt["summary"]
    counts = {_GROUPS.get(group, group): one for group, one in summary["counts"].items()}
    counts = {setup_name(g) if g.startswith("hardware:") else g: n for g, n in counts.items()}
    bins = counts.get("bins:score", {}).items()
    kept = {key: n for key, n in bins if keep(np.array((int(key) + 0.5) / 10))}
    counts.setdefault("bins_kept:score", kept)
    summary |= {"counts": counts | {"files": {"coarse": 1}}, "ranges": {}}
    for excerpt in chain.from_iterable(summary["excerpts"].values()):
        if len(excerpt) == 4:  # Its rank, score, source and text.
            excerpt.append(bool(keep(excerpt[1])))
    if any(_ASIDE.name(name) != name for name in schemas.decode(receipt["columns"]).names):
        receipt["schema"] = ""  # Its shards have a column that must now be renamed.


def _receipt(old: Json, entry: Entry, cut: str, columns: pa.Schema) -> Json:
    current = (old["stamp"], old["rows"], old.get("cut", "")) == (entry.file.stamp, entry.rows, cut)
    has_all_columns = old["schema"] == schema_key(columns)
    return {
        "made_from": entry.shards_made_from if current else "",
        "rows": old["rows"],
        "shards": old["shards"],
        "schema": old["schema"],
        "clashes": clashes(columns, old["columns"]) if has_all_columns else "",
        "verdicts": old.get("verdicts", ""),
        "damaged": old.get("damaged", False),
        "statistics": old["summary"],
    }


def setup_name(name: str) -> str:
    """Format 1 kept the device and the precision that scored as one string."""
    return name if " | " in name else " | ".join(name.rsplit(", ", 1))


def shard_rows(table: pa.Table, shard: Shard, size: int) -> pa.Table:
    """The rows of a shard of this `size`, under the names that its columns now have."""
    if shard.sha256 or size != shard.bytes:  # A later release wrote it.
        return table
    renamed = _ASIDE.table(table.drop_columns(_SCORES))
    return pa.table(renamed.columns + [table[n] for n in _SCORES], renamed.column_names + _SCORES)


def lacking_hashes(entries: dict[str, Entry]) -> list[Entry]:
    """Format 1 saved no page hashes. The first run that has other work adds them."""
    accepted = [entry for entry in entries.values() if entry.status == Status.ACCEPTED]
    return [
        one
        for one in accepted
        if (one.sketch is None and not one.file.is_named) or (one.kept_only and one.listed)
    ]


def sketch_from_shards(output: Folder, entry: Entry, text_column: str) -> Sketch:
    """Without its input, such a file is known by the rows it gave."""
    parts = [np.empty(0, np.uint64)]
    for name in entry.shards.values():
        shard = InputFile(output / name, output.sizes(name).get(name, 0), "")
        with suppress(InputError):  # A shard that is gone has no rows to lose.
            for table in formats.read(shard):
                texts = formats.texts(shard, table, text_column)
                parts.append(page_hashes(table, texts, text_hashes(texts)))
    SavedChunks(output).write(entry.key, 0, {"page_hash": np.concatenate(parts)}, {})
    return Sketch.of(np.concatenate(parts))


def ranks(output: Folder, key: str, start: int) -> pa.Table | None:
    """Format 2 saved a chunk's ranks by themselves. They stand for a file that is gone."""
    found = ChunkFiles(output, "_state/chunks/ranks").read(key, start)
    return found[0] if found else None
