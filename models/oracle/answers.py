"""The oracle's replies, their pages and the count of paid calls, on disk to outlive a kill."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edusieve.models.errors import EdusieveError
from edusieve.models.oracle.prompts import Prompt

FORMAT = 1
# Older files hold only a digest of prompt and model. This was their default, so it may match.
_FIRST_DEFAULT = "gpt-4o"
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS calls (question TEXT PRIMARY KEY, paid INTEGER);
CREATE TABLE IF NOT EXISTS replies (
    question TEXT, page TEXT, text TEXT, ending TEXT, token_limit INTEGER,
    input_tokens INTEGER, output_tokens INTEGER
);
CREATE INDEX IF NOT EXISTS by_page ON replies (question, page);
CREATE TABLE IF NOT EXISTS pages (
    question TEXT, page TEXT, text TEXT, id TEXT, url TEXT, characters INTEGER,
    PRIMARY KEY (question, page)
);
CREATE TABLE IF NOT EXISTS written (question TEXT, file TEXT, page TEXT);
CREATE TABLE IF NOT EXISTS models (question TEXT PRIMARY KEY, prompt TEXT, model TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@dataclass(frozen=True)
class Example:
    """A page that has a label, or may get one."""

    text: str
    id: str = ""
    url: str = ""


@dataclass(frozen=True)
class Reply:
    text: str
    ending: str  # the protocol's finish_reason, or "refusal", "reasoning" (only that) or "rejected"
    token_limit: int
    input_tokens: int | None = None
    output_tokens: int | None = None


class Usage(NamedTuple):
    calls: int
    metered_calls: int  # those whose reply arrived and told its tokens
    input_tokens: int
    output_tokens: int


class Answers:
    """The rows of an SQLite file for one question: a prompt and a model. Safe between threads."""

    def __init__(self, path: Path, prompt: Prompt, model: str) -> None:
        self.path = path
        self._question = _digest(json.dumps([prompt.template, model]))
        self._lock = threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._db = sqlite3.connect(path, 60, isolation_level=None, check_same_thread=False)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version != FORMAT and self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise sqlite3.DatabaseError(f"its format is {version}, not {FORMAT}")
            self._db.executescript(_TABLES)
        except sqlite3.Error as error:
            raise EdusieveError(
                f"Cannot keep answers in {path}: {error}. Restore it, or pass other --answers."
            ) from error
        self._run("INSERT OR IGNORE INTO calls VALUES (?, 0)")
        self._run("INSERT OR IGNORE INTO models VALUES (?, ?, ?)", _digest(prompt.template), model)

    @classmethod
    def recorded_model(cls, path: Path, prompt: Prompt, replies: Sequence[str]) -> str | None:
        """The model that has answered `prompt`. Of several, who gave `replies`, or the latest."""
        select = """
            SELECT model FROM models JOIN replies USING (question)
            WHERE prompt = (SELECT prompt FROM models WHERE question = ?) AND ending != 'rejected'
            GROUP BY model
            ORDER BY sum(text IN (SELECT value FROM json_each(?))) DESC, max(replies.rowid) DESC
        """
        with closing(cls(path, prompt, _FIRST_DEFAULT)) as answers:
            found = answers._run(select, json.dumps(replies))
        return found[0][0] if found else None

    @property
    def paid(self) -> int:
        return int(self._run("SELECT paid FROM calls WHERE question = ?")[0][0])

    def charge(self, budget: int) -> bool:
        """Pay for one call, if the budget has room. One statement, so no rival run slips in."""
        update = "UPDATE calls SET paid = paid + 1 WHERE question = ? AND paid < ? RETURNING paid"
        return bool(self._run(update, budget))

    def refund(self) -> None:
        self._run("UPDATE calls SET paid = paid - 1 WHERE question = ?")

    def save(self, excerpt: str, reply: Reply) -> None:
        insert = "INSERT INTO replies VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._run(insert, _digest(excerpt), *astuple(reply))

    def find(self, excerpt: str) -> Reply | None:
        select = "SELECT * FROM replies WHERE question = ? AND page = ? ORDER BY rowid"
        rows = self._run(select, _digest(excerpt))
        return Reply(*rows[-1][2:]) if rows else None

    def save_page(self, page: Example, characters: int) -> None:
        """Hold on to a page whose first `characters` are asked about: the input may change."""
        insert = "REPLACE INTO pages VALUES (?, ?, ?, ?, ?, ?)"
        self._run(insert, _digest(page.text[:characters]), *astuple(page), characters)

    def pages(self) -> dict[str, Example]:
        """The pages that have a reply, by their excerpts, in the order in which they were sent."""
        select = """
            SELECT text, id, url, characters FROM pages
            WHERE question = ?1 AND page IN (SELECT page FROM replies WHERE question = ?1)
            ORDER BY rowid
        """
        return {text[:sent]: Example(text, id, url) for text, id, url, sent in self._run(select)}

    def written(self, file: str) -> set[str]:
        """The keys of the pages that have been put in `file`, even if they are gone from it."""
        select = "SELECT page FROM written WHERE question = ? AND file = ?"
        return {row[0] for row in self._run(select, file)}

    def note_written(self, file: str, keys: list[str]) -> None:
        insert = "INSERT INTO written SELECT ?, ?, value FROM json_each(?)"
        self._run(insert, file, json.dumps(keys))

    def highest_limit(self) -> int:
        return self._run("SELECT max(token_limit) FROM replies WHERE question = ?")[0][0] or 0

    def usage(self) -> Usage:
        sums = "count(input_tokens), total(input_tokens), total(output_tokens)"
        row = self._run(f"SELECT {sums} FROM replies WHERE question = ?")[0]
        return Usage(self.paid, *map(int, row))

    def close(self) -> None:
        self._db.close()

    def _run(self, statement: str, *values: object) -> list[Any]:
        """The statement's first parameter is always the question."""
        try:
            with self._lock:
                return self._db.execute(statement, [self._question, *values]).fetchall()
        except sqlite3.Error as error:
            raise EdusieveError(
                f"Cannot use {self.path}: {error}. Check its disk, then run the command again."
            ) from error


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
