"""`labels.csv` in a filter's folder: every label, for the user to read and correct."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from edusieve.models.errors import EdusieveError, first_line
from edusieve.models.oracle.answers import Example
from edusieve.models.sieve.sieve import Entry
from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.listing import list_inputs
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.labels import spreadsheet
from edusieve.transforms.labels.reading import LabelSource, page_key, require_one_scale

NAME = "labels.csv"
# What the files of --labels said when they were last read, by page.
_GIVEN = "_state/given.json"
_WORDS = {True: "PASS", False: "FAIL", None: ""}


class LabelSheet:
    """The sheet as it stands, with what is new in the user's other files of labels."""

    def __init__(self, output: Folder, given: Iterable[LabelSource], characters: int) -> None:
        self._output = output
        # About as much of a page as the oracle sees, once its spaces are gone.
        self._characters = max(1000, 2 * characters // 3)
        self._before = output.read(NAME)
        self._given: dict[str, bool | None] = output.read_json(_GIVEN) or {}
        self._cells: dict[str, dict[str, Any]] = {}  # the sheet's rows as they stand, by page
        self._entries = self._read(own) if (own := self._source()) else {}
        labels: dict[str, Entry] = {}
        for source in given:
            entries = self._read(source)
            if all(entry.passes is None for entry in entries.values()):
                raise EdusieveError(
                    f"{source.file.url} has nothing in `{source.label_column}`. "
                    "Fill in PASS or FAIL, or name another --label-column."
                )
            for key, entry in entries.items():
                if entry.passes is not None or entry.noted is not None:
                    labels[key] = entry
        for key, entry in labels.items():
            # `key` follows --max-characters, and older versions noted a label under it.
            lasting = page_key(entry.page.text)
            before = self._given.get(lasting, self._given.get(key))
            # A label that was taken over before may since have been corrected in the sheet.
            if key not in self._entries or before != entry.passes:
                self._entries[key] = entry
            self._given[lasting] = entry.passes

    def merge(self, drawn: Iterable[Example]) -> list[Entry]:
        """An entry for each distinct page of `drawn`, and then for the sheet's other pages."""
        pages: dict[str, Example] = {}
        for page in [*drawn, *(self._entries[key].page for key in sorted(self._entries))]:
            pages.setdefault(self._key(page.text), page)
        return [replace(self._entries.get(k, Entry(page)), page=page) for k, page in pages.items()]

    def files(self, entries: Sequence[Entry]) -> dict[str, Any]:
        """What to save. The worst disagreements come first."""
        if self._output.read(NAME) != self._before:
            raise EdusieveError(
                f"{self._output / NAME} was edited during this run, so nothing was replaced. "
                "Run the same command again: the oracle's answers are saved."
            )
        paired = [(entry, self._cells.get(self._key(entry.page.text), {})) for entry in entries]
        self._refuse_stray_edits(paired)
        rows = []
        for entry, cells in sorted(paired, key=lambda pair: -pair[0].disagreement):
            row = {
                "id": entry.page.id,
                "url": entry.page.url,
                "text": entry.page.text,
                "label": _WORDS[entry.passes],
                "oracle": _WORDS[entry.uncorrected],
                "reasoning": entry.reasoning,
                "score": round(entry.score, 3),
                "audit": ("checked" if entry.checked else "yes") if entry.audit else "no",
            }
            added = {name: cell for name, cell in cells.items() if name.lower() not in row}
            rows.append(row | added)
        return {NAME: spreadsheet.as_csv(rows), _GIVEN: self._given}

    def hand_over(self, entries: Sequence[Entry], flags: Sequence[str]) -> str:
        """Save the labels so far for another output. Returns how to go on, if any were bought."""
        if all(entry.oracle is None for entry in entries):
            return ""
        self._output.write(f"_state/{NAME}", self.files(entries)[NAME])
        labels = shlex.quote(self._output / f"_state/{NAME}")
        return (
            f" If that model is gone, go on with another and keep all {len(entries):,} labels: add "
            f"`--oracle-model NAME --output NEW --labels {labels} {shlex.join(flags)}` to this "
            "command, with a --budget for the new calls alone."
        )

    def _refuse_stray_edits(self, rows: Sequence[tuple[Entry, dict[str, Any]]]) -> None:
        """A correction must not go unheeded for being in the wrong cell, or beside another text."""
        gone = {entry.page.id for entry, cells in rows if not cells and entry.oracle is not None}
        for entry, cells in rows:
            said = str(cells.get("oracle") or "").strip().upper()
            where = f"{self._output / NAME}, id {entry.page.id!r}"
            if said and entry.oracle is None and entry.page.id in gone:
                raise EdusieveError(
                    f"{where}: `text` was changed, by an edit or by a save that was not CSV UTF-8. "
                    "Put it back, or delete the row to get the page back, or clear `oracle` to "
                    "keep the row as an example of your own."
                )
            is_uncorrected = entry.oracle is not None and entry.passes == entry.oracle
            if is_uncorrected and said not in ("", _WORDS[entry.oracle]):
                raise EdusieveError(
                    f"{where}: `oracle` was changed, but the filter goes by `label`. "
                    f"Correct `label`, or put {_WORDS[entry.oracle]} back."
                )

    def _source(self) -> LabelSource | None:
        file = spreadsheet.find(self._output / NAME)
        try:
            return LabelSource.of(file, ["text"], ["label"]) if file else None
        except formats.MissingColumnError:
            raise EdusieveError(
                f"{self._output / NAME} needs its columns `text` and `label`. Put them back, or "
                "delete the file to go back to the oracle's labels."
            ) from None
        except formats.InputError as error:
            raise EdusieveError(
                f"Cannot read {self._output / NAME}: {first_line(error.__cause__ or error)}. "
                "Mend it, or delete it to go back to the oracle's labels."
            ) from None

    def _read(self, source: LabelSource) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for row, passes in source.verdicts():
            assert row.text
            key = self._key(row.text)
            cells = {name.lower(): cell for name, cell in row.cells.items()}
            if key in entries and entries[key].passes != passes:
                raise source.error(row.number, "differs from an earlier row's for the same page")
            page = Example(row.text, str(cells.get("id") or ""), str(cells.get("url") or ""))
            audit = str(cells.get("audit")).strip().lower()
            entries[key] = Entry(
                page,
                passes,
                in_sheet=True,
                audit=audit in ("yes", "checked"),
                reasoning=str(cells.get("reasoning") or ""),
                checked=audit == "checked",
                noted={"PASS": True, "FAIL": False}.get(str(cells.get("oracle")).strip().upper()),
            )
            if source.file.url == self._output / NAME:  # Columns that the user added are kept.
                self._cells[key] = row.cells
        return entries

    def _key(self, text: str) -> str:
        return page_key(text, self._characters)


def read_sheet(
    output: Folder, paths: list[str] | None, texts: list[str], labels: list[str], characters: int
) -> LabelSheet:
    """The output's labels, and the user's own in `paths`, under one of the given columns."""
    try:
        files = list_inputs(paths, labels=True) if paths else []
        sources = [source for file in files if (source := LabelSource.of(file, texts, labels))]
        require_one_scale(sources)
        return LabelSheet(output, sources, characters)
    except EdusieveError as error:  # The readers advise --exclude, which here is for --input.
        message = str(error).replace(" with --exclude", " of --labels")
        raise EdusieveError(message.replace(" and --exclude", "")) from error
