"""The ways to score pages that `speed.py` compares. Each returns texts -> scores."""

from __future__ import annotations

import contextlib
import io
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from edusieve.models.classifiers import loading
from edusieve.models.classifiers.source import resolve
from edusieve.models.classifiers.transformer import load_classifier
from edusieve.models.inference.compute import Compute
from edusieve.models.inference.hardware import Hardware

# Takes texts and a batch size. Returns scores, and the seconds of start-up to leave out.
Contender = Callable[[list[str], int], tuple[np.ndarray, float]]
Clock = Callable[[], float]


def _padded(
    model: str, hardware: Hardware, dtype: torch.dtype, *, sort: bool, eager: bool = False
) -> Contender:
    network, tokenizer = load_classifier(resolve(model))
    if eager:
        network.set_attn_implementation("eager")
    for weight in network.to(hardware.device).parameters():
        weight.data = weight.data.to(dtype)  # Rotary frequencies are buffers, and stay exact.

    @torch.inference_mode()
    def run(texts: list[str], size: int) -> tuple[np.ndarray, float]:
        if sort:
            ids = tokenizer(texts, truncation=True).input_ids
            order = np.argsort([len(page) for page in ids])
        else:
            order = np.arange(len(texts))
        scores = []
        for start in range(0, len(texts), size):
            rows = order[start : start + size]
            if sort:
                batch = tokenizer.pad({"input_ids": [ids[i] for i in rows]}, return_tensors="pt")
            else:
                pages = [texts[i] for i in rows]
                batch = tokenizer(pages, return_tensors="pt", padding="longest", truncation=True)
            scores.append(network(**batch.to(hardware.device)).logits[:, 0].float())
        return torch.cat(scores).cpu().numpy()[np.argsort(order)], 0

    return run


def card(model: str, hardware: Hardware) -> Contender:
    return _padded(model, hardware, torch.float32, sort=False)


def recipe(model: str, hardware: Hardware) -> Contender:
    return _padded(model, hardware, hardware.dtype, sort=False)


def length_sorted(model: str, hardware: Hardware) -> Contender:
    return _padded(model, hardware, hardware.dtype, sort=True)


def eager(model: str, hardware: Hardware) -> Contender:
    return _padded(model, hardware, hardware.dtype, sort=True, eager=True)


def openvino(model: str, hardware: Hardware, int8: bool = False) -> Contender:
    """Its setting is the number of streams."""
    from benchmarks import openvino_peer

    network, tokenizer = load_classifier(resolve(model))
    graph = openvino_peer.graph(network)
    if int8:
        from edusieve.models.inference.preparation import _pages

        graph = openvino_peer.quantized(graph, _pages(tokenizer)[0])
    compiled = cache(partial(openvino_peer.scorer, graph, hardware.precision, hardware.streams))

    def run(texts: list[str], streams: int) -> tuple[np.ndarray, float]:
        return compiled(streams)(tokenizer(texts, truncation=True).input_ids), 0

    return run


openvino_int8 = partial(openvino, int8=True)


def load(model: str, hardware: Hardware, precision: str) -> Any:
    """As for a long run, so that `auto` prepares int8 if it would take it."""
    return loading.pin(model).load(Compute(hardware.device, precision, pages=10**9))


def scorer(model: str, hardware: Hardware, precision: str = "auto") -> Contender:
    ours = load(model, hardware, precision)
    _, taken, path = ours.setup
    print(f"Given {precision}, edusieve runs in {taken} ({path}).", file=sys.stderr)
    return lambda texts, _: (ours(texts), 0)


def without_int8(model: str, hardware: Hardware) -> Contender:
    return scorer(model, hardware, hardware.precision)


def pipeline(model: str, hardware: Hardware, clock: Clock = time.perf_counter) -> Contender:
    from edusieve.pipelines import curate

    scorer(model, hardware)

    def once(texts: list[str], size: int) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            pages = pa.table({"text": texts, "row": range(len(texts))})
            pq.write_table(pages, f"{folder}/in.parquet", row_group_size=1000)
            flags = [f"--input={folder}/in.parquet", f"--output={folder}/out", f"--model={model}"]
            flags += [f"--device={hardware.device}", "--threshold=0"]  # It writes every score.
            shown = io.StringIO()
            with contextlib.redirect_stdout(shown), contextlib.redirect_stderr(shown):
                if curate.main(flags):
                    raise RuntimeError(shown.getvalue())
            if not any(texts):
                return np.empty(0)
            kept = pq.read_table(f"{folder}/out/data", columns=["row", "score"])
            return kept.sort_by("row")["score"].to_numpy()

    return _less_start_up(once, [""], clock)


def run_inference(model: str, hardware: Hardware) -> Contender:
    import apache_beam as beam
    from apache_beam.ml.inference import huggingface_inference
    from apache_beam.ml.inference.base import KeyedModelHandler, RunInference

    network, tokenizer = load_classifier(resolve(model))
    folder = tempfile.TemporaryDirectory()
    network.to(hardware.dtype).save_pretrained(folder.name)
    tokenizer.save_pretrained(folder.name)
    del network

    def once(texts: list[str], size: int) -> np.ndarray:
        plain = AutoTokenizer.from_pretrained(folder.name)
        handler = huggingface_inference.HuggingFaceModelHandlerKeyedTensor(
            folder.name,
            AutoModelForSequenceClassification,
            "pt",
            device="CPU" if hardware.device == "cpu" else "GPU",
            min_batch_size=size,
            max_batch_size=size,
        )
        # The handler stacks its inputs, so in a batch they must all be of one length.
        options = {"padding": "max_length" if size > 1 else False, "truncation": True}

        def tokenize(i: int, text: str) -> tuple[int, dict[str, Any]]:
            return i, {k: v[0] for k, v in plain(text, return_tensors="pt", **options).items()}

        with tempfile.TemporaryDirectory() as results:
            with beam.Pipeline("FnApiRunner", argv=[]) as graph:
                _ = (
                    graph
                    | beam.Create(list(enumerate(texts)))
                    | beam.MapTuple(tokenize)
                    | RunInference(KeyedModelHandler(handler))
                    | beam.MapTuple(lambda i, p: f"{i} {float(p.inference['logits'][0])}")
                    | beam.io.WriteToText(f"{results}/scores", shard_name_template="")
                )
            rows = np.loadtxt(f"{results}/scores", ndmin=2)
        return rows[np.argsort(rows[:, 0]), 1]

    return _less_start_up(once, ["a"])


def _less_start_up(
    once: Callable[[list[str], int], np.ndarray], idle: list[str], clock: Clock = time.perf_counter
) -> Contender:
    """Start-up is what the same run takes on next to no input. It is paid, then left out."""

    def run(texts: list[str], size: int) -> tuple[np.ndarray, float]:
        started = clock()
        once(idle, 1)
        start_up = clock() - started
        return once(texts, size), 2 * start_up

    return run
