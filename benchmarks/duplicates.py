"""What does --dedup save, what does `near` find, and what do signing and matching cost?

Run from the project's root:

    python -m benchmarks.duplicates signatures PAGES.parquet --datatrove OTHER_VENV/bin/python
    python -m benchmarks.duplicates planted PAGES.parquet
    python -m benchmarks.duplicates command PAGES.parquet --model MODEL
    python -m benchmarks.duplicates scale --mode near
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datatrove.utils.text import simplify_text

from edusieve.models.classifiers.source import PUBLISHED
from edusieve.transforms.duplicates.arrays import pack
from edusieve.transforms.duplicates.matching import save, steps
from edusieve.transforms.duplicates.plan import Plan, Source
from edusieve.transforms.duplicates.saved import MATCHES, SIGNATURES, SavedDuplicates
from edusieve.transforms.duplicates.settings import MODES, Dedup
from edusieve.transforms.duplicates.signatures import FEWEST_WORDS, sign
from edusieve.transforms.inputs.storage import Folder

CHUNK = 25_000
CURATE = [sys.executable, "-m", "pipelines.curate"]
NEAR = Dedup("near")
# Its first stage, with its defaults, which are FineWeb's. It needs spaCy and xxhash<4.
DATATROVE = """
import sys, tempfile, time
import pyarrow.parquet as pq
from datatrove.data import Document
from datatrove.pipeline.dedup import MinhashDedupSignature
texts = pq.read_table(sys.argv[1])["text"].to_pylist()
with tempfile.TemporaryDirectory() as folder:
    stage = MinhashDedupSignature(folder)
    stage.run([Document("Loads the tokenizer before the clock starts.", "warm")])
    started = time.process_time()
    stage.run(Document(text, str(row)) for row, text in enumerate(texts))
    print(time.process_time() - started)
"""


def save_signed(saved: SavedDuplicates, dedup: Dedup, table: pa.Table) -> None:
    for start in range(0, len(table), CHUNK):
        chunk = table[start : start + CHUNK]
        signed = sign(dedup, start, chunk, chunk["text"].to_pylist(), np.ones(len(chunk), bool))
        saved.save_signatures("pages", start, start + len(chunk), signed)


def match(dedup: Dedup, saved: SavedDuplicates, sources: list[Source]) -> tuple[float, float]:
    """The CPU seconds, and this process's peak memory in MB."""
    started = time.process_time()
    plan = Plan(dedup, saved, sources, "scratch")
    for step in [*steps(dedup), save]:
        for part in range(len(plan.parts)):
            step(plan, part)
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return time.process_time() - started, int(peak) / 1000


def size(folder: str, name: str) -> int:
    return sum(Folder(folder).sizes(name).values())


def signatures(options: argparse.Namespace, folder: str) -> bool:
    table, saved = pq.read_table(options.pages), SavedDuplicates(Folder(folder), CHUNK)
    print("| | pages/s on one core | bytes a page |\n| --- | --- | --- |")
    for mode in MODES:
        save_signed(saved, Dedup(mode), table[:10])
        started = time.process_time()
        save_signed(saved, Dedup(mode), table)
        ours = time.process_time() - started
        print(
            f"| {mode} | {len(table) / ours:,.0f} | {size(folder, SIGNATURES) / len(table):.0f} |"
        )
    command = [options.datatrove, "-c", DATATROVE, options.pages]
    theirs = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"| datatrove | {len(table) / theirs:,.0f} | |\n\n{theirs / ours:.1f} times as fast")
    return theirs >= 10 * ours and len(table) >= 3000 * ours


def jaccard(first: str, second: str) -> float:
    """By datatrove's normalization, so that our own is not the judge of itself."""
    words = [simplify_text(text).split() for text in (first, second)]
    ours, theirs = ({tuple(w[i : i + 5]) for i in range(len(w) - 4)} for w in words)
    return len(ours & theirs) / max(len(ours | theirs), 1)


