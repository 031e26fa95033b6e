import copy
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest
import torch
import transformers

from edusieve.models.inference.backends.fused import Fused, Varlen
from edusieve.models.inference.backends.packed import Packed
from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.sharing import Share
from tests.models.inference.test_devices import PAGES, scorer
from tests.support import bert_config

triton = pytest.importorskip("triton")

from edusieve.models.inference.backends import kernels  # noqa: E402

TYPES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32", torch.int32: "i32"}
# The most that one block may have.
SHARED_MEMORY = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}


def test_the_kernels_in_tritons_interpreter():
    command = [sys.executable, "-m", "unittest", "tests.models.inference.backends.kernel_cases"]
    settings = os.environ | {"TRITON_INTERPRET": "1"}
    root = Path(__file__).parents[4]
    done = subprocess.run(command, env=settings, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def compiled(name, launch, capability):
    """The kernel that `launch` would run, built for a GPU that need not be here."""
    kernel, recorder = getattr(kernels, name), mock.Mock()
    with mock.patch.object(kernels, name, defaultdict(lambda: recorder)):
        launch()
    arguments = dict(zip(kernel.arg_names, recorder.call_args.args, strict=True))
    constants = {key: value for key, value in arguments.items() if not torch.is_tensor(value)}
    signature = {
        key: "constexpr" if key in constants else f"*{TYPES[value.dtype]}"
        for key, value in arguments.items()
    }
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(arguments) - len(constants))}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    return triton.compile(source, target, recorder.call_args.kwargs)


@pytest.mark.parametrize(
    ("capability", "dtype", "heads"),
    [*((each, torch.bfloat16, 12) for each in SHARED_MEMORY), (89, torch.float16, 6)],
)
def test_the_kernels_compile_and_fit(capability, dtype, heads, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    qkv, bounds = torch.zeros(4, 3 * 768, dtype=dtype), torch.tensor([0, 4], dtype=torch.int32)
    attend = compiled("_attend", lambda: kernels.attend(qkv, bounds, 4, heads), capability)
    assert attend.metadata.shared <= SHARED_MEMORY[capability]
    assert ("wgmma" if capability == 90 else "mma.sync") in attend.asm["ptx"]

    hidden, norm = torch.zeros(4, 768), torch.nn.LayerNorm(768)
    arguments = hidden, hidden.to(dtype), norm, dtype
    add_norm = compiled("_add_norm", lambda: kernels.add_norm(*arguments), capability)
    assert add_norm.asm["cubin"]


def test_kernels_that_cannot_start_are_reported_and_passed_over(model, caplog):
    # On the CPU and outside its interpreter, Triton really does fail.
    passed_over = scorer(model, "bf16", triton=True)
    assert "fused GPU kernels failed" in caplog.text
    assert passed_over.setup[1:] == ("bf16", "packed")
    assert passed_over(PAGES[:8]).tolist() == scorer(model, "bf16")(PAGES[:8]).tolist()


def test_gelu_inside_the_multiply():
    torch.manual_seed(0)
    model = transformers.BertModel(bert_config()).requires_grad_(False)
    up = model.encoder.layer[0].intermediate
    up.dense.bias.normal_()
    rows = torch.randn(9, 32)
    fused = Fused(model, Hardware("cpu", "bf16"), Share())
    torch.testing.assert_close(
        fused._layers[0].up(rows.bfloat16()).float(), up(rows), atol=0.02, rtol=0.02
    )


def test_modernbert_reads_nothing_back_from_its_device():
    shape = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 4}
    for pooling in ("cls", "mean"):
        config = transformers.ModernBertConfig(classifier_pooling=pooling, **shape)
        model = transformers.ModernBertModel(config).requires_grad_(False)
        on_shapes = Varlen(model, Hardware("meta", "bf16"), Share())
        assert on_shapes([[2] * 200, [2, 3]]).shape == (2, 32)


def test_varlen_attention_gets_what_its_interface_asks_for(monkeypatch):
    model = transformers.BertModel(bert_config()).requires_grad_(False).eval()
    pages = [[2, 7, 9, 3], [2, 3], [2, 8, 3]]
    on_shapes = Varlen(copy.deepcopy(model), Hardware("meta", "bf16"), Share())
    assert on_shapes(pages).shape == (3, 32)

    def by_page(query, key, value, starts, key_starts, longest, longest_key, *, scale):
        assert starts.tolist() == key_starts.tolist() and longest == longest_key == 4
        parts = (x.transpose(0, 1).split(starts.diff().tolist(), 1) for x in (query, key, value))
        attend = torch.nn.functional.scaled_dot_product_attention
        pieces = [attend(*page, scale=scale) for page in zip(*parts, strict=True)]
        return torch.cat(pieces, 1).transpose(0, 1)

    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", by_page)
    cpu = Hardware("cpu", "fp32")
    states = [kind(copy.deepcopy(model), cpu, Share())(pages) for kind in (Varlen, Packed)]
    torch.testing.assert_close(*states)
