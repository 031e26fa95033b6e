"""Random histories of one output, against a plain model of its rows, or against a fresh run.

For a longer search, set HISTORIES to a range of seeds, such as `HISTORIES=0:300`.
"""

import datetime as dt
import os
import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edusieve.pipelines import curate, prepare
from edusieve.transforms.inputs.storage import Folder
from tests.curating import write
from tests.models.classifiers.test_fasttext import train
from tests.support import texts
from tests.transforms.duplicates.corpus import page as article

ENDINGS = [".jsonl", ".jsonl.gz", ".parquet"]


@contextmanager
def killed_after(allowed):
    """Meanwhile, a run dies once it has made so many writes or removals."""
    steps = count()

    def dying(action):
        def act(*arguments):
            if next(steps) >= allowed:
                raise OSError("killed")
            return action(*arguments)

        return act

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Folder, "commit", dying(Folder.commit))
        patch.setattr(Folder, "remove", dying(Folder.remove))
        yield


@dataclass
class Source:
    """Pages that the output holds, and the input files that have exactly them."""

    pages: list[int]
    paths: list = field(default_factory=list)
    was: Path | None = None  # where it lay until another file was added there
    blocked: set[int] = field(default_factory=set)
    kept: set[int] = field(default_factory=set)  # with --dedup, the texts that survive in it


class History:
    flags, texts, writes = ("--threshold=0", "--chunk-size=40"), 10**9, 18
    events = ("add", "edit", "move", "copy", "delete", "forget", "overwrite")

    def __init__(self, space, seed):
        self.space, self.random = space, random.Random(seed)
        self.sources, self.numbers = [], count()

    def pages(self, many):
        return [next(self.numbers) for _ in range(many)]

    def path(self):
        name = f"{next(self.numbers)}/{self.random.choice('ab')}{self.random.choice(ENDINGS)}"
        return self.space.input / name

    def write(self, pages, path):
        columns = {"id": pages, "text": [f"cell {page % self.texts}" for page in pages]}
        columns["url"] = [f"https://site{page % 5}.example/{page}" for page in pages]
        write(pa.table(columns | {"dump": [f"dump{page % 2}" for page in pages]}), path)
        return path

    def present(self, *, alone=False):
        source = self.random.choice([source for source in self.sources if source.paths])
        while alone and len(source.paths) > 1:
            source.paths.pop().unlink()
            self.run()  # The copy may have held the rows, and now hands them on.
        return source

    def add(self):
        pages = self.pages(self.random.choice([4, 9, 90]))
        self.sources.append(Source(pages, [self.write(pages, self.path())]))

    def edit(self):
        source = self.present(alone=True)
        source.pages = self.random.sample(source.pages, len(source.pages) - 1) + self.pages(2)
        self.write(source.pages, source.paths[0])

    def move(self):
        """It may be converted, and grow, on the way."""
        source = self.present(alone=True)
        source.paths.pop().unlink()
        source.pages = source.pages + self.pages(self.random.choice([0, 3]))
        source.paths.append(self.write(source.pages, self.path()))

    def copy(self):
        source = self.present()
        source.paths.append(self.write(source.pages, self.path()))

    def delete(self):
        self.present().paths.pop(0).unlink()

    def forget(self):
        source = self.present(alone=True)
        self.sources.remove(source)
        (path := source.paths[0]).unlink()
        gone = [one for one in self.sources if one.was == path]
        self.sources = [one for one in self.sources if one not in gone]
        return [f"--forget={path}"]

    def overwrite(self):
        old, pages = self.present(alone=True), self.pages(6)
        path = self.write(pages, old.paths.pop())
        self.run(status=1)
        old.was = path
        self.sources.append(Source(pages, [path]))
        if self.random.random() < 0.5:
            return ["--on-conflict=add"]
        self.sources.remove(old)
        return ["--on-conflict=replace"]

    def run(self, *flags, status=0):
        assert self.space.run(*self.flags, *flags) == status
        held = self.space.ids() if self.space.shards() else []
        self.check(held)
        manifest = self.space.manifest()
        assert (manifest["complete"], manifest["pages"]["kept"]) == (status == 0, len(held))

    def check(self, held):
        assert held == sorted(page for source in self.sources for page in source.pages)

    def kill(self, *flags):
        with killed_after(self.random.randrange(self.writes)):
            self.space.run(*self.flags, *flags)


class Deduplicated(History):
    """Pages share a few texts, within files and across them."""

    flags, texts, writes = (*History.flags, "--dedup=exact"), 23, 36

    def check(self, held):
        survivors = {page % self.texts: page for page in held}
        assert len(survivors) == len(held)
        matches = pq.read_table(self.space.output / "duplicates").to_pylist() if held else []
        dropped = {int(row["id"]): int(row["matched_id"]) for row in matches}
        assert len(matches) == self.space.manifest()["pages"]["dropped"].get("duplicate", 0)
        assert sorted([*held, *dropped]) == sorted(p for one in self.sources for p in one.pages)
        for source in self.sources:
            texts = {page % self.texts for page in source.pages}
            before, source.kept = (
                source.kept,
                {t for t in texts if survivors.get(t) in source.pages},
            )
            assert before & texts <= source.kept
            for page in source.pages if source.paths else []:
                assert dropped.get(page, page) == survivors[page % self.texts]


