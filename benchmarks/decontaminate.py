"""What does --decontaminate find, what does it flag wrongly, and what does it cost?

Run from the project's root. Each takes a Parquet file of pages and any number of benchmarks:

    python -m benchmarks.decontaminate planted PAGES BENCHMARK...
    python -m benchmarks.decontaminate flags PAGES BENCHMARK...
    python -m benchmarks.decontaminate speed PAGES BENCHMARK... --datatrove OTHER_VENV/bin/python
    python -m benchmarks.decontaminate memory PAGES BENCHMARK...
"""

import argparse
import html
import json
import multiprocessing
import pickle
import random
import re
import subprocess
import tempfile
import textwrap
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from edusieve.transforms.contamination.columns import Item
from edusieve.transforms.contamination.words import plain
from edusieve.transforms.stages.decontaminate import Decontaminate, Match

# Its defaults, with each item's question as the query. It needs spaCy and xxhash<4.
DATATROVE = """
import json, sys, tempfile, time
from datatrove.data import Document
from datatrove.pipeline.decont import NGramsDecontFilter, NGramsDecontIndexer
given = json.load(sys.stdin)
NGramsDecontIndexer._requires_dependencies = []  # lighteval only fetches the benchmarks.
indexer, ours = NGramsDecontIndexer(tempfile.mkdtemp()), NGramsDecontFilter(tempfile.mkdtemp())
ours._index_hashes = {
    one: "all" for query, label in given["items"] for one in indexer.compute_hashes(label, query)
}
result = {}
for name in ("planted", "pages"):
    start = time.process_time()
    result[name] = sum(ours.filter(Document(text, "")) is not True for text in given[name])
    result["seconds"] = time.process_time() - start
print(json.dumps(result))
"""


def laid_out(item: Item, rng: random.Random) -> str:
    """As a quiz, a flash card or a forum shows it."""
    answer = re.sub("<<.*?>>", "", rng.choice(item.answers or [""]))
    question = rng.choice(["", "Q: ", "Question 7. ", "12) "]) + item.question
    if item.wrong and rng.random() < 0.5:
        choices = rng.sample([answer, *item.wrong], len(item.wrong) + 1)
        mark = rng.choice(["{}. ", "({}) ", "{}) ", "- "])
        lines = [mark.format(chr(65 + at)) + text for at, text in enumerate(choices)]
        return "\n".join([question, *lines, f"Answer: {chr(65 + choices.index(answer))}"])
    joins = [" ", "\n", "\nA: ", "\n\nAnswer: ", "\nShow answer\nThe correct answer is "]
    return question + rng.choice(joins) + answer


