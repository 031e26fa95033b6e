"""What the launcher learns of the input's columns from a few files, to refuse a mistake early."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.inputs.formats import InputFile, warc
from edusieve.transforms.stages.block_sites import no_url
from edusieve.transforms.state.entries import Status
from edusieve.transforms.state.ledger import Ledger

_FILES, _ROWS = 32, 10_000


def columns_so_far(
    known: pa.Schema, files: Sequence[InputFile], text_column: str
) -> Iterator[pa.Schema]:
    """The `known` columns, and then with those of more and more files. The last has them all."""
    yield known
    for file in files[:: max(1, len(files) // _FILES)]:
        with suppress(formats.InputError):  # The job reports it.
            if formats.is_raw(file):
                own = warc.page_columns(file)
            else:
                own = formats.inspect(file, _ROWS, text_column).schema
            known = schemas.widen(known, own)
            yield known
            yield own  # A clash with other files may hide its types.
    yield known


def check_columns(ledger: Ledger, text_column: str, *, needs_url: bool) -> None:
    """A missing column shows in the first files. One bad file is for the job to report."""
    if held := ledger.having(Status.ACCEPTED):
        if needs_url and any(one.rows for one in held) and "url" not in ledger.columns().names:
            raise EdusieveError(f"{held[0].url} {no_url()}")
        return
    files = [entry.file for entry in ledger.entries.values() if entry.listed][:3]
    errors = []
    for file in files:
        try:
            if formats.is_raw(file) or _has_pages(file, text_column, needs_url):
                return
        except formats.MissingColumnError as error:
            errors.append(error)
        except formats.InputError:
            return
    if errors:
        raise errors[0]


def _has_pages(file: InputFile, text_column: str, needs_url: bool) -> bool:
    """Raises if they lack a column that is needed."""
    layout = formats.glance(file, text_column)
    formats.require_text(file, layout, text_column)
    if needs_url and layout.rows and "url" not in formats.glance(file, "url").schema.names:
        raise formats.MissingColumnError(f"{file.url} {no_url()}")
    return bool(layout.rows)
