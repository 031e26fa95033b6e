"""`export`: its speed beside datatrove with the same tokens, its memory, and many small files.

Run from the project's root, with a FOLDER that is new:

    python -m benchmarks.export FOLDER --pages PAGES.parquet --speed 0.2 --memory 1 10 \
        --files 9000 90000

`--speed` and `--memory` are GB of text, made by writing the PAGES again and again. A tokenizer that
remembers words would gain by that, so each round respells the words that occur only once.
"""

import argparse
import hashlib
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

GPT2 = "openai-community/gpt2"
WORKERS = 2
ROUNDS = 8  # Later ones are copies: no task of `export` reads so many.
TOKENS = ["--format=nanotron", f"--tokenizer={GPT2}", "--shuffle"]
# A process's peak memory starts at its parent's, so a small one stands between.
MEASURE = """
import os, subprocess, sys
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(status, used.ru_utime + used.ru_stime, used.ru_maxrss / 1e6)
"""
DATATROVE = f"""
import os, sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger

os.environ["TOKENIZERS_PARALLELISM"] = "false"
pages, out = sys.argv[1:]
tokenize = DocumentTokenizer(f"{{out}}/parts", "{GPT2}", eos_token="<|endoftext|>", batch_size=1000)
steps = [ParquetReader(pages, read_metadata=False), tokenize]
LocalPipelineExecutor(steps, {WORKERS}, logging_dir=f"{{out}}/log1", start_method="fork").run()
merge = DocumentTokenizerMerger(f"{{out}}/parts", f"{{out}}/data", "merged", progress=False)
LocalPipelineExecutor([merge], logging_dir=f"{{out}}/log2").run()
"""


def make_pages(source: Path, folder: Path, gigabytes: float) -> None:
    """At least two files, so that both of datatrove's workers have some."""
    pages = [text.split(" ") for text in pq.read_table(source)["text"].to_pylist() if text.strip()]
    counts = Counter(word for page in pages for word in page)
    rare = [word for word, seen in counts.items() if seen == 1 and word.isalpha()]
    folder.mkdir(parents=True)
    written = 0
    for turn in count():
        paths = [folder / f"{turn:04}-{half}.parquet" for half in (0, 1)]
        if turn < ROUNDS:
            chance = random.Random(turn)
            new = {word: "".join(chance.sample(word, len(word))) for word in rare if turn}
            texts = pa.array(" ".join(map(new.get, page, page)) for page in pages)
            table = pa.table({"text": texts, "id": list(map(str, range(len(texts))))})
        for half, path in enumerate(paths):
            if turn < ROUNDS:
                pq.write_table(table[half::2], path, row_group_size=1000, compression="zstd")
            else:
                shutil.copy(folder / f"{turn % ROUNDS:04}-{half}.parquet", path)
        written += texts.nbytes
        if written >= gigabytes * 1e9:
            print(f"{written / 1e9:.2f} GB of text:")
            return


def measure(label: str, *command: object) -> tuple[float, float]:
    """Seconds, and CPU seconds. The memory is that of the largest process."""
    started = time.perf_counter()
    arguments = [sys.executable, "-c", MEASURE, sys.executable, *map(str, command)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    status, cpu, memory = map(float, done.stdout.split())
    seconds = time.perf_counter() - started
    assert not status, done.stderr
    print(f"  {label}: {seconds:.1f} s, {cpu:.1f} CPU s, {memory:.2f} GB", flush=True)
    return seconds, cpu


def export(label: str, pages: Path, output: Path, *flags: str) -> tuple[float, float]:
    places = ["--input", pages, "--output", output, "--workers", WORKERS]
    return measure(label, "-m", "pipelines", "export", *places, *flags)


def tokenized_pages(folder: Path) -> Counter[bytes]:
    found = Counter[bytes]()
    for path in folder.rglob("*.ds"):
        tokens, ends = np.fromfile(path, "<u2"), np.fromfile(f"{path}.index", "<u8").tolist()
        found.update(hashlib.sha256(tokens[a:b]).digest() for a, b in pairwise([0, *ends]))
    return found


def speed(pages: Path, folder: Path) -> None:
    ours = export("edusieve", pages, folder / "ours", *TOKENS)
    theirs = measure("datatrove", "-c", DATATROVE, pages, folder / "theirs")
    found = [tokenized_pages(folder / name / "data") for name in ("ours", "theirs")]
    print(f"  {theirs[0] / ours[0]:.1f} times as fast, and {theirs[1] / ours[1]:.1f} in CPU time")
    print(f"  {(found[0] & found[1]).total():,} of {found[1].total():,} pages have the same tokens")
    assert found[0] == found[1]


def memory(pages: Path, folder: Path) -> None:
    for label, flags in (("shuffled tokens", TOKENS), ("shuffled parquet", ["--shuffle"])):
        export(label, pages, folder / "out", *flags)
        shutil.rmtree(folder / "out")


def many_files(source: Path, folder: Path, files: int) -> None:
    table = pq.read_table(source)
    (pages := folder / "pages").mkdir(parents=True)
    for number in range(files):
        page = table.slice(number % len(table), 1).append_column("number", [[number]])
        pq.write_table(page, pages / f"{number:05}.parquet")
    print(f"{files:,} files of one page:")
    export("shuffled parquet", pages, folder / "out", "--shuffle")
    export("again, with nothing new", pages, folder / "out", "--shuffle")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pages", type=Path, required=True, help="parquet, with a `text` column")
    parser.add_argument("--speed", type=float, nargs="+", default=[])
    parser.add_argument("--memory", type=float, nargs="+", default=[])
    parser.add_argument("--files", type=int, nargs="+", default=[])
    options = parser.parse_args()
    (folder := options.folder).mkdir(parents=True)
    for trial, sizes in ((speed, options.speed), (memory, options.memory)):
        for gigabytes in sizes:
            make_pages(options.pages, folder / "pages", gigabytes)
            trial(folder / "pages", folder)
            shutil.rmtree(folder)
    for files in options.files:
        many_files(options.pages, folder, files)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
