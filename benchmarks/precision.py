"""Compare the saved scores of two `curate` runs on the same input, such as fp32 and int8."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from models.keep import Keep


def saved_scores(output: str) -> np.ndarray:
    chunks = sorted(Path(output).glob("_scores/*/*/*.parquet"))
    return np.concatenate([pq.read_table(path)["score"].to_numpy() for path in chunks])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exact")
    parser.add_argument("other")
    options = parser.parse_args()
    exact, other = saved_scores(options.exact), saved_scores(options.other)
    scored = ~np.isnan(exact)
    exact, other = exact[scored], other[scored]
    error, same = np.abs(other - exact), Keep()(exact) == Keep()(other)
    print(f"{len(exact):,} pages, of which {Keep()(exact).sum():,} are kept")
    print(f"Mean error {error.mean():.4f} ({error.mean() / exact.std():.3f} standard deviations)")
    print(f"Largest error {error.max():.3f}")
    print(f"Keep decisions equal: {same.mean():.2%} ({(~same).sum():,} differ)")


if __name__ == "__main__":
    main()
