"""The file of labels that `annotate` writes. A later run only adds rows, so edits stay."""

import json
import logging
import os
import uuid
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from edusieve.models.errors import EdusieveError
from edusieve.models.oracle.answers import Example
from edusieve.models.oracle.oracle import Oracle
from edusieve.transforms.inputs import storage
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.labels import spreadsheet
from edusieve.transforms.labels.reading import page_key
from edusieve.transforms.state.claim import reaching, tidy

log = logging.getLogger(__name__)

Row = dict[str, Any]
SCHEMA = pa.schema(
    {"id": pa.string(), "text": pa.string(), "label": pa.int64(), "reasoning": pa.string()}
)


class LabelFile:
    def __init__(self, output: str) -> None:
        """`output` is a file, or a folder for `labels.parquet`. Another's file is refused."""
        self.url = storage.canonical(output)
        ending = PurePosixPath(self.url).suffix
        if not ending or output.endswith("/") or os.path.isdir(self.url):
            self.url += "/labels.parquet"
        elif ending not in (".parquet", ".jsonl", ".csv"):
            raise EdusieveError("--output must be a folder, or end in .parquet, .jsonl or .csv.")
        folder, _, self.name = self.url.rpartition("/")
        self.folder = Folder(folder)
        with reaching(self.url):
            self._read()

    def replies(self) -> list[str]:
        return [str(row.get("reasoning")) for row in self._read()]

    def require_same_question(self, oracle: Oracle) -> None:
        """Refuse to mix labels: some row must be a saved reply to this prompt, from this model."""
        rows = self._read()
        pages = oracle.with_paid(Example(row["text"], str(row.get("id"))) for row in rows)
        replies = {
            (page_key(page.text), page_key(answer.reasoning))
            for page in pages
            if (answer := oracle.saved(page.text))
        }
        found = {(page_key(row["text"]), page_key(row.get("reasoning") or "")) for row in rows}
        if rows and not found & replies:
            raise EdusieveError(
                f"{self.url} holds labels from another prompt or --oracle-model, or their saved "
                f"answers are not in {oracle.answers.path}. Use another --output, or go back to "
                "the earlier --prompt, --oracle-model and --answers."
            )

    def add(self, pages: list[Example], oracle: Oracle) -> tuple[list[Row], int]:
        """Add the labelled pages that it has never held. Returns its rows, and how many are new."""
        before = self._read()  # Read only now, as it may have been edited during the calls.
        rows = [row for row in before if not _was_misread(row, oracle)]
        if dropped := len(before) - len(rows):
            log.warning("Took out %d labels whose replies end in no clear verdict.", dropped)
        known_as = self._identity(is_new=not before)
        written = oracle.answers.written(known_as)  # A row that the user deleted stays away.
        skipped = {page_key(row["text"]) for row in rows} | written
        new = []
        labelled = set()
        for page in pages:
            answer = oracle.saved(page.text)
            if answer and answer.label is not None:
                labelled.add(key := page_key(page.text))
                if key not in skipped:
                    values = (page.id, page.text, answer.label, answer.reasoning)
                    new.append(dict(zip(SCHEMA.names, values, strict=True)))
        if new or dropped:
            self._write(rows, new)
        oracle.answers.note_written(known_as, list(labelled - written))
        return rows + new, len(new)

    def _identity(self, *, is_new: bool) -> str:
        """Files of one name may share their answers. One from before this goes by its name."""
        if is_new:
            self.folder.write_json(f"_state/{self.name}.id", uuid.uuid4().hex)
            tidy(self.folder)
        return self.folder.read_json(f"_state/{self.name}.id") or self.name

    def _read(self) -> list[Row]:
        if not (file := spreadsheet.find(self.url)):
            return []
        rows: list[Row] = []
        for table in spreadsheet.read(file):
            if not rows and not {"text", "label", "reasoning"} <= set(table.column_names):
                raise EdusieveError(
                    f"{self.url} exists, and `annotate` did not write it. Change --output."
                )
            rows += [row | {"text": row.get("text") or ""} for row in table.to_pylist()]
        return rows

    def _write(self, old: list[Row], new: list[Row]) -> None:
        with self.folder.scratch() as scratch:
            path = scratch / self.name
            if path.suffix == ".jsonl":
                with path.open("w", encoding="utf-8") as file:
                    file.writelines(json.dumps(row, default=str) + "\n" for row in old + new)
            elif path.suffix == ".csv":
                path.write_bytes(spreadsheet.as_csv(old + new))
            else:
                advice = "Give its columns their types back. The answers are saved."
                with storage.explained(f"The new rows do not fit {self.url}", advice):
                    table = _table(old, new)
                pq.write_table(table, path, row_group_size=1000)
            self.folder.commit(path, self.name)
        tidy(self.folder)


def _table(old: list[Row], new: list[Row]) -> pa.Table:
    """An edit may have given a column another type, which the new rows then take."""
    kept = pa.Table.from_pylist(old)
    types = {field.name: field.type for field in kept.schema if field.type != pa.null()}
    schema = pa.schema({field.name: types.get(field.name, field.type) for field in SCHEMA})
    added = pa.Table.from_pylist(new, SCHEMA).cast(schema)
    return pa.concat_tables([kept, added], promote_options="default")


def _was_misread(row: Row, oracle: Oracle) -> bool:
    """Whether the label is only the last word of a reply, as the first release could take it."""
    reply = row.get("reasoning") or ""
    answer = oracle.saved(row["text"])
    if not answer or answer.fault != "no verdict" or answer.reasoning != reply:
        return False
    return str(row.get("label")) == str(oracle.prompt.ending(reply)[0])
