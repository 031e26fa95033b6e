"""With a network that costs nothing: how fast the rest of `curate` runs, and in how much memory.

Each run is a process of its own, on one file in one row group, at two sizes ten times apart.
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq


def write_input(source: str, path: str, copies: int) -> int:
    table = pa.concat_tables([pq.read_table(source)] * copies)
    pq.write_table(table, path, row_group_size=len(table), use_dictionary=False)
    return len(table)


def measure(folder: str, model: str) -> tuple[float, float, float]:
    import torch

    from edusieve.models.inference.hardware import Hardware
    from edusieve.pipelines import curate

    class Free:
        backend = SimpleNamespace(name="free")

        def add(self, model: object) -> None:
            pass

        def __call__(self, pages: list[list[int]]) -> torch.Tensor:
            return torch.tensor([3.0 if sum(page) % 12 == 0 else 1.0 for page in pages])

    flags = [f"--input={folder}/in.parquet", f"--model={model}", "--device=cpu"]
    flags.append("--workers=1")  # One process, so that its CPU time is all there is.
    with (
        mock.patch("edusieve.models.inference.scorer.Network", lambda *_: Free()),
        # The groups, batches and threads that a GPU gets.
        mock.patch("edusieve.models.inference.hardware._cpu", lambda _: Hardware("cpu", "fp32")),
    ):
        assert curate.main([*flags, f"--output={folder}/warm", "--limit=1"]) == 0
        wall, cpu = time.perf_counter(), time.process_time()
        assert curate.main([*flags, f"--output={folder}/out"]) == 0
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - wall, time.process_time() - cpu, peak * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", required=True, help="a parquet file")
    parser.add_argument("--model", default="edu-small", help="gives the tokenizer")
    parser.add_argument("--copies", type=int, default=10, help="of the pages, in the smaller run")
    options = parser.parse_args()
    rows = ["| pages | pages/s | pages a CPU second | peak GB |", "| ---: | ---: | ---: | ---: |"]
    for copies in (options.copies, 10 * options.copies):
        spawn = multiprocessing.get_context("spawn")
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
        ):
            pages = pool.submit(write_input, options.pages, f"{folder}/in.parquet", copies).result()
            wall, cpu, peak = pool.submit(measure, folder, options.model).result()
        rows.append(f"| {pages:,} | {pages / wall:,.0f} | {pages / cpu:,.0f} | {peak:.2f} |")
    print("", *rows, sep="\n")


if __name__ == "__main__":
    main()
