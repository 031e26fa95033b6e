"""Run `curate` as a user would, and look at what it wrote."""

import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines import curate

ROOT = Path(__file__).parents[1]


class Workspace:
    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.input, self.output = folder / "in", folder / "out"
        self.input.mkdir()

    def flags(self, *extra, input=None, output=None, model=None):
        places = ["--input", input or self.input, "--output", output or self.output]
        return [*map(str, [*places, "--model", model or self.model, *extra])]

    def run(self, *extra, **places):
        return curate.main(self.flags(*extra, **places))

    def start(self, *extra, **places):
        command = [sys.executable, "-m", "pipelines.curate", *self.flags(*extra, **places)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        # A shell's background jobs ignore Ctrl-C, and their children would inherit that.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(command, cwd=ROOT, text=True, preexec_fn=heed, **pipes)

    def manifest(self, output=None):
        return json.loads(((output or self.output) / "manifest.json").read_text())

    def shards(self, output=None):
        data = (output or self.output) / "data"
        return {str(p.relative_to(data)): p for p in sorted(data.rglob("*")) if p.is_file()}

    def contents(self, output=None):
        return {name: path.read_bytes() for name, path in self.shards(output).items()}

    def versions(self):
        return {n: (p.stat().st_ino, p.stat().st_mtime_ns) for n, p in self.shards().items()}

    def table(self, output=None):
        """All the shards as one table, which fails unless they share a schema."""
        return pa.concat_tables(pq.ParquetFile(p).read() for p in self.shards(output).values())

    def ids(self, output=None):
        return sorted(self.table(output)["id"].to_pylist())

    def work(self, output=None):
        last = self.manifest(output)["last_run"]
        return last["scored"], last["reused"]


def ids_of(*tables):
    return sorted(id for table in tables for id in table["id"].to_pylist())