def edited(text: str, rng: random.Random, every: int) -> str:
    """One word in so many, and at least one, is left out, misspelt, replaced or added to."""
    words = text.split(" ")
    for place in rng.sample(range(len(words)), max(1, len(words) // every)):
        word = words[place]
        words[place] = rng.choice(["", word[1:], "thing", f"also {word}"])
    return " ".join(words)


def retyped(text: str, rng: random.Random) -> str:
    text = text.replace("'", "\u2019").replace('"', "\u201c").replace("-", "\u2013")
    text = re.sub(r"([?,:=+*/()])", r" \1 ", text.replace("fi", "\ufb01"))
    return re.sub(" ", lambda _: rng.choice([" ", " ", "  ", "\xa0"]), text)


def wrapped(text: str, rng: random.Random) -> str:
    return textwrap.fill(text, rng.randrange(30, 80), break_long_words=False)


CHANGES = {
    "as published": lambda text, rng: text,
    "letter case": lambda text, rng: rng.choice([str.upper, str.lower, str.title])(text),
    "wrapped lines": wrapped,
    "quotes and spacing": retyped,
    "HTML entities": lambda text, rng: html.escape(text),
    "1 word in 20 edited": lambda text, rng: edited(text, rng, 20),
    "all at once": lambda text, rng: wrapped(retyped(edited(text, rng, 20), rng), rng).lower(),
}


def planted_in(page: str, text: str, rng: random.Random) -> str:
    place = page.find("\n", rng.randrange(len(page))) % len(page)
    return f"{page[:place]}\n{text}\n{page[place:]}"


def search(stage: Decontaminate, texts: list[str]) -> list[Match | None]:
    batches = (texts[start : start + 256] for start in range(0, len(texts), 256))
    return [match for batch in batches for match in stage.search(batch)]


def planted(stage: Decontaminate, pages: list[str], options: argparse.Namespace) -> None:
    """Items that are too short or too common are planted too, and count as missed."""
    rng, found = random.Random(options.seed), defaultdict(list)
    pages = [page for page in pages[:2000] if stage.search([page]) == [None]]
    for benchmark in stage.benchmarks:
        print(f"{benchmark.name}: {benchmark.counts}")
        items = list(benchmark.items())
        for change, apply in CHANGES.items():
            some = rng.sample(items, min(len(items), options.items))
            texts = [apply(laid_out(item, rng), rng) for item in some]
            matches = search(stage, [planted_in(rng.choice(pages), text, rng) for text in texts])
            for item, match in zip(some, matches, strict=True):
                short = [", under 13 words"] * (len(item.question.split()) < 13)
                for group in ("all", benchmark.name, change):
                    for kind in ("", *short):
                        found[group + kind].append(match is not None)
        # These must not be flagged: a long passage without the sentence that asks about it.
        quoted = [item.question.rpartition("\n")[0] for item in items if item.wrong]
        texts = [planted_in(rng.choice(pages), text, rng) for text in quoted if len(text) > 400]
        found["only a quoted passage"] += [match is not None for match in search(stage, texts)]
    for group, each in sorted(found.items()):
        print(f"{group:40} {sum(each) / max(1, len(each)):7.1%} of {len(each):,}")


def flags(stage: Decontaminate, pages: list[str], options: argparse.Namespace) -> None:
    items = {one.name: list(one.items()) for one in stage.benchmarks}
    matches = search(stage, pages)
    for row, (page, match) in enumerate(zip(pages, matches, strict=True)):
        if match:
            print(f"Row {row}: {match}\n{items[match.benchmark][match.item]}")
            print(f"The page: {plain(page)[max(0, match.start - 100) : match.stop + 100]!r}\n")
    print(f"{sum(map(bool, matches))} of {len(pages):,} pages flagged")


def speed(stage: Decontaminate, pages: list[str], options: argparse.Namespace) -> None:
    stage.search(pages[:1])
    for _ in range(3):
        start = time.process_time()
        search(stage, pages)
        print(f"edusieve: {len(pages) / (time.process_time() - start):,.0f} pages a CPU second")
    if not options.datatrove:
        return
    rng, items = random.Random(options.seed), [i for one in stage.benchmarks for i in one.items()]
    changes = list(CHANGES.values())
    texts = [rng.choice(changes)(laid_out(item, rng), rng) for item in rng.sample(items, 1000)]
    pairs = [(item.question, answer) for item in items for answer in item.answers]
    given = json.dumps({"items": pairs, "planted": texts, "pages": pages[:2000]})
    command = [options.datatrove, "-c", DATATROVE]
    theirs = json.loads(subprocess.check_output(command, input=given, text=True))
    print(f"datatrove: {len(pages[:2000]) / theirs['seconds']:,.0f} pages a CPU second")
    for name, some in (("planted", texts), ("pages", pages[:2000])):
        ours = sum(map(bool, search(stage, some)))
        print(f"Flagged of {len(some):,} {name}: edusieve {ours}, datatrove {theirs[name]}")


def memory(stage: Decontaminate, pages: list[str], options: argparse.Namespace) -> None:
    """500,000 items with the lengths and the words of the given ones, shuffled within each."""
    rng, items = random.Random(options.seed), [i for one in stage.benchmarks for i in one.items()]

    def shuffled(text: str) -> str:
        return " ".join(rng.sample(words := text.split(), len(words)))

    rows = (
        {"question": shuffled(question), "choices": list(map(shuffled, answers + wrong))}
        for question, answers, wrong in rng.choices(items, k=500_000)
    )
    schema = pa.schema({"question": pa.string(), "choices": pa.list_(pa.string())})
    with tempfile.TemporaryDirectory() as folder:
        with pq.ParquetWriter(path := f"{folder}/large.parquet", schema) as writer:
            while some := list(islice(rows, 10_000)):
                writer.write_table(pa.Table.from_pylist(some, schema))
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            large = pool.submit(_launcher, path).result()
            pool.submit(_worker, large, pages[:3000]).result()


def _launcher(path: str) -> Decontaminate:
    stage = Decontaminate.of([path])
    print(stage.benchmarks[0].counts)
    print(f"Launcher: {_spent()}; the stage pickles to {len(pickle.dumps(stage)):,} bytes")
    return stage


def _worker(stage: Decontaminate, pages: list[str]) -> None:
    stage.search(pages[:1])
    start = time.process_time()
    flagged = sum(map(bool, search(stage, pages)))
    rate = len(pages) / (time.process_time() - start)
    print(f"Worker: {_spent()}; {rate:,.0f} pages a CPU second, {flagged} flagged")


def _spent() -> str:
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return f"{int(peak) / 1024:,.0f} MiB at most, {time.process_time():.0f} CPU seconds"


def main() -> None:
    measures = {one.__name__: one for one in (planted, flags, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("pages")
    parser.add_argument("benchmarks", nargs="+")
    parser.add_argument("--items", type=int, default=1000, help="to plant, for each change")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--datatrove", help="a Python that has it")
    options = parser.parse_args()
    pages = list(filter(None, pq.read_table(options.pages, columns=["text"])["text"].to_pylist()))
    measures[options.measure](Decontaminate.of(options.benchmarks), pages, options)


if __name__ == "__main__":
    main()
