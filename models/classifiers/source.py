"""Find a model by hub name, folder or URL, pin it, and load it without running its code."""

import hashlib
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edusieve.models.classifiers import files, layouts
from edusieve.models.errors import EdusieveError, first_line

log = logging.getLogger(__name__)

PUBLISHED = "HuggingFaceFW/fineweb-edu-classifier"
PUBLISHED_ENCODER = "Snowflake/snowflake-arctic-embed-m"
SMALL = "edu-small"
SMALL_HEAD = Path(__file__).with_name("edu-small.safetensors")
HEAD_FORMAT = 1
_NVIDIA_NAMES = {r"^model\.": "deberta.", r"^fc\.": "classifier."}
_HINTS = {
    PUBLISHED: f", or --model {SMALL} for the small one that ships",
    PUBLISHED_ENCODER: ", such as intfloat/e5-small-v2",
}


@dataclass(frozen=True)
class ModelRef:
    """A model as pinned at launch. Equal fingerprints mean equal files, wherever they lie."""

    name: str
    revision: str | None
    fingerprint: str

    @property
    def pinned_name(self) -> str:
        """What to pass as `--model` to get this very model again."""
        return f"{self.name}@{self.revision}" if self.revision else self.name


def resolve(name: str, option: str = "--model") -> ModelRef:
    """Fetch and pin a Transformers model. `option` is the flag that error messages point to."""
    ref, path = fetch(name, option)
    if path.is_file() and path != SMALL_HEAD:
        raise EdusieveError(
            f"{name} is not a folder. Give {option} a Transformers model: "
            "a fastText file has no encoder, and gives labels, not a score."
        )
    return ref


def fetch(name: str, option: str = "--model") -> tuple[ModelRef, Path]:
    """A model of any kind, and the local file or folder that holds it."""
    if name == SMALL:
        if Path(name).is_dir():
            log.warning("Using the %s that ships. For the folder here, write ./%s.", name, name)
        return small_model()[0], SMALL_HEAD
    name = name.removeprefix("file://")
    path = Path(os.path.expanduser(name))
    revision = None
    if "://" in name:
        path = files.from_store(name, option)
    elif path.is_dir():
        name = str(path.resolve())
    elif path.is_file():
        name = os.path.abspath(path)  # Not resolved: a link in the hub's cache leads to a hash.
    elif name.startswith((".", "/", "~")) or (files.is_one_file(name) and name.count("/") < 2):
        raise EdusieveError(
            f"{name} is not a folder or a file. Give {option} a model's path or a hub name."
        )
    else:
        name, _, wanted = name.partition("@")
        path, revision = files.from_hub(name, wanted or None, option, _HINTS.get(name, ""))
        if not _is_whole(path) and (file := files.only_file_on_hub(name, revision, option)):
            return fetch(f"{name}/{file}@{revision}", option)
    if not _is_whole(path):
        raise EdusieveError(
            f"{name} needs config.json and model.safetensors. Pickled weights (.bin) are never "
            f"loaded: save the model again with save_pretrained, or pass another {option}. "
            "For fastText, name the .bin or .ftz file itself."
        )
    fingerprint = files.fingerprint(path)
    if path.is_dir() and (layout := layouts.read(name, path)).maker == "nvidia":
        # The config of its base model lies elsewhere.
        with_base = json.dumps([fingerprint, layout.config], sort_keys=True)
        fingerprint = hashlib.sha256(with_base.encode()).hexdigest()[:32]
    return ModelRef(name, revision, fingerprint), path


def _is_whole(path: Path) -> bool:
    has_weights = any(path.glob("model*.safetensors"))
    return path.is_file() or (has_weights and (path / "config.json").is_file())


def small_model() -> tuple[ModelRef, ModelRef, dict[str, Any]]:
    """The shipped model, the encoder that its head pins, and the head's settings."""
    from safetensors import safe_open

    with safe_open(SMALL_HEAD, "numpy") as file:
        settings = json.loads(file.metadata()["edusieve"])
    if settings["format"] != HEAD_FORMAT:
        raise EdusieveError(f"{SMALL_HEAD} is from another version. Install edusieve again.")
    try:
        encoder = resolve(settings["encoder"])
    except EdusieveError as error:
        raise EdusieveError(f"{SMALL} needs its encoder. {error}") from error
    both = hashlib.sha256(SMALL_HEAD.read_bytes() + encoder.fingerprint.encode())
    return ModelRef(SMALL, None, both.hexdigest()[:32]), encoder, settings


def load_pretrained(ref: ModelRef, auto_class: str) -> tuple[Any, Any, list[str]]:
    """A fresh fp32 model, a tokenizer that knows its limit, and the weights that were missing."""
    import torch
    import transformers

    folder = pinned_path(ref)
    layout = layouts.read(ref.name, folder)
    safe = {"trust_remote_code": False, "local_files_only": True}
    try:
        if layout.maker:
            config = transformers.AutoConfig.for_model(**layout.config)
        else:
            config = transformers.AutoConfig.from_pretrained(folder, **safe)
        model, report = getattr(transformers, auto_class).from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            # A config may name an attention kernel on the hub, which is code too.
            attn_implementation=None,
            key_mapping=_NVIDIA_NAMES if layout.maker == "nvidia" else None,
            output_loading_info=True,
            **safe,
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, config=config, **safe)
    except Exception as error:
        raise EdusieveError(
            f"Cannot load {ref.name}: {first_line(error)}. "
            "It must be a Transformers model that needs no code of its own."
        ) from error
    # With no vocabulary on disk, Transformers makes up one that holds only special tokens.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise EdusieveError(f"{ref.name} has no tokenizer.json. Save its tokenizer beside it.")
    tokenizer.model_max_length = layout.token_limit
    tokenizer.backend_tokenizer.no_padding()  # Both may be left over from training.
    tokenizer.backend_tokenizer.no_truncation()
    missing = sorted(report["missing_keys"])
    if layout.maker == "nvidia" and model.base_model is not model:
        model.pooler.dense = torch.nn.Identity()  # Their output layer reads the first token itself.
        missing = [key for key in missing if not key.startswith("pooler.")]
    return model.eval(), tokenizer, missing


def pinned_path(ref: ModelRef) -> Path:
    """Where this worker has the very files that were pinned at launch."""
    if os.path.isabs(ref.name) and not os.path.exists(ref.name):
        raise EdusieveError(
            f"This worker cannot see the model {ref.name}. "
            "Mount it on every worker, or give --model a hub name or a URL."
        )
    here, path = fetch(ref.pinned_name)
    if here.fingerprint != ref.fingerprint:
        raise EdusieveError(f"The files of {ref.name} changed after launch. Start the run again.")
    return path
