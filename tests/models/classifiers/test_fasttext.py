import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from itertools import count, islice
from pathlib import Path

import fasttext
import fsspec
import numpy as np
import pytest

import edusieve
from edusieve.models.classifiers import loading, source
from edusieve.models.errors import EdusieveError
from tests.curating import ROOT
from tests.models.classifiers.models import FP32, scores
from tests.servers import LoopbackServer
from tests.support import card_scores, texts

PAGES = [*texts(70, seed=5), "cell\nenergy\r\natom\tü 中\0", "unseen"]
COMMIT = "c" * 40


def train(path, labels=2, quantize=None, **options):
    def label(number, text):
        return number % labels if labels > 2 else "hq" if "cell" in text else "cc"

    lines = [f"__label__{label(n, text)} {text}\n" for n, text in enumerate(texts(300))]
    path.with_suffix(".txt").write_text("".join(lines))
    options |= {"dim": 6, "epoch": 20, "lr": 0.5, "wordNgrams": 2, "bucket": 400, "verbose": 0}
    # fastText gives random weights to only a tenth of the rows for each thread that it has.
    model = fasttext.train_supervised(str(path.with_suffix(".txt")), thread=11, **options)
    if quantize is not None:
        model.quantize(**quantize)
    model.save_model(str(path))
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fasttext")
    everything = {"qnorm": True, "qout": True, "cutoff": 300, "dsub": 4}
    return {
        "softmax": train(folder / "softmax.bin"),
        "quantized": train(folder / "quantized.ftz", quantize={}),
        "tree": train(folder / "tree.bin", labels=9, loss="hs", minn=2, maxn=3),
        "pruned": train(folder / "pruned.ftz", labels=260, loss="ova", quantize=everything),
    }


@pytest.mark.parametrize("kind", ["softmax", "quantized", "tree", "pruned"])
def test_equals_the_library(trained, kind):
    columns = edusieve.Classifier(trained[kind], name="dclm")([*PAGES, " "])
    assert columns["dclm_label"].pop() is columns["dclm_probs"].pop() is None
    model = fasttext.load_model(str(trained[kind]))
    for page, label, probs in zip(PAGES, *columns.values(), strict=True):
        labels, values = model.predict(" ".join(page.splitlines()), k=-1)
        expected = dict.fromkeys(model.labels, 0) | dict(zip(labels, values, strict=True))
        assert {f"__label__{name}": value for name, value in probs.items()} == expected
        assert probs[label] == values[0]


def test_top_gives_all_labels_in_order_where_there_are_few(trained):
    every, top = (
        edusieve.Classifier(trained["softmax"], probs=way)(PAGES) for way in ("all", "top")
    )
    for probs, entries in zip(every["probs"], top["top"], strict=True):
        ranked = sorted(probs.items(), key=lambda pair: -pair[1])
        assert [(entry["label"], entry["prob"]) for entry in entries] == ranked


def test_needs_no_torch(trained):
    script = f"import sys, edusieve; edusieve.Classifier({str(trained['softmax'])!r})(['a'])"
    script += "; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_settings(trained, caplog):
    path = str(trained["softmax"])
    classifier = loading.pin(path, max_tokens=16)
    assert "whole pages" in caplog.text
    assert classifier == loading.pin(classifier.ref.pinned_name)
    assert (sorted(classifier.labels), classifier.token_cut) == (["cc", "hq"], None)
    assert classifier.holds_lock
    with pytest.raises(EdusieveError, match="Omit windows"):
        loading.pin(path, windows="ends")
    with pytest.raises(EdusieveError, match="gives labels, not a score"):
        source.resolve(path)


def test_kinds_run_in_step_and_each_model_loads_once(trained, model, caplog):
    caplog.set_level("INFO", loading.log.name)
    quick, slow = loading.pin(str(trained["tree"])), loading.pin(model, max_tokens=99)
    first, second, third = scores([quick, slow, quick], PAGES)
    assert np.array_equal(first, third) and np.array_equal(first, scores([quick], PAGES)[0])
    assert second == pytest.approx(card_scores(model, PAGES), abs=1e-4)
    assert [setup.path for setup in loading.setups((slow, quick), FP32)] == ["packed", "fasttext"]
    assert caplog.text.count(f"Scoring with {model}") == 1
    assert scores([quick, slow], []) == []

    read = count()
    groups = loading.score((quick, slow), FP32, (f"cell {number}" for number in read))
    done = sum(len(probs) for probs, _ in islice(groups, 100))
    assert done < next(read) <= done + 64 + 10 * os.cpu_count()


def test_files_that_are_no_classifier_are_refused(tmp_path, model):
    (tmp_path / "words.txt").write_text("\n".join(texts(20)))
    options = {"dim": 2, "epoch": 1, "bucket": 9, "thread": 11, "verbose": 0}
    vectors = fasttext.train_unsupervised(str(tmp_path / "words.txt"), loss="hs", **options)
    vectors.save_model(str(tmp_path / "vectors.bin"))
    (tmp_path / "empty.bin").touch()
    for path, message in [
        (tmp_path / "vectors.bin", "word vectors"),
        (tmp_path / "empty.bin", "not a fastText model"),
        (Path(model, "model.safetensors"), "give its folder"),
        (tmp_path, "name the .bin or .ftz file"),
        ("missing.bin", "not a folder or a file"),
    ]:
        with pytest.raises(EdusieveError, match=message):
            loading.pin(str(path))


