"""The first run, on the sample pages that ship."""

import shlex
import shutil
import sys

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.cli import console
from edusieve.pipelines.running.options import RunOptions
from edusieve.transforms.inputs import storage
from edusieve.transforms.outputs.manifest import totals
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import Output


def check_demo_output(options: RunOptions) -> None:
    record = Output(storage.canonical(options.output)).record()
    if record and not all(name.endswith("/demo_pages.jsonl") for name in record["inputs"]):
        raise EdusieveError(f"--input is required: {options.output} holds your own pages.")


def show_examples(output: str) -> None:
    excerpts = totals(Ledger(Output(storage.canonical(output))), save=False).excerpts
    pages = [page for grade in "012345" for page in excerpts[grade]]
    pages.sort(key=lambda page: page.score or 0)
    kept = [page for page in reversed(pages) if page.kept]
    for title, examples in (("Kept", kept), ("Dropped", [p for p in pages if not p.kept])):
        print(f"\n{title}, for example:")
        for page in examples[:3]:
            print(f"  {page.score:5.2f}  {console.printable(page.text)[:68]}...")
    print("\nOn your own pages (leave --model out for the published FineWeb-Edu classifier):")
    # After `make demo`, the environment is not active and `edusieve` is not on the PATH.
    python = shlex.quote(sys.executable)
    command = "edusieve curate" if shutil.which("edusieve") else f"{python} -m pipelines.curate"
    print(f"  {command} --input PAGES --output out --model edu-small")