class TakenDown(History):
    """A block list grows, and now and then loses a line."""

    events, writes = (*History.events, "block", "block", "unblock"), 30

    def __init__(self, space, seed):
        super().__init__(space, seed)
        self.lines, self.list = [], space.folder / "takedowns.txt"
        self.flags = (*self.flags, f"--block-sites={self.list}")
        self.list.write_text("# Takedowns")

    def block(self):
        page = self.random.choice([page for source in self.sources for page in source.pages])
        self.lines.append(f"site{page % 5}.example" + self.random.choice(["", f"/{page}"]))
        self.list.write_text("\n".join(self.lines))

    def unblock(self):
        self.lines = self.lines[1:]
        self.list.write_text("\n".join(["# Takedowns", *self.lines]))

    def check(self, held):
        for source in self.sources:
            sites = {page: f"site{page % 5}.example" for page in source.pages}
            listed = {p for p, site in sites.items() if {site, f"{site}/{p}"} & set(self.lines)}
            source.blocked = listed if source.paths else listed | source.blocked
        assert held == sorted(p for one in self.sources for p in one.pages if p not in one.blocked)
        blocked = self.space.manifest()["pages"]["dropped"].get("blocked_site", 0)
        assert blocked == sum(len(source.blocked) for source in self.sources)


