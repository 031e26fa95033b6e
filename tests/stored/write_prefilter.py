"""How `prefilter-2/` was written, by the first version with prefilter format 2:

python -m tests.stored.write_prefilter
"""

import json
import os
from pathlib import Path

from edusieve.models.prefilter.prefilter import Prefilter
from edusieve.pipelines import prefilter
from edusieve.transforms.inputs.storage import Folder
from tests.support import texts

FOLDER = Path(__file__).resolve().with_name("prefilter-2")
PAGES = [*texts(60, seed=7), "Crème, 1.5\nCELL Energy!", "cell " * 1000, "中"]


def main():
    os.chdir(FOLDER.with_name("v2"))
    flags = ["--input=in", "--model=model", "--precision=fp32", "--recall=0.7", "--sample=100"]
    assert prefilter.main([*flags, f"--output={FOLDER}"]) == 0
    settings = FOLDER / "prefilter.json"
    settings.write_text(settings.read_text().replace(os.getcwd(), "/fixture"))
    made = Prefilter.load(Folder(str(FOLDER)).read)
    expected = {
        "fingerprint": made.fingerprint,
        "guesses": made.student(PAGES).round(5).tolist(),
        "passes": made.passes(PAGES).tolist(),
    }
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
