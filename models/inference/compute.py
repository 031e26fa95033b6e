"""Where a model is asked to run, where it really did, and on how much. Nothing loads torch."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from edusieve.models.errors import EdusieveError

Pair = tuple[Any, Any]  # a fresh fp32 Transformers model, and its tokenizer
Loader = Callable[[], Pair]
# Told the tokens and the seconds of each group of pages.
Observer = Callable[[int, float], None]

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")
# These number their positions from just after the padding id.
_ROBERTA_KIN = (
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod", "camembert"),
    *("mpnet", "longformer", "luke", "ibert", "data2vec-text"),
)

# Nvidia's, WSL's and AMD's. Without any, the seconds of importing torch are spared.
_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


def token_limit(config: dict[str, Any]) -> int:
    """How many tokens a Transformers model has positions for."""
    positions = config.get("max_position_embeddings") or config.get("n_positions") or 512
    if config.get("model_type") in _ROBERTA_KIN:
        positions -= config.get("pad_token_id", 1) + 1
    return int(positions)


def check_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise EdusieveError(f"The device must be auto, cpu, cuda or cuda:N, not {device}.")
    return device


def check_devices(devices: str) -> str:
    """The same, or several GPUs."""
    if "," not in devices:
        return check_device(devices)
    numbers = [int(number) for number in re.findall(r"\d+", devices)]
    if not re.fullmatch(r"cuda:\d+(,cuda:\d+)+", devices) or len(set(numbers)) < len(numbers):
        raise EdusieveError(f"Name each GPU once, as in --device cuda:0,cuda:2, not {devices}.")
    return devices


@dataclass(frozen=True)
class Compute:
    device: str = "auto"
    precision: str = "auto"
    # About how many pages await scoring, if known. With enough, `auto` stops to prepare int8.
    pages: int = field(default=0, compare=False)

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.precision not in PRECISIONS:
            choices = ", ".join(PRECISIONS)
            raise EdusieveError(f"The precision must be one of {choices}, not {self.precision}.")


class Setup(NamedTuple):
    device: str
    precision: str
    path: str  # the backend


def chosen_gpus(device: str) -> tuple[str, ...]:
    """As CUDA_VISIBLE_DEVICES names them. If torch sees none, loading a model says why."""
    if device == "cpu" or (device == "auto" and not any(Path(one).exists() for one in _DRIVERS)):
        return ()
    import torch

    count = torch.cuda.device_count()
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = given.replace(" ", "").split(",")[:count] if given else [*map(str, range(count))]
    if ":" not in device or not names:
        return tuple(names)
    numbers = [int(one.removeprefix("cuda:")) for one in device.split(",")]
    if max(numbers) >= count:
        raise EdusieveError(
            f"The GPU cuda:{max(numbers)} cannot be used: torch sees {count}, numbered from 0. "
            "Choose among those, or pass --device cpu."
        )
    return tuple(names[number] for number in numbers)