SEEDS = range(*map(int, os.environ.get("HISTORIES", "0:4").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_shards_hold_what_they_should_after_every_run(space, seed):
    history = [History, TakenDown, Deduplicated, TakenDown][seed % 4](space, seed)
    for event in ["add", *history.random.sample(history.events * 2, 12)]:
        if not any(source.paths for source in history.sources):
            event = "add"
        flags = getattr(history, event)() or []
        if history.random.random() < 0.4:
            history.kill(*flags)
        history.run(*flags)


# Each file takes one way to store each column.
IDS = [int, "page-{}".format]
EXTRAS = [
    {"date": lambda n: f"2024-01-0{1 + n % 2}", "Lang": lambda n: "de" if n % 5 == 0 else "en"},
    {"date": lambda n: dt.datetime(2024, 1, 1 + n % 2), "lang": lambda n: "en", "q": float},
    {"lang": lambda n: "fr" if n % 7 == 0 else "en", "q": str, "raw": lambda n: {"a": n}},
    {"LANG": lambda n: "en", "q": int, "raw": lambda n: bytes([255, n % 256])},
    {"lang": lambda n: "en", "q": lambda n: float("nan") if n % 3 else n, "raw": str},
]
WHERES = [[], ["--where=lang = 'en'"], ["--where=hash(id) % 4 > 0"]]
CHOICES = [
    ["--keep=a_score > 1.5 OR fast_probs.hq > 0.5"],
    ["--keep=hash(id) % 3 > 0 AND coalesce(q::DOUBLE, 9) >= 2"],
    ["--top=50%", "--by=round(a_score, 1)", "--per=date"],
    ["--top=40%", "--by=q::DOUBLE % 7", "--keep=hash(id) % 5 > 0"],
    ["--top-tokens=900", "--by=fast_probs.hq"],
]


class Mixed:
    """All features in one history. Its end must equal a fresh run on the files that are left.

    Of two copies, a fresh run keeps the first by path, and a history the first to arrive. So here
    files arrive in the order of their paths, and only a new file repeats earlier texts.
    """

    def __init__(self, space, fast, seed):
        self.space, self.random, self.numbers = space, random.Random(seed), count(1)
        pick, self.files, self.outputs = self.random.choice, {}, count()
        self.prepares = self.random.random() < 0.35
        self.models = [f"--model=a={space.model}", f"--model=fast={fast}", "--precision=fp32"]
        self.models.append("--max-tokens=24")
        self.rules = [*pick(WHERES), *pick(CHOICES), f"--dedup={pick(['off', 'exact', 'near'])}"]
        self.models += ["--save-dropped"] * (seed % 2)
        self.output = space.output
        self.add(EXTRAS[1])  # It has the columns that the rules name, and it stays.

    def pages(self, many, repeats=0.0):
        """Each page's number, and that of the page whose text it repeats."""
        earlier = [text for pages, _ in self.files.values() for _, text in pages]
        numbers = [next(self.numbers) for _ in range(many)]
        repeating = {n for n in numbers if earlier and self.random.random() < repeats}
        return [(n, self.random.choice(earlier) if n in repeating else n) for n in numbers]

    def write(self, name, pages, columns):
        """A name with no ending gets a random one."""
        table = {name: [value(n) for n, _ in pages] for name, value in columns.items()}
        table["text"] = [
            f"{texts(1, of)[0]} {article(of, 90)}{' again' * (n != of and n % 2)}"
            for n, of in pages
        ]
        table["dump"] = [f"dump{of % 2}" for _, of in pages]
        table |= {"url": [str(n) for n, _ in pages], "token_count": [n % 90 for n, _ in pages]}
        is_plain = not any(isinstance(values[0], bytes | dt.datetime) for values in table.values())
        ending = "" if "." in name else self.random.choice(ENDINGS if is_plain else ENDINGS[2:])
        path = self.space.input / (name + ending)
        write(pa.table(table), path)
        self.files[path] = pages, columns

    def take(self):
        """Remove any file but the first."""
        path = self.random.choice(sorted(self.files)[1:])
        path.unlink()
        return path, *self.files.pop(path)

    def add(self, extras=None):
        columns = {"id": self.random.choice(IDS), **(extras or self.random.choice(EXTRAS))}
        self.write(
            f"{next(self.numbers):04d}", self.pages(self.random.choice([8, 25]), 0.3), columns
        )

    def edit(self):
        path, pages, columns = self.take()
        self.write(path.name, pages[:1] + pages[2:] + self.pages(1), columns)

    def move(self):
        path, pages, columns = self.take()
        self.write(f"{path.name.partition('.')[0]}m", pages, columns)

    def forget(self):
        return [f"--forget={self.take()[0]}"]

    def overwrite(self):
        path, pages, columns = self.take()
        self.write(
            path.name, self.random.choice([self.pages(6), pages[:-1] or self.pages(6)]), columns
        )
        assert self.first_step([]) == 1
        return ["--on-conflict=replace"]

    def recut(self):
        """The history goes on in a new output, with another rule and the old one's scores."""
        lender, self.output = self.output, self.space.folder / f"out{next(self.outputs)}"
        choice = self.random.choice(CHOICES)
        self.rules = [*(rule for rule in self.rules if rule[2:7] in ("where", "dedup")), *choice]
        lifted = {"--keep": "true", "--top": "100%", "--per": "true"}
        given = {rule.partition("=")[0].removesuffix("-tokens") for rule in self.rules}
        self.rules += [f"{flag}={value}" for flag, value in lifted.items() if flag not in given]
        assert self.curate([f"--scores={lender}"]) == 0
        assert self.space.work(self.output)[0] == 0

    def prepare(self, flags, output="pages"):
        places = [f"--input={self.space.input}", f"--output={self.space.folder / output}"]
        return prepare.main([*places, "--language=any", "--rules=none", *flags])

    def curate(self, flags, output=None, pages="pages"):
        source = self.space.folder / pages / "data" if self.prepares else self.space.input
        places = [f"--input={source}", f"--output={output or self.output}", "--chunk-size=10"]
        return curate.main([*places, *self.models, *self.rules, *flags])

    def first_step(self, flags):
        return self.prepare(flags) if self.prepares else self.curate(flags)

    def run(self, flags):
        steps = [(self.first_step, flags)]
        if self.prepares:  # Whatever `prepare` has withdrawn or replaced goes here too.
            steps.append((self.curate, ["--on-conflict=replace"]))
        for step, given in steps:
            while self.random.random() < 0.35:
                with killed_after(self.random.randrange(40)):
                    step(given)
            assert step(given) == 0

    def result(self, output):
        manifest = self.space.manifest(output)
        rows = self.space.table(output).to_pylist() if manifest["shards"] else []
        rows += pq.read_table(output / "dropped").to_pylist() if manifest["dropped_shards"] else []
        assert not manifest["dropped_shards"] or len(rows) == manifest["pages"]["read"]
        scores = {row["url"]: row.pop("a_score") for row in rows}
        facts = {name: manifest[name] for name in ("pages", "tokens_kept", "complete")}
        taken = {group: cut["taken"] for group, cut in (manifest["top"] or {}).items()}
        return {row["url"]: repr(sorted(row.items())) for row in rows}, facts, taken, scores

    def check(self):
        assert not self.prepares or self.prepare([], "fresh-pages") == 0
        fresh = self.space.folder / "fresh"
        assert self.curate([], fresh, "fresh-pages") == 0
        *expected, scores = self.result(fresh)
        assert self.result(self.output) == (*expected, pytest.approx(scores, abs=1e-4))


@pytest.fixture(scope="module")
def fast(tmp_path_factory):
    train(path := tmp_path_factory.mktemp("fast") / "fast.bin")
    return path


@pytest.mark.parametrize("seed", SEEDS)
def test_a_history_of_all_features_ends_as_a_fresh_run_does(space, fast, seed):
    history = Mixed(space, fast, seed)
    history.add()
    history.run([])
    for event in history.random.sample(
        ["add", "edit", "move", "forget", "overwrite", "recut"] * 2, 5
    ):
        history.run(getattr(history, event if len(history.files) > 1 else "add")() or [])
    history.check()
