"""Time every command and the Python API on a small and a large input, each beside its peer.

    make bench-all PAGES=pages.parquet MODEL=FOLDER WARC=pages.warc.gz PEER=PYTHON

Every time is that of a whole new process, start-up included. Without PAGES, MODEL or WARC, made-up
ones stand in. PEER is a Python with datatrove: see `benchmarks.prepare`.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from warcio.archiveiterator import ArchiveIterator

from benchmarks import architectures
from benchmarks.speed import random_model, read_pages
from tests.crawls import articles, save_warc
from tests.loopback import ChatServer
from tests.models.classifiers.test_fasttext import train as train_fasttext

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = "import pyarrow.parquet as pq; texts = pq.read_table('{pages}')['text'].to_pylist()\n"
CLASSIFIER = TEXTS + "import edusieve; edusieve.Classifier('{model}')(texts)"
SCORE_PAGES = (
    TEXTS
    + """import apache_beam as beam, edusieve
with beam.Pipeline("FnApiRunner", argv=[]) as graph:
    graph | beam.Create([dict(text=text) for text in texts]) | edusieve.ScorePages("{model}")"""
)
CURATE = "import edusieve; edusieve.curate('{pages}', '{out}', model='{model}')"
OPENVINO = (
    TEXTS
    + """from benchmarks import contenders
