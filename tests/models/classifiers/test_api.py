import gzip
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from edusieve import Classifier, EdusieveError
from tests.curating import ROOT
from tests.support import bert_config, card_scores, texts, tiny_classifier


def test_gives_the_cards_scores_and_none_for_blank_texts(model):
    classify = pickle.loads(pickle.dumps(Classifier(Path(model), name="edu", precision="fp32")))
    columns = classify(iter([None, *texts(9), " \n", float("nan")]))
    expected = card_scores(model, texts(9)).tolist()
    assert columns == {
        "edu_score": pytest.approx([None, *expected, None, None], abs=1e-4),
        "edu_int_score": [None, *(round(min(max(s, 0), 5)) for s in expected), None, None],
    }
    assert classify([]) == {"edu_score": [], "edu_int_score": []}
    assert classify(["a \ud800 cell"]) == classify(["a \ufffd cell"])


@pytest.mark.parametrize(
    "option",
    [
        {"precision": "float16"},
        {"device": "gpu"},
        {"device": 0},
        {"name": "a.b"},
        {"name": ""},
        {"model": None},
        {"model": ""},
        {"model": "./no-such-folder"},
    ],
)
def test_a_bad_option_is_refused_at_once(model, option):
    with pytest.raises(EdusieveError, match=next(iter(option))):
        Classifier(**{"model": model, **option})


@pytest.mark.parametrize("wrong", ["a", {"text": ["a"]}, pa.table({"text": ["a"]}), [b"a"], [3]])
def test_what_is_not_a_list_of_texts_is_refused(model, wrong):
    with pytest.raises(EdusieveError, match=r"list of texts|must be a str"):
        Classifier(model)(wrong)


def test_a_template_reads_bytes_as_text_and_refuses_any_missing_value(model):
    classify = Classifier(model, template="{url} {text}", precision="fp32")
    for text, column in [
        ("oil", [b"oil"]),
        ("oil", pa.array([b"oil"])),
        ("\ufffd oil", [b"\xff oil"]),
        ("1.5", np.array([1.5])),
        ("nan", ["nan"]),
    ]:
        expected = card_scores(model, [f"{text} cell"])
        assert classify(["cell"], url=column)["score"] == pytest.approx(expected, abs=1e-4)
    for missing in (None, np.nan, np.float32("nan"), pd.NA, pd.NaT, pa.scalar(None, pa.string())):
        with pytest.raises(EdusieveError, match="needs a url for each text"):
            classify(["cell"], url=[missing])


def test_the_documented_examples_run_without_beam_and_after_a_fork(tmp_path):
    # Wide enough that torch spreads the loading over threads, which a fork leaves behind.
    model = tiny_classifier(tmp_path / "model", config=bert_config(hidden_size=256))
    pages = texts(30)
    lines = [json.dumps({"id": str(i), "text": text}) for i, text in enumerate(pages)]
    (tmp_path / "pages.jsonl").write_text("\n".join(lines))
    manual = (ROOT / "docs/python.md").read_text()
    manual = manual.replace('"edu-small"', f"{model!r}, precision='fp32'")
    examples = re.findall(r"```python\n(.*?)```", manual, re.S)
    script = [
        "import json, sys; sys.modules['apache_beam'] = None",
        *(example for example in examples if not re.search("beam|edusieve.curate", example)),
        "import torch; torch.ones(1 << 20).add_(1)",
        "afresh = {'num_proc': 2, 'load_from_cache_file': False}",
        "forked = pages.map(classify, input_columns='text', batched=True, **afresh)",
        "print(json.dumps([list(scored['score']), list(forked['score']), list(kept['id'])]))",
    ]
    settings = {"PYTHONPATH": str(ROOT), "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        [sys.executable, "-c", "\n".join(script)],
        cwd=tmp_path,
        env=os.environ | settings | {"OMP_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr

    scores, forked, kept = json.loads(result.stdout.splitlines()[-1])
    assert scores == pytest.approx(card_scores(model, pages), abs=1e-3)
    assert forked == pytest.approx(scores, abs=1e-3)
    assert 0 < len(kept) < len(pages)
    assert kept == [str(i) for i, score in enumerate(scores) if score > 2.5]
    with gzip.open(tmp_path / "kept/00000.jsonl.gz") as file:
        written = {row["id"]: row["metadata"]["score"] for row in map(json.loads, file)}
    assert written == {id: scores[int(id)] for id in kept}
