"""The prefilter's figures: the student's quality and speed, the promise, and whole commands."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import contenders
from edusieve.models.classifiers import source
from edusieve.models.classifiers.encoder import load_encoder
from edusieve.models.inference.hardware import choose
from edusieve.models.keep import Keep
from edusieve.models.prefilter.prefilter import Prefilter
from edusieve.models.prefilter.prefilter_training import focused, train_prefilter
from edusieve.models.prefilter.recall import CONFIDENCE, kept_needed, pick_cut
from edusieve.models.prefilter.student import WordVectors, train_student
from edusieve.pipelines.prefilter import ENCODER

RECALLS = (0.95, 0.99)


def student(options: argparse.Namespace) -> None:
    """Cross-validate on a parquet file with `text` and `score`, and time the student."""
    table = pq.read_table(options.scored, columns=["text", "score"])
    texts, scores = np.array(table["text"].to_pylist(), object), table["score"].to_numpy()
    words = WordVectors.of(*load_encoder(source.resolve(options.encoder)))
    keep = Keep()
    kept = keep(scores)
    print(f"{len(texts):,} pages, {kept.sum()} kept, {options.folds} folds")
    for seed in range(options.seeds):
        order = np.random.default_rng(seed).permutation(len(texts))
        guesses, through, printed = np.empty(len(texts)), np.empty(len(texts), bool), []
        for fold in np.array_split(order, options.folds):
            rest = order[~np.isin(order, fold)]
            trained, _ = train_student(words, texts[rest], focused(scores[rest], keep))
            guesses[fold] = trained(texts[fold])
            prefilter = train_prefilter(words, texts[rest], scores[rest], keep, 0.95)
            through[fold] = prefilter.passes(texts[fold])
            printed.append(prefilter.share)
        cut = np.sort(guesses[kept])[int(0.05 * kept.sum())]
        print(
            f"seed {seed}: {np.mean(guesses >= cut):.1%} get through at 95% recall. With the "
            f"promise: {through.mean():.1%} ({np.mean(printed):.1%} expected), "
            f"at a recall of {through[kept].mean():.1%}"
        )
    fresh = Prefilter.load(prefilter.files().get)
    for name in ("first", "second"):
        started = time.process_time()
        fresh.passes(texts)
        print(f"{name} pass: {len(texts) / (time.process_time() - started):,.0f} pages/s a core")


def held_out(options: argparse.Namespace) -> None:
    """Make prefilters from random samples, and judge each on the other pages after `--skip`."""
    table = pq.read_table(options.scored, columns=["text", "score"])
    texts, scores = np.array(table["text"].to_pylist(), object), table["score"].to_numpy()
    words = WordVectors.of(*load_encoder(source.resolve(options.encoder)))
    for recall in options.recall:
        found = []
        for seed in range(options.seeds):
            order = np.random.default_rng(seed).permutation(len(texts))
            sample, rest = np.split(order, [options.sample])
            rest = rest[rest >= options.skip]
            prefilter = train_prefilter(words, texts[sample], scores[sample], Keep(), recall)
            through = prefilter.passes(texts[rest])
            found.append((through.mean(), through[Keep()(scores[rest])].mean()))
        shares, recalls = np.array(found).T
        print(
            f"--recall {recall}: {shares.mean():.1%} get through ({shares.min():.1%} to "
            f"{shares.max():.1%}), at a recall of {recalls.mean():.1%}",
            flush=True,
        )


def promise(options: argparse.Namespace) -> None:
    """How often the cut breaks its promise. With uniform guesses, its true recall is 1 - cut."""
    random = np.random.default_rng(0)
    print(f"Allowed: {1 - CONFIDENCE:.0%} of {options.trials:,} trials")
    for recall in RECALLS:
        for kept in (kept_needed(recall), 400, 2000):
            cuts = np.array([pick_cut(random.random(kept), recall) for _ in range(options.trials)])
            print(
                f"recall {recall}, {kept:>4} held out: broken in {np.mean(1 - cuts < recall):.1%}, "
                f"mean recall {1 - cuts.mean():.2%}"
            )


def curate(options: argparse.Namespace) -> None:
    """Time `curate --recall` on new pages once its sample is done, in turns with OpenVINO."""
    table = pq.read_table(f"{options.scored}/data")
    pages, old = table.drop_columns(["score", "int_score"]), len(table) - options.new
    good = set(table[old:]["id"].filter(Keep()(table[old:]["score"].to_numpy())).to_pylist())
    hardware = choose("cpu")
    peer = contenders.openvino(options.model, hardware)
    some = pages[old:]["text"].to_pylist()[::8]
    peer(some[:4], hardware.streams)

    def peer_seconds() -> float:
        started = time.perf_counter()
        peer(some, hardware.streams)
        return (time.perf_counter() - started) / len(some)

    for recall in options.recall:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "in").mkdir()
            add = partial(_add, Path(folder), f"--model={options.model}", f"--recall={recall}")
            # The sample takes its scores from the earlier run. The new pages are really scored.
            add("old", pages[: old - 20], f"--scores={options.scored}", "--threshold=3")
            theirs, start_up = peer_seconds(), add("few", pages[old - 20 : old])
            ours = (add("new", pages[old:]) - start_up) / (options.new - 20)
            theirs = (theirs + peer_seconds()) / 2
            scored = json.loads(Path(folder, "out/manifest.json").read_text())["last_run"]["scored"]
            kept = set(pq.read_table(f"{folder}/out/data")["id"].to_pylist())
            sample = json.loads(Path(folder, "out/prefilter/prefilter.json").read_text())["sample"]
        print(
            f"--recall {recall}: a sample of {sample['pages']:,}. Of the new pages it scored "
            f"{scored / options.new:.1%}, and kept {len(kept & good)} of {len(good)} good ones. "
            f"{1 / ours:.1f} pages/s, OpenVINO {1 / theirs:.1f}: {theirs / ours:.2f} times",
            flush=True,
        )


def _add(folder: Path, model: str, recall: str, name: str, pages: pa.Table, *more: str) -> float:
    """The seconds of a run that has one more file."""
    pq.write_table(pages, folder / f"in/{name}.parquet")
    places = [f"--input={folder}/in", f"--output={folder}/out"]
    started = time.perf_counter()
    command = [sys.executable, "-m", "pipelines.curate", *places, model, recall, *more]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    parts = {}
    for run in (student, held_out, promise, curate):
        part = commands.add_parser(run.__name__.replace("_", "-"), help=run.__doc__)
        part.set_defaults(run=run)
        parts[run] = part.add_argument
    parts[student]("scored")
    parts[student]("--encoder", default=ENCODER)
    parts[student]("--folds", type=int, default=10)
    parts[student]("--seeds", type=int, default=3)
    parts[held_out]("scored")
    parts[held_out]("--encoder", default=ENCODER)
    parts[held_out]("--sample", type=int, default=6000)
    parts[held_out]("--skip", type=int, default=0, help="first rows, on which a design was tuned")
    parts[held_out]("--recall", type=float, nargs="+", default=RECALLS)
    parts[held_out]("--seeds", type=int, default=5)
    parts[promise]("--trials", type=int, default=10_000)
    parts[curate]("scored", help="the output of `curate --threshold 0` on random pages with ids")
    parts[curate]("--model", required=True, help="the same model")
    parts[curate]("--new", type=int, default=1500, help="its last pages, which no sample sees")
    parts[curate]("--recall", type=float, nargs="+", default=RECALLS)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