from edusieve.models.inference.hardware import choose
contenders.openvino("{model}", choose("cpu"))(texts, choose("cpu").streams)"""
)
DATATROVE_TOKENS = """from datatrove.executor import LocalPipelineExecutor as Run
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger
tokenize = DocumentTokenizer("{out}/parts", "openai-community/gpt2", eos_token="<|endoftext|>")
Run([ParquetReader("{folder}/scored/data"), tokenize], logging_dir="{out}/a").run()
Run([DocumentTokenizerMerger("{out}/parts", "{out}/all", "all")], logging_dir="{out}/b").run()"""

SCORED = "curate --input {pages} --output {folder}/scored --model {fast} --keep true"
RECUT = "curate --scores {folder}/scored --output {out}"
TRAIN = f"train --labels {{pages}} --output {{folder}}/trained --encoder {ENCODER}"
ORACLE = "--input {pages} --output {out} --oracle-url {oracle} --oracle-model any"
TOKENS = "--shuffle --format nanotron --tokenizer openai-community/gpt2"
MODEL, CHEAP, LEARNING = (20, 1000), (100, 50_000), (200, 2000)


class Case(NamedTuple):
    name: str
    sizes: tuple[int, int]
    ours: str  # an edusieve command, or Python
    peer: tuple[str, str] = ("", "")
    before: str = ""  # a command whose output it needs


CASES = [
    Case(
        "prepare, one worker",
        (30, 600),
        "prepare --input {warc} --output {out} --workers 1",
        ("datatrove", "benchmarks/prepare_peer.py {tiny_warc} {warc} {out}"),
    ),
    Case(
        "curate",
        (20, 3000),  # The large one prepares int8, and the later lines find that done.
        "curate --input {pages} --output {out} --model {model}",
        ("OpenVINO", OPENVINO),
    ),
    Case("edusieve.curate", MODEL, CURATE, ("OpenVINO", OPENVINO)),
    Case("edusieve.Classifier", MODEL, CLASSIFIER, ("OpenVINO", OPENVINO)),
    Case("edusieve.ScorePages", MODEL, SCORE_PAGES, ("OpenVINO", OPENVINO)),
    Case("curate with fastText", CHEAP, SCORED),
    Case("curate --scores --top", CHEAP, f"{RECUT} --top 10% --by probs.hq", before=SCORED),
    Case("curate --scores --dedup near", CHEAP, f"{RECUT} --dedup near", before=SCORED),
    Case(
        "curate --scores --decontaminate",
        CHEAP,
        f"{RECUT} --decontaminate {{items}}",
        before=SCORED,
    ),
    Case("curate with nothing new", CHEAP, SCORED, before=SCORED),
    Case("status", CHEAP, "status {folder}/scored", before=SCORED),
    Case("export", CHEAP, "export --input {folder}/scored --output {out}", before=SCORED),
    Case(
        "export to shuffled tokens",
        CHEAP,
        f"export --input {{folder}}/scored --output {{out}} {TOKENS}",
        ("datatrove", DATATROVE_TOKENS),
        SCORED,
    ),
    Case("a takedown", CHEAP, f"{SCORED} --block-sites {{sites}}", before=SCORED),
    Case("run, from WARC to tokens", (30, 600), "run {job}"),
    Case("train", LEARNING, TRAIN),
    Case("evaluate", LEARNING, "evaluate --labels {pages} --model {folder}/trained", before=TRAIN),
    Case("annotate", LEARNING, f"annotate {ORACLE} --prompt {{prompt}} --budget {{size}}"),
    Case("sieve", LEARNING, f"sieve {ORACLE} --prompt {{prompt}} --budget 150"),
    Case(
        "prefilter", (2000, 50_000), "prefilter --input {pages} --output {out} --score-column label"
    ),
]


def write_warc(source: Path, path: Path, pages: int) -> Path:
    data = source.read_bytes()
    with source.open("rb") as file:
        records = ArchiveIterator(file)
        spans = [
            (records.get_record_offset(), records.get_record_length())
            for record in records
            if record.rec_type == "response"
        ]
    path.write_bytes(b"".join(data[at : at + size] for at, size in islice(cycle(spans), pages)))
    return path


def make_inputs(folder: Path, texts: list[str], size: int, shared: dict) -> dict:
    """Past the number of `texts`, they repeat. A page's label follows its length."""
    folder.mkdir()
    texts = [f"{text} {n}" for n, text in enumerate(islice(cycle(texts), size))]
    urls = [f"https://site{n % 1000}.example/{n}" for n in range(size)]
    labels = [min(5, len(text) // 2000) for text in texts]
    table = pa.table({"text": texts, "url": urls, "label": labels})
    pq.write_table(table, folder / "pages.parquet", row_group_size=1000)
    warc = write_warc(shared["all_warc"], folder / "pages.warc.gz", min(size, 600))
    (folder / "job.yaml").write_text(
        f"prepare: {{input: {warc}, output: {folder}/1}}\n"
        f"curate: {{model: {shared['fast']}, keep: true, output: {folder}/2}}\n"
        f"export: {{format: megatron, tokenizer: openai-community/gpt2, output: {folder}/3}}\n"
    )
    own = {"folder": folder, "pages": folder / "pages.parquet", "job": folder / "job.yaml"}
    return shared | own | {"warc": warc, "size": size}


def seconds(work: str, places: dict, python: str = sys.executable) -> float:
    work = work.format(**places, out=tempfile.mkdtemp(dir=places["folder"]))
    if "import " in work:
        command = [python, "-c", work]
    else:
        command = [python, *["-m", "pipelines"] * (".py " not in work), *shlex.split(work)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(command)}\n{done.stderr[-2000:]}")
    return time.perf_counter() - started


def shared_inputs(options: argparse.Namespace, scratch: Path, texts: list[str]) -> dict:
    warc = options.warc or save_warc(scratch / "made.warc.gz", articles(600))
    train_fasttext(scratch / "fast.bin")
    (scratch / "sites.txt").write_text("site7.example\n")
    (scratch / "prompt.txt").write_text("Keep long pages.\n")
    words = [text.split()[::-1] for text in texts]  # Backwards, so that no page holds them.
    items = {"question": [" ".join(one[:30]) for one in words]}
    items["answer"] = [" ".join(one[30:35]) for one in words]
    pq.write_table(pa.table(items), scratch / "items.parquet")
    names = ("fast.bin", "sites.txt", "prompt.txt", "items.parquet")
    return {name.partition(".")[0]: scratch / name for name in names} | {
        "model": options.model or random_model(str(scratch / "model"), texts),
        "all_warc": warc,
        "tiny_warc": write_warc(warc, scratch / "tiny.warc.gz", 1),
    }


def answer(page: str) -> str:
    return "PASS" if "school" in page else "FAIL"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", help="a parquet file with a `text` column")
    parser.add_argument("--model", help="default: random weights of the published shape")
    parser.add_argument("--warc", type=Path, help="gzipped by record")
    parser.add_argument("--peer", metavar="PYTHON", help="without it, datatrove is left out")
    parser.add_argument("--only", default="", help="only the lines whose name matches this pattern")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    texts, inputs, peers, done = read_pages(options.pages, 10_000), {}, {}, set()
    pythons = {"OpenVINO": sys.executable, "datatrove": options.peer}
    with tempfile.TemporaryDirectory() as scratch, ChatServer(answer) as oracle:
        os.environ["EDUSIEVE_CACHE"] = f"{scratch}/cache"
        shared = shared_inputs(options, Path(scratch), texts) | {"oracle": oracle.url}
        print("| | pages | seconds | peer | its seconds | times as fast |")
        print("| --- | ---: | ---: | --- | ---: | ---: |")
        for case in filter(lambda case: re.search(options.only, case.name), CASES):
            (peer, work), ours, theirs = case.peer, [], []
            for size in case.sizes:
                if size not in inputs:
                    inputs[size] = make_inputs(Path(scratch, str(size)), texts, size, shared)
                if case.before and (case.before, size) not in done:
                    seconds(case.before, inputs[size])
                ours.append(seconds(case.ours, inputs[size]))
                done |= {(case.before, size), (case.ours, size)}
                if pythons.get(peer):
                    if (work, size) not in peers:
                        peers[work, size] = seconds(work, inputs[size], pythons[peer])
                    theirs.append(peers[work, size])
            ratios = [slow / fast for slow, fast in zip(theirs, ours, strict=False)]
            cells = [f"{case.sizes[0]:,} / {case.sizes[1]:,}", _pair(ours), peer * bool(theirs)]
            print(f"| {' | '.join([case.name, *cells, _pair(theirs), _pair(ratios, 2)])} |")
        for row in architectures.rows(options.pages, only=options.only):
            if not row.method.startswith("Transformers"):
                taken = row.pages / row.rate
                print(
                    f"| {row.model} once started: {row.method} | {row.pages} | {taken:.1f} | "
                    f"Transformers | {taken * row.speed_up:.1f} | {row.speed_up:.2f} |"
                )


def _pair(values: list[float], decimals: int = 1) -> str:
    return " / ".join(f"{value:.{decimals}f}" for value in values)


if __name__ == "__main__":
    main()