DAMAGE = """
import pathlib, random, sys
from edusieve import Classifier, EdusieveError
from edusieve.models.classifiers import loading
rng, refused = random.Random(0), 0
for path in map(pathlib.Path, sys.argv[2:]):
    whole = path.read_bytes()
    # Half the changes go to the header and the sizes of the tables.
    sizes = [at for at in range(len(whole)) if at < 100 or whole[at : at + 4] == b"\\6\\0\\0\\0"]
    for trial in range(int(sys.argv[1])):
        data = bytearray(whole)
        at = rng.choice(sizes) + rng.randint(-9, 15) if trial % 2 else rng.randrange(len(data))
        size = rng.choice([1, 1, 4, 8, 64])
        data[at : at + size] = rng.choice([bytes(size), b"\\xff" * size, rng.randbytes(size)])
        pathlib.Path("damaged.bin").write_bytes(data)
        try:
            Classifier("damaged.bin")(["the cell and unseen words", "buy"])
        except EdusieveError:
            refused += 1
        loading._forget()
print(refused)
"""


def test_a_damaged_file_is_refused_or_scores_but_never_crashes(trained, tmp_path):
    command = [sys.executable, "-c", DAMAGE, "150", *trained.values()]
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.check_output(command, cwd=tmp_path, env=settings, timeout=300)
    assert 100 < int(output) < 600


@pytest.mark.parametrize("kind", ["softmax", "pruned"])
def test_a_file_cut_anywhere_is_refused(trained, tmp_path, kind):
    whole = trained[kind].read_bytes()
    for size in [4, 70, len(whole) - 1, *random.Random(0).sample(range(4, len(whole)), 50)]:
        (tmp_path / "cut.bin").write_bytes(whole[:size])
        with pytest.raises(EdusieveError, match="cut short"):
            loading.pin(str(tmp_path / "cut.bin"))


def test_a_file_swapped_after_launch_is_refused(trained, tmp_path):
    classifier = loading.pin(str(shutil.copy(trained["softmax"], tmp_path / "model.bin")))
    (tmp_path / "model.bin").write_bytes(b"")
    with pytest.raises(EdusieveError, match="changed after launch"):
        loading.setups((classifier,), FP32)


class Hub(BaseHTTPRequestHandler):
    """One repository, as the hub serves it. Its files are also at any other path."""

    def do_GET(self):
        files = self.server.files
        listing = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files.items()
        ]
        if "/tree/" in self.path:
            data = json.dumps(listing).encode()
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            data = json.dumps({"id": "lab/q", "sha": COMMIT, "siblings": siblings}).encode()
        else:
            data = next((data for name, data in files.items() if self.path.endswith(name)), b"")
        self.send_response(200 if data else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(data).hexdigest()}"')
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


def test_by_url_it_is_the_same_model_and_a_new_upload_is_seen(trained):
    local, other = (loading.pin(str(trained[kind])) for kind in ("softmax", "tree"))
    fsspec.filesystem("memory").put(str(trained["softmax"]), "/models/q.bin")
    with LoopbackServer(Hub) as server:
        server.files = {"q.bin": trained["softmax"].read_bytes()}
        url = f"http://127.0.0.1:{server.server_port}/q.bin"
        remote = [loading.pin(name) for name in (url, "memory://models/q.bin")]
        assert {each.fingerprint for each in remote} == {local.fingerprint}
        assert np.array_equal(scores(remote, PAGES), scores([local] * 2, PAGES))
        server.files = {"q.bin": trained["tree"].read_bytes()}
        assert loading.pin(url).fingerprint == other.fingerprint
        with pytest.raises(EdusieveError, match="it is not there"):
            loading.pin(url.replace("q.bin", "r.bin"))


ON_HUB = """
import sys
from edusieve import Classifier, EdusieveError
from edusieve.models.classifiers.loading import pin
try:
    found = pin(sys.argv[1])
    assert pin(found.ref.pinned_name) == found
    print(found.ref.pinned_name, found.fingerprint, *Classifier(sys.argv[1])(["cell"]))
except EdusieveError as error:
    print(error)
"""


def test_on_the_hub_it_is_found_by_repository_or_by_file(trained, tmp_path):
    def ask(name, cache):
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        settings |= {"HF_HOME": str(tmp_path / cache), "HF_HUB_CACHE": str(tmp_path / cache)}
        command = [sys.executable, "-c", ON_HUB, name]
        return subprocess.check_output(command, cwd=ROOT, env=os.environ | settings, text=True)

    fingerprint = loading.pin(str(trained["softmax"])).fingerprint
    expected = f"lab/q/v1/q.bin@{COMMIT} {fingerprint} label probs\n"
    with LoopbackServer(Hub) as server:
        server.files = {"v1/q.bin": trained["softmax"].read_bytes(), "training_args.bin": b"x"}
        assert ask("lab/q", "one") == expected
        server.files["r.ftz"] = trained["quantized"].read_bytes()
        assert "one: lab/q/r.ftz, lab/q/v1/q.bin" in ask("lab/q", "two")
        assert ask("lab/q/v1/q.bin", "two") == expected
        server.files = {"pytorch_model.bin": b"x", "config.json": b"{}"}
        assert "Pickled weights" in ask("lab/q", "three")
