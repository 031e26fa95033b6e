"""Write a model folder to `--output`, local or a URL, so that half of one never loads."""

import json
from pathlib import Path
from typing import Any

import yaml

from edusieve.models.classifiers.source import ModelRef
from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs import storage
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.outputs.render import render
from edusieve.transforms.state.claim import claim, reaching, tidy

MARK = "_state/model.json"
_FORMAT = 1
_LAST = "config.json"
_MADE_BY = {"metrics.json": "train", "sieve.json": "sieve"}


def claim_model(url: str, command: str) -> Folder:
    """Take `url` for a model, before any slow work. It must be empty, or claimed before."""
    folder = Folder(storage.canonical(url))
    if not claim(folder, MARK):
        with reaching(folder.url):
            folder.write_json(MARK, {"format": _FORMAT, "files": []})
    elif folder.read_json(MARK).get("format") != _FORMAT:
        raise EdusieveError(
            f"{folder.url} was written by another version of edusieve. Use a new --output."
        )
    for name, maker in _MADE_BY.items():
        if maker != command and folder.read(name):
            raise EdusieveError(f"{folder.url} holds a model from `{maker}`. Use another --output.")
    return folder


def model_card(encoder: ModelRef, training: dict[str, Any], **sections: str) -> bytes:
    """`about` and `source` are Markdown. `training` and `results` are shown as they are."""
    header: dict[str, Any] = {"library_name": "transformers", "pipeline_tag": "text-classification"}
    if encoder.revision:
        header["base_model"] = encoder.name
    sections["header"] = yaml.safe_dump(header | {"tags": ["edusieve"]})
    sections["training"] = yaml.safe_dump(
        training, sort_keys=False, allow_unicode=True, width=1 << 20
    ).rstrip()
    if not encoder.revision:  # The card may be published, so it shows only the end of a path.
        sections["training"] = sections["training"].replace(encoder.name, Path(encoder.name).name)
    return render("model_card.md", sections)


def publish(output: Folder, model: Any, tokenizer: Any, files: dict[str, Any]) -> None:
    """Replace the model in a claimed `output`. Each of `files` is bytes, or a value for JSON."""
    from edusieve.models.classifiers.head import save_classifier

    with output.scratch() as local:
        save_classifier(model, tokenizer, local)
        for name, value in files.items():
            data = value if isinstance(value, bytes) else json.dumps(value, indent=2).encode()
            (local / name).parent.mkdir(exist_ok=True)
            (local / name).write_bytes(data)
        names = [path.relative_to(local).as_posix() for path in local.rglob("*") if path.is_file()]
        before = output.read_json(MARK)["files"]
        output.write_json(MARK, {"format": _FORMAT, "files": sorted({*before, *names})})
        # Nothing loads without config.json, so old and new files are never read together.
        for name in (_LAST, *(set(before) - set(names))):
            output.remove(name)
        for name in sorted(names, key=lambda name: name == _LAST):
            output.commit(local / name, name)
        output.write_json(MARK, {"format": _FORMAT, "files": sorted(names)})
    tidy(output)
