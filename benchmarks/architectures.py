"""Time each architecture of the packed path beside Transformers on single pages, in turns."""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
import transformers

import edusieve
from benchmarks import contenders
from benchmarks.speed import read_pages
from edusieve.models.inference.hardware import choose


class Case(NamedTuple):
    name: str
    encoder: str
    tokens: int
    only_long: bool = False  # whether it takes only pages that fill the window, and fewer


CASES = [
    Case("DistilBERT", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", 512),
    Case("RoBERTa", "FacebookAI/roberta-base", 512),
    Case("XLM-R", "FacebookAI/xlm-roberta-base", 512),
    Case("ModernBERT", "answerdotai/ModernBERT-base", 2048),
    Case("ModernBERT, full windows", "answerdotai/ModernBERT-base", 2048, only_long=True),
]


class Row(NamedTuple):
    model: str
    method: str
    pages: int
    rate: float  # pages a second
    speed_up: float  # against Transformers
    error: float  # the mean against fp32, as a share of the standard deviation of the scores


def rows(
    pages: str | None,
    count: int = 96,
    rounds: int = 2,
    only: str = "",
    clock: Callable[[], float] = time.perf_counter,
) -> list[Row]:
    """`pages` is a parquet file, and `only` a pattern for the names of the cases to run."""
    texts, found = read_pages(pages, 10 * count), []
    for case in CASES:
        if re.search(only, case.name):
            # A process for each, which frees its models as it ends.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                found += pool.submit(_measure, case, texts, count, rounds, clock).result()
    return found


def _save_classifier(case: Case, folder: str) -> transformers.PreTrainedTokenizerBase:
    """The real encoder with one output: a trained head's last, or else a random head's."""
    torch.manual_seed(0)
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    model = load(case.encoder, num_labels=1, ignore_mismatched_sizes=True)
    if "SequenceClassification" in model.config.architectures[0]:
        trained = load(case.encoder).classifier.state_dict()
        model.classifier.load_state_dict({name: rows[-1:] for name, rows in trained.items()})
    model.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.encoder)
    tokenizer.model_max_length = case.tokens
    tokenizer.save_pretrained(folder)
    return tokenizer


def _measure(
    case: Case, texts: list[str], count: int, rounds: int, clock: Callable[[], float]
) -> list[Row]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    hardware = choose("cpu")
    with tempfile.TemporaryDirectory() as model:
        tokenizer = _save_classifier(case, model)
        count = count * 512 // case.tokens
        if case.only_long:
            long = [text for text in texts if len(tokenizer(text).input_ids) >= case.tokens]
            texts, count = long or ["\n".join(texts)] * count, max(2, count // 3)
        texts = texts[:count]
        exact, _ = contenders.card(model, hardware)(texts, 1)
        auto = contenders.load(model, hardware, "auto").setup.precision

        def api(precision: str) -> contenders.Contender:
            classify = edusieve.Classifier(model, device="cpu", precision=precision)
            return lambda texts, _: (np.array(classify(texts)["score"]), 0)

        methods = {
            f"Transformers, {hardware.precision}": contenders.recipe(model, hardware),
            f"Classifier, {hardware.precision}": api(hardware.precision),
            **({"Classifier, int8": api("int8")} if hardware.int8_is_faster else {}),
            f"curate, auto ({auto})": contenders.pipeline(model, hardware, clock),
        }
        seconds, errors = dict.fromkeys(methods, 0.0), {}
        for run in methods.values():
            run(["A page to warm up with."], 1)
        for _ in range(rounds):
            for method, run in methods.items():
                started = clock()
                scores, start_up = run(texts, 1)
                seconds[method] += (clock() - started - start_up) / rounds
                errors[method] = float(np.abs(scores - exact).mean() / exact.std())
    theirs = next(iter(seconds.values()))
    return [
        Row(case.name, method, len(texts), len(texts) / taken, theirs / taken, errors[method])
        for method, taken in seconds.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", help="a parquet file with a `text` column")
    parser.add_argument("--count", type=int, default=96, help="pages a round, at 512 tokens")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", default="", help="only the models that match this pattern")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; set OMP_NUM_THREADS=1 too"
    )
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    found = rows(options.pages, options.count, options.rounds, options.only, clock)
    print("| model | method | pages | pages/s | speed-up | error |\n| --- | --- |" + " ---: |" * 4)
    for row in found:
        print("| {} | {} | {} | {:.2f} | {:.2f} | {:.2%} |".format(*row))


if __name__ == "__main__":
    main()
