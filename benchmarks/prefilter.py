"""The prefilter's figures: the student's quality and speed, the promise, and whole commands."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from edusieve.models.classifiers import source
from edusieve.models.classifiers.encoder import load_encoder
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
    """Time whole `curate` commands, with and without a prefilter, on pages outside its sample."""
    with tempfile.TemporaryDirectory() as scratch:
        flags = {"exact": []}
        for recall in RECALLS:
            folder = f"{scratch}/prefilter-{recall}"
            # The same student as `prefilter --model` makes, without scoring the sample again.
            making = ["--input", options.scored, "--score-column", "score", "--output", folder]
            making += ["--encoder", options.encoder or options.model, "--recall", str(recall)]
            if _run("prefilter", *making, check=False):
                flags[f"--recall {recall}"] = ["--prefilter", folder]
        results = {}
        for number, (name, extra) in enumerate(flags.items()):
            output = Path(scratch, f"output-{number}")
            common = ["--input", options.held_out, "--model", options.model, "--output", output]
            started = time.perf_counter()
            _run("curate", *common, *extra)
            seconds = time.perf_counter() - started
            results[name] = seconds, json.loads((output / "manifest.json").read_text())

    exact_seconds, exact = results["exact"]
    print("\n| run | pages scored | kept | recall | seconds | speed-up |\n" + "| --- " * 6 + "|")
    for name, (seconds, manifest) in results.items():
        scored, kept = manifest["last_run"]["scored"], manifest["pages"]["kept"]
        print(
            f"| {name} | {scored:,} | {kept:,} | {kept / max(1, exact['pages']['kept']):.1%} "
            f"| {seconds:.0f} | {exact_seconds / seconds:.2f} |"
        )


def _run(command: str, *flags: str | Path, check: bool = True) -> bool:
    line = [sys.executable, "-m", f"pipelines.{command}", *flags]
    return subprocess.run(line, check=check).returncode == 0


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
    parts[curate]("--model", required=True)
    parts[curate]("--scored", required=True, help="random pages with that model's `score`")
    parts[curate]("--held-out", required=True, help="other pages")
    parts[curate]("--encoder", help="default: the model's own word embeddings")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
