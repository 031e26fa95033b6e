import pytest
import transformers

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.outputs import model_folder
from edusieve.transforms.outputs.model_folder import MARK, claim_model
from tests.support import bert_config, tokenizer


@pytest.fixture(params=["", "memory://"])
def url(request, tmp_path):
    return f"{request.param}{tmp_path}/model"


def publish(url, *names):
    model, files = transformers.BertModel(bert_config()), {name: name.encode() for name in names}
    model_folder.publish(claim_model(url, "train"), model, tokenizer(), files)


def test_a_new_model_replaces_the_old_and_leaves_other_files(url):
    publish(url, "config.json", "old.safetensors")
    Folder(url).write("notes.txt", b"mine")
    publish(url, "config.json", "model.safetensors")
    model = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
    assert set(Folder(url).sizes()) == {MARK, *model, "notes.txt"}


def test_someone_elses_folder_is_refused_untouched(url):
    Folder(url).write("config.json", b"theirs")
    with pytest.raises(EdusieveError, match=r"such as config\.json"):
        claim_model(url, "train")
    assert Folder(url).sizes() == {"config.json": 6}


def test_half_a_model_has_no_config_and_the_next_run_finishes(url, monkeypatch):
    publish(url, "config.json", "model.safetensors")
    commit = Folder.commit

    def disk_full(self, finished, name):
        if name == "tokenizer.json":
            raise OSError("disk full")
        commit(self, finished, name)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(Folder, "commit", disk_full)
        publish(url, "config.json", "model.safetensors", "tokenizer.json")
    assert Folder(url).read("config.json") is None

    publish(url, "config.json", "model.safetensors", "tokenizer.json")
    assert Folder(url).read("config.json") == b"config.json"


def test_train_never_replaces_a_filter_and_its_labels(url):
    publish(url, "config.json", "sieve.json", "labels.csv")
    with pytest.raises(EdusieveError, match="holds a model from `sieve`"):
        claim_model(url, "train")
