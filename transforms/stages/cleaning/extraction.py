"""The stage that gives each page its text."""

import logging
from dataclasses import dataclass

import pyarrow as pa

from edusieve.models.errors import RuleError
from edusieve.transforms.engine.batch import Pages
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.inputs.datatypes import notes
from edusieve.transforms.inputs.formats import warc
from edusieve.transforms.stages.cleaning.guard import Guarded, StoppedError
from edusieve.transforms.stages.cleaning.html import document
from edusieve.transforms.stages.empty_text import EMPTY

log = logging.getLogger(__name__)

TOO_COMPLEX, OPTED_OUT = "too_complex", "opted_out"
FINEWEB = pa.schema(
    dict.fromkeys(["text", "id", "dump", "url", "date", "file_path", "language"], pa.string())
    | {"language_score": pa.float64(), "token_count": pa.int64()}
)
_read = Guarded(document.read)


@dataclass(frozen=True)
class Extract(Stage):
    """Gives every page a `text`, and the shards FineWeb's columns."""

    text_column: str = "text"
    keep_opted_out: bool = False
    reasons = {
        **warc.FAULTS,
        OPTED_OUT: "Asks not to be used for training",
        TOO_COMPLEX: "Markup that crashed the parser, or passed its limit on time or memory",
        EMPTY: "No main text",
    }
    changes_text = True

    def __call__(self, pages: Pages) -> None:
        if self.text_column != "text" and pages.has("text"):
            raise RuleError(
                f"has a column `text`, which the cleaned `{self.text_column}` would overwrite. "
                "Rename it, or leave the file out with --exclude."
            )
        records = map(pages.column, ["url", *warc.COLUMNS])
        reasons, texts = zip(*map(self.extract, pages.texts, *records), strict=True)
        pages.drop(reasons)
        pages.set("text", texts)

    def extract(
        self,
        text: str = "",
        url: str | None = None,
        html: bytes | None = None,
        content_type: str | None = None,
        fault: str | None = None,
        opted_out: bool | None = None,
    ) -> tuple[str | None, str]:
        """The reason to drop a page, if any, and its text. The last four are `warc.COLUMNS`."""
        if fault:
            return fault, text
        if opted_out and not self.keep_opted_out:
            return OPTED_OUT, text
        if html is not None:
            try:
                main_text = _read(html, content_type, self.keep_opted_out)
            except StoppedError as error:
                log.warning("Dropped %.500r as %s: %s.", url, TOO_COMPLEX, error)
                return TOO_COMPLEX, text
            if main_text is None:
                return OPTED_OUT, text
            text = main_text
        if len(text.encode()) > warc.MAX_BYTES:
            return warc.TOO_LARGE, text
        return (EMPTY if not text or text.isspace() else None), text

    def reads(self, column: str) -> bool:
        return column == "text"

    def arrange(self, fields: dict[str, pa.Field]) -> dict[str, pa.Field]:
        """FineWeb's nine columns, then the input's others. An `id` or a `date` keeps its type."""
        gone = ("text", self.text_column, *warc.PARTS)
        others = {name: field for name, field in fields.items() if name not in gone}
        own = {name: field for name, field in others.items() if not notes.is_blank(field)}
        first = {field.name: own.get(field.name, field) for field in FINEWEB}
        return first | others | first
