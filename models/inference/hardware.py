"""Choose a device, a precision and batch shapes, and set the process up to score on them."""

import copy
import ctypes
import os
import platform
import re
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from edusieve.models.errors import EdusieveError

_HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}
_WITHOUT_BF16 = ("AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI")  # oneDNN's names
_DEVICE_FILES = Path("/dev")
_TRIM_SECONDS = 10.0
_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3
_trimmed = time.monotonic()


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    streams: int = 6  # threads that each tokenize and score one group of pages at a time
    group_pages: int = 1024
    batch_tokens: int = 65536
    onednn: bool = False
    plain_attention: bool = False  # as multiplies, not by torch's kernel
    triton: bool = False  # whether the GPU kernels for packed pages are worth a try
    native_bf16: bool = False
    int8_is_faster: bool = False  # than the precision that `auto` gave

    @property
    def dtype(self) -> torch.dtype:
        """Of the multiplies, or beside int8 ones, of attention."""
        if self.precision == "int8" and self.native_bf16:
            return torch.bfloat16
        return _HALF.get(self.precision, torch.float32)

    @property
    def name(self) -> str:
        if self.device == "cpu":
            return f"{torch.cpu.get_capabilities().get('cpu_name', 'CPU')}, {self.streams} cores"
        return torch.cuda.get_device_name(self.device)

    def own_copy(self, module: Any) -> Any:
        """Loaded weights map their file, which stays in memory for as long as any of them does."""
        return copy.deepcopy(module).to(self.device)


def choose(device: str = "auto", precision: str = "auto") -> Hardware:
    """The best that this machine really has, within what was asked for."""
    if device == "auto":
        device = "cuda" if _has_gpu() else "cpu"
    if precision == "int8" and not (device == "cpu" and _has_int8()):
        raise EdusieveError(
            "int8 needs an x86 CPU with AVX2 or later. Leave out --precision"
            + ("." if device == "cpu" else ", or pass --device cpu.")
        )
    return _cpu(precision) if device == "cpu" else _cuda(device, precision)


def _cpu(precision: str) -> Hardware:
    features = torch.cpu.get_capabilities()
    avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in _WITHOUT_BF16
    amx = bool(features.get("amx_bf16")) and not capped
    # Without these instructions torch emulates bf16, at a ninth of fp32's speed.
    native_bf16 = avx512 and (amx or bool(features.get("avx512_bf16"))) and not capped
    if precision == "auto":
        precision = "bf16" if native_bf16 else "fp32"
    fast_bf16 = precision == "bf16" and native_bf16
    # oneDNN's kernels beat MKL's with AVX-512, and lose to them with AVX2.
    onednn = fast_bf16 or (avx512 and precision in ("fp32", "int8"))
    return Hardware(
        "cpu",
        precision,
        streams=min(torch.get_num_threads(), os.cpu_count() or 1),
        # Just enough for full speed: larger groups leave cores idle at a chunk's end.
        group_pages=4 if onednn else 2,
        batch_tokens=2048,
        onednn=onednn,
        # Torch's attention kernel gains from AMX, but not from AVX-512's bf16 instructions.
        plain_attention=(fast_bf16 or (onednn and precision == "int8")) and not amx,
        native_bf16=native_bf16,
        # With AMX, bf16 multiplies are so quick that int8's extra passes may cost all the gain.
        int8_is_faster=_has_int8() and not amx,
    )


def _has_int8() -> bool:
    level = torch.backends.cpu.get_cpu_capability()
    return level in ("AVX2", "AVX512") and torch.backends.mkldnn.is_available()


def _has_gpu() -> bool:
    """Usable or not: someone is paying for it, so it is never passed over in silence."""
    if torch.cuda.device_count():
        return True
    # A build of torch without CUDA counts none, but the driver's files still show them.
    visible = re.match(r"\d|GPU-|MIG-", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
    return bool(visible) and any(_DEVICE_FILES.glob("nvidia[0-9]*"))


def _cuda(device: str, precision: str) -> Hardware:
    if cause := _unusable(device):
        raise EdusieveError(
            f"The GPU ({device}) cannot be used: {cause.rstrip('.')}. "
            "Install a driver and a build of torch that suit it, or pass --device cpu."
        )
    ampere = torch.cuda.get_device_capability(device) >= (8, 0)
    if precision == "auto":
        precision = "bf16" if ampere else "fp16"  # Older GPUs emulate bf16.
    return Hardware(device, precision, triton=ampere and precision != "fp32")


def _unusable(device: str) -> str | None:
    """Only running something tells: torch also counts GPUs that it has no driver or code for."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    count = torch.cuda.device_count()
    if (torch.device(device).index or 0) >= max(count, 1):
        return f"torch sees {count} GPU{'' if count == 1 else 's'}"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        if "no kernel image" not in cause:
            return cause
        major, minor = torch.cuda.get_device_capability(device)
        return (
            f"{torch.cuda.get_device_name(device)} has compute capability {major}.{minor}, and "
            f"torch {torch.__version__} was built for {', '.join(torch.cuda.get_arch_list())}"
        )
    return None


def tune(hardware: Hardware) -> None:
    if hardware.device != "cpu":
        # cuDNN's attention builds a plan for each shape, and pages come in every length.
        torch.backends.cuda.enable_cudnn_sdp(False)
    elif _libc:
        # Otherwise glibc hands each layer's buffers back to the system, and faults them in again.
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(_M_TOP_PAD, 64 << 20)


def trim_now_and_then() -> None:
    """Batches all differ in size, so glibc reuses few freed blocks and keeps the rest."""
    global _trimmed
    if _libc and time.monotonic() - _trimmed >= _TRIM_SECONDS:
        _trimmed = time.monotonic()
        _libc.malloc_trim(0)


def single_core_threads(count: int) -> ThreadPoolExecutor:
    """Threads that each keep torch to one core, which beats sharing every operation."""
    before = torch.get_num_threads()
    started = threading.Barrier(count)

    def confine(_: int) -> None:
        torch.get_num_threads()  # Torch sets a thread up on first use, undoing earlier settings.
        torch.set_num_threads(1)
        started.wait()

    pool = ThreadPoolExecutor(count, "scorer")
    list(pool.map(confine, range(count)))
    torch.set_num_threads(before)  # Otherwise the caller's later threads would get one core too.
    return pool