def altered(text: str, other: str, rng: random.Random) -> str:
    """Runs of words are replaced by another page's, cut out or put in."""
    words, filler = text.split(), other.split()
    for _ in range(rng.randint(1, max(len(words) // 50, 1))):
        place, source = rng.randrange(len(words)), rng.randrange(len(filler))
        words[place : place + rng.randint(0, 4)] = filler[source : source + rng.randint(0, 4)]
    return " ".join(words)


def planted(options: argparse.Namespace, folder: str) -> bool:
    texts, rng = pq.read_table(options.pages)["text"].to_pylist(), random.Random(0)
    long = [text for text in texts if sum(map(str.isalpha, text.split())) >= FEWEST_WORDS]
    originals = rng.sample(long, min(options.copies, len(long)))
    copies = [altered(text, rng.choice(long), rng) for text in originals]
    everything, saved = texts + copies, SavedDuplicates(Folder(folder), CHUNK)
    save_signed(saved, NEAR, pa.table({"text": everything}))
    match(NEAR, saved, [Source("pages", "pages", len(everything))])
    rows = pq.read_table(Path(folder, MATCHES)).to_pylist()

    found = np.isin(np.arange(len(texts), len(everything)), [row["row"] for row in rows])
    alike = np.array(list(map(jaccard, originals, copies)))
    print("| Jaccard similarity | planted | found |\n| --- | --- | --- |")
    for low, high in [(0, 0.75), (0.75, 0.8), (0.8, 0.85), (0.85, 0.87), (0.85, 1.01)]:
        if (band := (low <= alike) & (alike < high)).any():
            print(f"| {low} to {min(high, 1)} | {band.sum()} | {found[band].mean():.1%} |")
    near = [row for row in rows if not row["exact"]]
    least = min(jaccard(everything[row["row"]], everything[row["matched_row"]]) for row in near)
    natural = [row["exact"] for row in rows if row["row"] < len(texts)]
    print(f"\nNatural copies: {natural.count(True)} exact, {natural.count(False)} near.")
    print(f"The least alike of all joined pairs: {least:.2f}")
    return found[alike >= 0.85].mean() >= 0.95 and least >= 0.6


def synthetic(dedup: Dedup, file: int) -> pa.Table:
    """In tenths: four new pages, four copies, one near copy, and one text that is everywhere."""

    def drawn(seed: int, width: int) -> np.ndarray:
        return np.random.default_rng([seed, width]).integers(0, 2**64, (CHUNK, width), np.uint64)

    tenth = np.arange(CHUNK) % 10
    widths = {"text": 2} | ({"bands": 14, "sketch": 16, "family": 1} if dedup.near else {})
    ids = [f"<urn:uuid:{number:036x}>" for number in drawn(file, 3)[:, 0].tolist()]
    table = pa.table({"row": np.arange(CHUNK), "id": ids, "dump": ["dump"] * CHUNK})
    for name, width in widths.items():
        values, earlier = drawn(file, width), drawn(file // 2, width)
        values[(tenth >= 4) & (tenth < 8)] = earlier[tenth < 4]
        if name != "text":
            values[tenth == 8] = earlier[tenth == 0]
        values[tenth == 9] = drawn(0, width)[0]
        table = table.append_column(name, pack(values))
    return table


def scale(options: argparse.Namespace, scratch: str) -> bool:
    dedup, results = Dedup(options.mode), []
    print("| pages | CPU s | peak MB | temporary bytes a page |\n| --- | --- | --- | --- |")
    for count in options.pages:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            saved = SavedDuplicates(Folder(folder), CHUNK)
            sources = [Source(str(file), f"{file:06}", CHUNK) for file in range(count // CHUNK)]
            for file, source in enumerate(sources):
                saved.save_signatures(source.key, 0, CHUNK, synthetic(dedup, file))
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                seconds, peak = fresh.apply(match, (dedup, saved, sources))
            temporary = size(folder, "scratch") / count
        print(f"| {count:,} | {seconds:.1f} | {peak:.0f} | {temporary:.0f} |", flush=True)
        results.append(np.array([seconds / count, peak]))
    return bool((results[-1] <= 1.3 * results[0]).all())


def command(options: argparse.Namespace, folder: str) -> bool:
    """Each page is in four dumps, under four ids. The time includes starting Python."""
    table, seconds, kept = pq.read_table(options.pages)[: options.count], {}, {}
    Path(folder, "in").mkdir()
    # Files of one size would try each other's scores, which real dumps seldom can.
    for dump in ("a", "bb", "ccc", "dddd"):
        ids = [f"{dump}{row}" for row in range(len(table))]
        copy = pa.table({"text": table["text"], "id": ids, "dump": [dump] * len(table)})
        pq.write_table(copy, Path(folder, "in", f"{dump}.parquet"))
    for mode in ("exact", "off"):
        flags = [f"--input={folder}/in", f"--output={folder}/{mode}", f"--model={options.model}"]
        started = time.perf_counter()
        subprocess.run([*CURATE, *flags, f"--dedup={mode}"], check=True, capture_output=True)
        seconds[mode] = time.perf_counter() - started
        kept[mode] = set(pq.read_table(f"{folder}/{mode}/data")["text"].to_pylist())
        scored = json.loads(Path(folder, mode, "manifest.json").read_text())["last_run"]["scored"]
        print(f"--dedup {mode}: {seconds[mode]:.1f} s, {scored} scored, {len(kept[mode])} kept")
    print(f"{seconds['off'] / seconds['exact']:.2f} times as fast")
    return seconds["off"] >= 3.3 * seconds["exact"] and kept["off"] == kept["exact"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    speed, recall, growth = (commands.add_parser(f.__name__) for f in (signatures, planted, scale))
    speed.set_defaults(run=signatures)
    speed.add_argument("pages")
    speed.add_argument("--datatrove", required=True, help="a Python with datatrove and spaCy")
    recall.set_defaults(run=planted)
    recall.add_argument("pages")
    recall.add_argument("--copies", type=int, default=2000)
    growth.set_defaults(run=scale)
    growth.add_argument("--mode", choices=MODES, default="near")
    growth.add_argument("--pages", type=int, nargs=2, default=[1_000_000, 10_000_000])
    whole = commands.add_parser("command")
    whole.set_defaults(run=command)
    whole.add_argument("pages")
    whole.add_argument("--model", default=PUBLISHED)
    whole.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return 0 if options.run(options, folder) else 1


if __name__ == "__main__":
    raise SystemExit(main())
