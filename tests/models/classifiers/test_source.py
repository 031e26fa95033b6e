import json
import shutil
from http.server import BaseHTTPRequestHandler

import fsspec
import pytest
import torch
from huggingface_hub import constants, hf_api

from edusieve.models.classifiers.source import PUBLISHED, fetch, resolve
from edusieve.models.classifiers.transformer import load_classifier
from edusieve.models.errors import EdusieveError
from tests.servers import LoopbackServer
from tests.support import bert_config, tiny_classifier


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "copy")


def test_the_same_files_are_the_same_model_anywhere(model, copy):
    (copy / "README.md").write_text("A card changes no score.")
    fsspec.filesystem("memory").put(model, "/models/tiny", recursive=True)
    remote = resolve("memory://models/tiny")
    assert resolve(model).fingerprint == resolve(str(copy)).fingerprint == remote.fingerprint
    assert load_classifier(remote)[0].config.num_labels == 1


def test_a_hub_name_is_pinned_to_one_commit():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    ref = resolve(name)
    assert len(ref.revision) == 40
    assert resolve(f"{name}@{ref.revision}") == ref


def test_files_swapped_or_gone_after_launch_are_refused(copy):
    ref = resolve(str(copy))
    tiny_classifier(copy, seed=1)
    with pytest.raises(EdusieveError, match="changed after launch"):
        load_classifier(ref)
    shutil.rmtree(copy)
    with pytest.raises(EdusieveError, match="This worker cannot see the model"):
        load_classifier(ref)


def test_pickled_weights_are_refused(copy):
    (copy / "model.safetensors").unlink()
    torch.save({}, copy / "pytorch_model.bin")
    with pytest.raises(EdusieveError, match="Pickled"):
        resolve(str(copy))


def test_code_in_a_model_folder_never_runs(copy):
    (copy / "custom.py").write_text(f"open({str(copy / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "custom.C", "AutoModelForSequenceClassification": "custom.M"}
    (copy / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(EdusieveError, match="no code of its own"):
        load_classifier(resolve(str(copy)))
    assert not (copy / "ran").exists()


def test_models_that_would_give_meaningless_scores_are_refused(encoder, copy, tmp_path):
    import transformers

    two = shutil.copytree(copy, tmp_path / "two")
    transformers.BertForSequenceClassification(bert_config(num_labels=2)).save_pretrained(two)
    (copy / "tokenizer.json").unlink()
    for folder, message in ((encoder, "not a trained"), (two, "2 outputs"), (copy, "tokenizer")):
        with pytest.raises(EdusieveError, match=message):
            load_classifier(resolve(str(folder)))


@pytest.fixture
def hub_error(monkeypatch, tmp_path):
    """Our message when a hub on loopback refuses every request in some way."""

    def message(name, status, code=""):
        class Hub(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(status)
                self.send_header("X-Error-Code", code)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def do_HEAD(self):
                self.do_GET()

        with LoopbackServer(Hub) as server, pytest.raises(EdusieveError) as error:
            url = f"http://127.0.0.1:{server.server_port}"
            template = url + "/{repo_id}/resolve/{revision}/{filename}"
            monkeypatch.setattr(constants, "ENDPOINT", url)
            monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
            monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
            monkeypatch.setattr(hf_api.api, "endpoint", url)
            fetch(name)
        assert url in str(error.value.__cause__) + str(error.value.__cause__.__cause__)
        return str(error.value)

    return message


@pytest.mark.parametrize("name", ["owner/model", "owner/model/model.bin"])
@pytest.mark.parametrize(
    "refusal", [(401, "GatedRepo"), (403, "GatedRepo"), (401,), (403,), (404, "RepoNotFound")]
)
def test_a_gated_or_private_model_asks_for_its_terms_and_a_token(hub_error, name, refusal):
    said = hub_error(name, *refusal)
    assert "terms at https://huggingface.co/owner/model " in said and "HF_TOKEN" in said
    assert ("other hub name" in said) == ("GatedRepo" not in refusal)


def test_other_advice_stays_where_a_token_may_not_help(hub_error):
    assert "--model edu-small" in hub_error(PUBLISHED, 403)
    assert "HF_TOKEN" not in hub_error("owner/model@v9", 404, "RevisionNotFound")
